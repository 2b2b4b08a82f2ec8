"""A model as MLflow loads and serves it: the model file, beside an MLmodel that names this module as its loader."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mlflow import pyfunc
from mlflow.models import Model as MlflowModel

from gbmtune.model import Model, load_model

MODEL_FILE = "model.gbm"
# gbmtune itself is not on any index, so its name must never be logged as something to fetch.
_REQUIRED = ["mlflow", "numba", "numpy", "polars", "pydantic"]


def write_folder(folder: Path, model_file: bytes, model_id: str, run_id: str) -> None:
    """Write by hand what `log_model` would, which takes a tenth of its time and pickles nothing."""
    (folder / MODEL_FILE).write_bytes(model_file)
    (folder / "requirements.txt").write_text(_requirements())
    description = MlflowModel(run_id=run_id, model_id=model_id, model_size_bytes=len(model_file))
    pyfunc.add_to_model(description, loader_module=__name__, data=MODEL_FILE)
    description.save(folder / "MLmodel")


@cache
def _requirements() -> str:
    return "".join(f"{name}=={version(name)}\n" for name in _REQUIRED)


class _Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        return self._model.predict(model_input)

    def get_raw_model(self) -> Model:
        return self._model


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by name, in every stored model: it must stay here."""
    return _Served(load_model(path))
