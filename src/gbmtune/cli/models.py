"""The flags that choose a model, and the commands `evaluate` and `save`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gbmtune.cli.flags import Study, Threads, flag, with_read_options
from gbmtune.errors import InputError
from gbmtune.formatting import printable
from gbmtune.tracking.tags import BEST

if TYPE_CHECKING:
    from gbmtune.model.model import Model
    from gbmtune.tracking.load import Origin

Alias = Annotated[str, flag("Which of its models: best (the default), scored, refit or so-far.", "NAME")]
Trial = Annotated[int | None, flag("Use this trial's model.", "N")]
Version = Annotated[int | None, flag("Use this registered version of the study's model.", "N")]
Saved = Annotated[Path | None, flag("A saved model, in place of a study's.", "FILE")]


def chosen_model(
    study: str | None, alias: str, trial: int | None, version: int | None, saved: Path | None
) -> tuple[Model, Origin | None]:
    from gbmtune.model.model import load_model
    from gbmtune.tracking.load import load_described

    if saved and (study or trial is not None or version is not None or alias != BEST):
        raise InputError("--model names a file, so it cannot go with --study, --alias, --trial or --version.")
    if saved:
        return load_model(saved), None
    model, origin = load_described(study, alias, trial, version)
    print(f"Model: {origin}", file=sys.stderr)
    return model, origin


@with_read_options
def evaluate(
    file: Annotated[Path, typer.Argument(help="Rows with the target column.", metavar="FILE", show_default=False)],
    weight: Annotated[str | None, flag("A column of row weights.", "COLUMN")] = None,
    study: Study = None,
    alias: Alias = BEST,
    trial: Trial = None,
    version: Version = None,
    model: Saved = None,
    threads: Threads = None,
    **flags: Any,
) -> None:
    """Score a model on newly labelled rows, show which columns have drifted, and record both in MLflow."""
    from gbmtune.tracking import evaluations
    from gbmtune.tracking.store import Store

    loaded, origin = chosen_model(study, alias, trial, version, model)
    read_options = {name: value for name, value in flags.items() if value is not None}
    result = loaded.evaluate(file, weight=weight, threads=threads, **read_options)
    params = {"data": printable(file.name), "model": printable(model.name if model else str(origin))}
    params |= {"weight": weight} if weight else {}
    store, run_id = Store.current(), None
    try:
        with store.open(create=True) as client:
            result = evaluations.with_recorded_test_scores(client, result, origin)
            run_id = evaluations.record(client, store, result, origin, params)
    finally:  # a store that cannot be written must not hide the scores
        print(result)
    print(f"\nRecorded in MLflow as run {run_id}.")


def save(
    file: Annotated[Path, typer.Argument(help="A .onnx or .gbm file.", metavar="FILE", show_default=False)],
    study: Study = None,
    alias: Alias = BEST,
    trial: Trial = None,
    version: Version = None,
    model: Saved = None,
) -> None:
    """Write a model as one file: ONNX for any ONNX runtime, or .gbm for gbmtune."""
    if file.suffix.lower() not in (".onnx", ".gbm"):  # so that a slip cannot overwrite a table
        raise InputError(f"The file is {str(file)!r}, but its name must end in .onnx or .gbm.")
    chosen_model(study, alias, trial, version, model)[0].save(file)
