"""A model as MLflow loads and serves it: the model file, beside an MLmodel that leads to this module's loader."""

from functools import cache
from pathlib import Path
from typing import Any

import mlflow.pyfunc as pyfunc  # `from mlflow import pyfunc` gives a lazy stand-in for the module
import pandas as pd
import polars as pl
from mlflow.exceptions import MlflowException
from mlflow.models import Model as MlflowModel

from gbmtune.errors import InputError
from gbmtune.model.model import Model, load_model
from gbmtune.model.predictions import predictions
from gbmtune.tracking import packaging, signature
from gbmtune.tracking.tags import MODEL_FILE


def write_folder(folder: Path, model_file: bytes, model_id: str, run_id: str, rows: pl.DataFrame | None = None) -> None:
    """Write by hand what `log_model` would, which takes a tenth of its time and pickles nothing.

    Given its training `rows`, a model is made ready to ship. A trial's gets the least that loads beside gbmtune.
    """
    (folder / MODEL_FILE).write_bytes(model_file)
    (folder / "requirements.txt").write_text(packaging.requirements())
    description = MlflowModel(run_id=run_id, model_id=model_id, model_size_bytes=len(model_file))
    entries = {"loader_module": __name__}
    if rows is not None:
        model = Model.from_bytes(model_file)
        description.signature = signature.signature_of(model)
        description.saved_input_example_info = signature.write_example(folder, model, rows)
        description.metadata = {"columns": {column.name: column.kind for column in model.schema.inputs}}
        entries = packaging.write_environment(folder)
    pyfunc.add_to_model(description, data=MODEL_FILE, **entries)
    description.save(folder / "MLmodel")


class _Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """An array of numbers or, for classes, a frame of the label and each class's probability."""
        try:
            if self._model.classes is None:
                return self._model.predict(model_input)
            answer = predictions(self._model, self._model.schema.encode(model_input)).to_pandas()
        except InputError as error:  # the server hides the message of any other kind of error
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return answer.set_index(model_input.index) if isinstance(model_input, pd.DataFrame) else answer

    def get_raw_model(self) -> Model:
        return self._model


@cache
def _leave_checking_to_the_model() -> None:
    """Under any signature MLflow refuses polars, and it has no setting for that. The model's schema checks the input.

    The hook is private to MLflow. Only gbmtune's models pass it by; without it they would still take pandas and JSON.
    """
    if enforce := getattr(pyfunc, "_enforce_schema", None):

        def unless_ours(rows: Any, schema: Any, flavor: str | None = None, *more: Any, **named: Any) -> Any:
            return rows if flavor == packaging.LOADER else enforce(rows, schema, flavor, *more, **named)

        pyfunc._enforce_schema = unless_ours  # type: ignore[assignment]


def _load_pyfunc(path: str) -> _Served:
    """Every stored model leads here by name: it must stay."""
    _leave_checking_to_the_model()
    return _Served(load_model(path))
