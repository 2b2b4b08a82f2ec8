"""A logged model's folder. So that it loads anywhere, a registered one holds gbmtune's source and library versions.

gbmtune is on no index, where a stranger may take its name, so no requirement ever names it.
"""

import hashlib
import io
import platform
import zipfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc as pyfunc
import polars as pl
import yaml
from mlflow.models import Model as MlflowModel

from gbmtune.model.model import Model
from gbmtune.tracking import flavor, tags

# All that predicting imports. polars needs pyarrow for pandas' text, and mlflow-skinny is MLflow's loader and server.
_PREDICTING = ("joblib", "mlflow-skinny", "numba", "numpy", "pandas", "polars", "psutil", "pyarrow", "pydantic")

# The copy goes last on the path, so an installed gbmtune wins: it opens every earlier model, and is already compiled.
_LOADER_SOURCE = """import pathlib, sys

def _load_pyfunc(path):
    sys.path += [str(copy) for copy in pathlib.Path(path).absolute().parent.glob("code/gbmtune-*.zip")]
    from gbmtune.tracking import flavor
    return flavor._load_pyfunc(path)
"""


def write_folder(folder: Path, model: Model, model_id: str, run_id: str, rows: pl.DataFrame | None = None) -> None:
    """Write the files that MLflow's `log_model` would, in a tenth of its time and with no pickle.

    Given its training `rows`, a model is made ready to ship. A trial's gets the least that loads beside gbmtune.
    """
    size = (folder / tags.MODEL_FILE).write_bytes(model.to_bytes())
    (folder / "requirements.txt").write_text(requirements := _requirements(bool(model.schema.scored)))
    description = MlflowModel(run_id=run_id, model_id=model_id, model_size_bytes=size)
    entries = {"loader_module": flavor.__name__}
    if rows is not None:
        description.signature = flavor.signature_of(model)
        description.saved_input_example_info = flavor.write_example(folder, model, rows)
        description.metadata = {"columns": {column.name: column.kind for column in model.schema.inputs}}
        entries = _write_environment(folder, requirements)
    pyfunc.add_to_model(description, data=tags.MODEL_FILE, **entries)
    description.save(folder / "MLmodel")


@cache
def _requirements(has_terms: bool) -> str:
    """Pinned to the versions that are installed. The terms of text and of sparse rows are held by SciPy."""
    return "".join(f"{name}=={version(name)}\n" for name in [*_PREDICTING, *["scipy"] * has_terms])


def _write_environment(folder: Path, requirements: str) -> dict[str, Any]:
    """Write the files, and return the entries by which MLflow's pyfunc flavor finds them."""
    (code := folder / "code").mkdir()
    (code / f"{tags.LOADER}.py").write_text(_LOADER_SOURCE)
    # numba keys the cache of zipped code by its path, so other code must get another name.
    (code / f"gbmtune-{hashlib.sha256(_zipped_package()).hexdigest()[:16]}.zip").write_bytes(_zipped_package())

    python = platform.python_version()
    virtualenv = {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    packages = [f"python={python}", "pip", {"pip": requirements.split()}]
    conda = {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": packages}
    (folder / "python_env.yaml").write_text(yaml.safe_dump(virtualenv))
    (folder / "conda.yaml").write_text(yaml.safe_dump(conda))
    return {"loader_module": tags.LOADER, "code": "code", "python_env": "python_env.yaml", "conda_env": "conda.yaml"}


@cache
def _zipped_package() -> bytes:
    """The running package, however it was installed, as one archive that Python can import."""
    package = Path(__file__).parents[1]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(package.rglob("*.py")):
            name = path.relative_to(package.parent).as_posix()
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED, 1)  # with a fixed date
    return buffer.getvalue()
