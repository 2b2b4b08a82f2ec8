"""What a registered model takes along so that it loads anywhere: gbmtune's source, and its libraries' versions.

gbmtune is on no index, where a stranger may take its name, so no requirement ever names it.
"""

import hashlib
import io
import platform
import shutil
import zipfile
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement

from gbmtune.tracking import loader

LOADER = "gbmtune_loader"


@cache
def requirements() -> str:
    """gbmtune's own requirements, each pinned to the version that is installed."""
    lines = []
    for declared in map(Requirement, requires("gbmtune") or []):
        if declared.marker is None or declared.marker.evaluate():
            with suppress(PackageNotFoundError):  # what the model was trained without, it can do without
                lines.append(f"{declared.name}=={version(declared.name)}\n")
    return "".join(lines)


def write_environment(folder: Path) -> dict[str, Any]:
    """Write the files, and return the entries by which MLflow's pyfunc flavor finds them."""
    (code := folder / "code").mkdir()
    shutil.copyfile(loader.__file__, code / f"{LOADER}.py")
    # numba keys the cache of zipped code by its path, so other code must get another name.
    (code / f"gbmtune-{hashlib.sha256(_source()).hexdigest()[:16]}.zip").write_bytes(_source())

    python = platform.python_version()
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    packages = [f"python={python}", "pip", {"pip": requirements().split()}]
    conda = {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": packages}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
    return {"loader_module": LOADER, "code": code.name, "python_env": "python_env.yaml", "conda_env": "conda.yaml"}


@cache
def _source() -> bytes:
    """The running package, however it was installed, as one archive that Python can import."""
    package = Path(__file__).parents[1]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(package.rglob("*.py")):
            name = path.relative_to(package.parent).as_posix()
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED, 1)  # with a fixed date
    return buffer.getvalue()
