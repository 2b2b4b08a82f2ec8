"""The commands for studies that exist: `studies`, `promote`, `refit` and `ui`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gbmtune.cli.flags import Study, Threads, flag, with_read_options
from gbmtune.formatting import number, printable

_HEADINGS = ["Study", "Data", "Target", "State", "Trials", "Metric", "Validation", "Test", "Model", "Last active"]


def studies() -> None:
    """List the studies and their scores, the latest first."""
    from rich.cells import cell_len, set_cell_size

    from gbmtune.tracking.listing import list_studies

    rows = [_HEADINGS]
    for study in list_studies():
        facts = [study.name, printable(study.data, 40), printable(study.target, 30), study.state, study.trials]
        facts += [study.metric, study.score, study.test_score, study.model]
        active = f"{datetime.fromtimestamp(study.active):%Y-%m-%d %H:%M}"
        rows.append([*("-" if fact is None else number(fact) for fact in facts), active])
    if len(rows) == 1:
        print("There is no study here yet. Run `gbmtune tune`, or set MLFLOW_TRACKING_URI.")
        return
    # One line a study, however narrow the terminal: a wrapped or shortened name could not be copied.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(set_cell_size, row, widths, strict=True)).rstrip())


def promote(
    study: Study = None,
    version: Annotated[int | None, flag("The registered version. Default: the newest.", "N")] = None,
) -> None:
    """Give the alias `best` to a version of a study's model."""
    import gbmtune

    print(f"The alias best now names {gbmtune.promote(study, version)}.")


@with_read_options
def refit(
    study: Study = None,
    data: Annotated[Path | None, flag("A table like the study's. Default: all of its own rows.", "FILE")] = None,
    metric: Annotated[str | None, flag("The study's own scorer, which is not stored.", "MODULE:NAME")] = None,
    folds: Annotated[int | None, flag("Folds that set the rounds. Default: as in the study.", "N")] = None,
    threads: Threads = None,
    **read_options: Any,
) -> None:
    """Train a study's winning recipe again, as on newer rows. It is registered, unscored, under the alias `refit`."""
    import gbmtune

    gbmtune.refit(study, data, metric=metric, folds=folds, threads=threads, **read_options)


def ui(
    study: Study = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The first port to try.")] = 5000,
) -> None:
    """Start MLflow's UI on this machine only, and link to a study."""
    from gbmtune.tracking.ui import serving

    with serving(study, port) as (link, server):
        print(link, flush=True)
        if server is not None:
            print("Press Ctrl-C to stop the UI.", flush=True)
            server.wait()
