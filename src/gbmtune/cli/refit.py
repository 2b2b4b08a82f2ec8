"""`gbmtune refit`."""

from pathlib import Path
from typing import Annotated, Any

from gbmtune.cli.flags import Study, Threads, flag, with_read_options


@with_read_options
def refit(
    study: Study = None,
    data: Annotated[Path | None, flag("A table like the study's. Default: all of its own rows.", "FILE")] = None,
    threads: Threads = None,
    **read_options: Any,
) -> None:
    """Train a study's winning recipe on all rows. It is registered, unscored, under the alias `refit`."""
    from gbmtune import refitting

    refitting.refit(study, data, threads=threads, **read_options)
