"""`gbmtune ui`."""

from typing import Annotated

import typer

from gbmtune.cli.flags import Study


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
