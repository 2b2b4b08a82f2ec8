"""Copied into each registered model as its loader, so that the model loads where gbmtune is not installed."""

import sys
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    # Last on the path, so an installed gbmtune wins: it opens every earlier model, and its engine is already compiled.
    sys.path += [str(copy) for copy in Path(path).absolute().parent.glob("code/gbmtune-*.zip")]
    from gbmtune.tracking import flavor

    return flavor._load_pyfunc(path)
