"""`gbmtune tune`. A flag that is not given leaves the config's value."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer
import yaml

from gbmtune.cli.flags import Threads, column_names, flag, with_read_options
from gbmtune.config.files import read_config
from gbmtune.errors import InputError

_NOT_SETTINGS = {"file", "config", "kind", "tag", "option", "loss", "scheduler", "quiet"}
_TRIALS = read_config("default")["trials"]


@with_read_options
def tune(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="The table, as --data.", metavar="FILE")] = None,
    target: Annotated[str | None, flag("The column to predict.", "COLUMN")] = None,
    time: Annotated[str | None, flag("Forecast series; otherwise, score on later rows.", "COLUMN")] = None,
    group: Annotated[str | None, flag("Keep rows that share this column's value together.", "COLUMN")] = None,
    drop: Annotated[list[str] | None, flag('Columns to leave out. Put "quotes" around a comma.', "A,B")] = None,
    metric: Annotated[
        str | None, flag("What to optimise: mae, auc, f1, ... or a scorer's MODULE:NAME.", "NAME")
    ] = None,
    trials: Annotated[int | None, flag(f"The study's total; more extends it. Default: {_TRIALS}.", "N")] = None,
    time_budget: Annotated[float | None, flag("Finish the whole command within this time.", "SECONDS")] = None,
    study: Annotated[str | None, flag("The study's name. Default: FILE-TARGET.", "NAME")] = None,
    data: Annotated[Path | None, flag("The table. Default: a sample of diamonds.", "FILE")] = None,
    kind: Annotated[list[str] | None, flag("Overrule a column's kind, as in zip=category.", "COLUMN=KIND")] = None,
    task: Annotated[str | None, flag("regression or classification. Default: by the target.", "TASK")] = None,
    positive: Annotated[str | None, flag("The positive class. Default: the rarer.", "LABEL")] = None,
    weight: Annotated[str | None, flag("The column of row weights.", "COLUMN")] = None,
    offset: Annotated[str | None, flag("An exposure, its log, or a score to start from.", "COLUMN")] = None,
    series: Annotated[list[str] | None, flag("Columns that tell series apart. Default: inferred.", "A,B")] = None,
    horizon: Annotated[int | None, flag("Steps to forecast; 0 for no forecast. Default: inferred.", "N")] = None,
    loss: Annotated[str | None, flag("What the trees fit, such as absolute, quantile or poisson.", "NAME")] = None,
    threshold: Annotated[
        list[str] | None, flag("A probability, or what it must give, as in recall=0.9.", "RULE")
    ] = None,
    option: Annotated[list[str] | None, flag("Hold a model option fixed, as in tree_depth=6.", "NAME=VALUE")] = None,
    single: Annotated[bool, typer.Option("--single", help="Keep one model, the fastest to serve: no blend.")] = False,
    config: Annotated[str | None, flag("A YAML file, or a bundled one: default, basic, sine.", "FILE")] = None,
    seed: Annotated[int | None, flag("Fixes the splits, the search and the trees.", "N")] = None,
    test_fraction: Annotated[float | None, flag("The share set aside for the test; 0 for none.", "SHARE")] = None,
    test_data: Annotated[Path | None, flag("Test rows, in place of a share.", "FILE")] = None,
    folds: Annotated[int | None, flag("Folds; 1 is a holdout. Default: by the table's size.", "N")] = None,
    fold_column: Annotated[str | None, flag("The column that names each row's fold.", "COLUMN")] = None,
    valid_data: Annotated[Path | None, flag("Validation rows, in place of folds.", "FILE")] = None,
    experiment: Annotated[str | None, flag("MLflow's experiment. Default: the study's name.", "NAME")] = None,
    tag: Annotated[list[str] | None, flag("A tag for the study's run in MLflow.", "NAME=VALUE")] = None,
    threads: Threads = None,
    scheduler: Annotated[str | None, flag("Run the trials on this Dask scheduler's workers.", "ADDRESS")] = None,
    lag: Annotated[int | None, flag("The most trials at once; raise it for a cluster.", "N")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print errors only.")] = False,
    **_: Any,
) -> None:
    """Tune a model on a table, and record the study in MLflow.

    Most tables need only --target, and the flags down to --study are the everyday ones.
    The same command continues a stopped study.
    """
    started = monotonic()
    if file and data:
        raise InputError(f"The table is named twice, as {str(file)!r} and with --data.")
    from gbmtune.config.settings import Config

    # Most flags are settings of the same name.
    settings = {name: value for name, value in context.params.items() if name not in _NOT_SETTINGS}
    settings |= {
        "data": file or data,
        "drop": None if drop is None else column_names(drop),
        "series": None if series is None else column_names(series),
        "kinds": _pairs("--kind", kind) or None,
        "tags": _pairs("--tag", tag) or None,
        "threshold": _threshold(column_names(threshold or [])),
        "options": _options(option) | ({"loss": loss} if loss else {}),
    }
    loaded = Config.load(config, **settings)

    from gbmtune.study.console import Console
    from gbmtune.study.tune import run_study, take_objects

    run_study(loaded, Console(quiet), started, scheduler, supplied=take_objects(settings))


def _threshold(given: list[str]) -> Any:
    return given[0] if len(given) == 1 and "=" not in given[0] else _pairs("--threshold", given) or None


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    for text in given or []:
        if "=" not in text:
            raise InputError(f"{flag} is {text!r}, but it must be NAME=VALUE.")
    # A column's name may hold "=", and so may an option's value.
    split = str.rpartition if flag == "--kind" else str.partition
    return {name: value for name, _, value in (split(text, "=") for text in given or [])}


def _options(given: list[str] | None) -> dict[str, Any]:
    try:
        return {name: yaml.safe_load(value) for name, value in _pairs("--option", given).items()}
    except yaml.YAMLError:
        raise InputError("--option takes values as YAML writes them, such as 0.9 or '{age: 1}'.") from None
