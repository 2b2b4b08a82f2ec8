"""`python -m experiments.benchmark NAME`. docs/benchmarks.md has the results and the method."""

from collections.abc import Callable

import typer

from experiments.benchmark import (
    accuracy,
    arena,
    commands,
    estimators,
    forecast,
    inference,
    interfaces,
    kills,
    large,
    portfolio,
    reading,
    resources,
    scaling,
    shipping,
    study,
    text,
    training,
)

COMMANDS: dict[str, Callable[..., None]] = {
    "training": training.main,
    "estimators": estimators.main,
    "prediction": inference.prediction,
    "explanation": inference.explanation,
    "interfaces": interfaces.main,
    "resources": resources.main,
    "commands": commands.main,
    "reading": reading.main,
    "study": study.main,
    "accuracy": accuracy.main,
    "arena": arena.main,
    "forecast": forecast.main,
    "text": text.main,
    "large": large.main,
    "shipping": shipping.main,
    "portfolio": portfolio.main,
    "scaling": scaling.main,
    "kills": kills.main,
}

app = typer.Typer(add_completion=False)
for name, command in COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def default(context: typer.Context) -> None:
    """Benchmarks. With no command: training on the smaller generated tables."""
    if context.invoked_subcommand is None:
        training.main(large=False)


if __name__ == "__main__":
    app()
