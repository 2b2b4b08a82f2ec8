"""`gbmtune refit`."""

from pathlib import Path
from typing import Annotated

import typer

from gbmtune.cli.tune import Threads


def refit(
    study: Annotated[str | None, typer.Option(help="The study. Default: the one that finished last.")] = None,
    data: Annotated[Path | None, typer.Option(help="A table like the study's. Default: all of its own.")] = None,
    threads: Threads = None,
) -> None:
    """Train a study's winning recipe on all rows, and register it, unscored, under the alias `refit`."""
    from gbmtune import refitting

    refitting.refit(study, data, threads=threads)
