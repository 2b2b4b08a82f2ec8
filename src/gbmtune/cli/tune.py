"""`gbmtune tune`. A flag that is not given leaves the config's value."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from gbmtune.cli.flags import Threads, column_names, flag, with_read_options
from gbmtune.errors import InputError


@with_read_options
def tune(
    data: Annotated[Path | None, flag("The table. Default: a sample of diamonds.", "FILE")] = None,
    target: Annotated[str | None, flag("The column to predict.", "COLUMN")] = None,
    trials: Annotated[int | None, flag("The study's total; a larger number extends it.", "N")] = None,
    time_budget: Annotated[float | None, flag("Finish the whole command within this time.", "SECONDS")] = None,
    study: Annotated[str | None, flag("The study's name. Default: FILE-TARGET.", "NAME")] = None,
    config: Annotated[str | None, flag("A YAML file, or a bundled one: default, basic, sine.", "FILE")] = None,
    drop: Annotated[list[str] | None, flag('Columns to leave out. Put "quotes" around a comma.', "A,B")] = None,
    kind: Annotated[list[str] | None, flag("Overrule a column's kind, as in zip=category.", "COLUMN=KIND")] = None,
    task: Annotated[str | None, flag("regression or classification. Default: by the target.", "TASK")] = None,
    loss: Annotated[str | None, flag("What the trees fit, such as absolute, quantile or poisson.", "NAME")] = None,
    metric: Annotated[str | None, flag("What the study optimises, such as mae, r2, auc or f1.", "NAME")] = None,
    positive: Annotated[str | None, flag("The positive class. Default: the rarer.", "LABEL")] = None,
    weight: Annotated[str | None, flag("The column of row weights.", "COLUMN")] = None,
    option: Annotated[list[str] | None, flag("Hold a model option fixed, as in quantile=0.9.", "NAME=VALUE")] = None,
    test_fraction: Annotated[float | None, flag("The share set aside for the test; 0 for none.", "SHARE")] = None,
    test_data: Annotated[Path | None, flag("Test rows, in place of a share.", "FILE")] = None,
    folds: Annotated[int | None, flag("Folds; 1 is a holdout. Default: by the table's size.", "N")] = None,
    group: Annotated[str | None, flag("Keep rows that share this column's value together.", "COLUMN")] = None,
    time_column: Annotated[
        str | None, typer.Option("--time", help="Always validate and test on later rows.", metavar="COLUMN")
    ] = None,
    single: Annotated[bool, typer.Option("--single", help="Keep one model, the fastest to serve: no blend.")] = False,
    seed: Annotated[int | None, flag("Fixes the splits, the search and the trees.", "N")] = None,
    threads: Threads = None,
    scheduler: Annotated[str | None, flag("Run the trials on this Dask scheduler's workers.", "ADDRESS")] = None,
    lag: Annotated[int | None, flag("The most trials at once; raise it for a cluster.", "N")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print errors only.")] = False,
    **read_options: Any,
) -> None:
    """Tune a model on a table, and record the study in MLflow. The same command continues a stopped study."""
    started = time.monotonic()
    from gbmtune.config import Config
    from gbmtune.report.screen import Screen

    settings = Config.load(
        config,
        data=data,
        target=target,
        trials=trials,
        time_budget=time_budget,
        study=study,
        drop=None if drop is None else column_names(drop),
        kinds=_pairs("--kind", kind) or None,
        task=task,
        metric=metric,
        positive=positive,
        weight=weight,
        options=_options(option) | ({"loss": loss} if loss else {}),
        test_fraction=test_fraction,
        test_data=test_data,
        folds=folds,
        group=group,
        time=time_column,
        single=single,
        seed=seed,
        threads=threads,
        lag=lag,
        **read_options,
    )
    from gbmtune.workflow import run_study

    run_study(settings, Screen(quiet), started, scheduler)


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    for text in given or []:
        if "=" not in text:
            raise InputError(f"{flag} is {text!r}, but it must be NAME=VALUE.")
    return {name: value for name, _, value in (text.rpartition("=") for text in given or [])}


def _options(given: list[str] | None) -> dict[str, Any]:
    try:
        return {name: yaml.safe_load(value) for name, value in _pairs("--option", given).items()}
    except yaml.YAMLError:
        raise InputError("--option takes values as YAML writes them, such as 0.9 or '{age: 1}'.") from None
