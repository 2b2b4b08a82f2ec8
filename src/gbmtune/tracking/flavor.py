"""A model as MLflow serves it: what a caller sends, and what comes back."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from gbmtune.data.columns import Column
from gbmtune.errors import InputError
from gbmtune.model.model import Model, load_model
from gbmtune.model.predictions import prediction_names
from gbmtune.tracking import pyfunc_hooks


class _Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """An array of numbers or, for classes, a frame of the label and each class's probability."""
        try:
            if self._model.classes is None:
                return self._model.predict(model_input)
            chances = self._model.predict_proba(model_input)
        except InputError as error:  # the server hides the message of any other kind of error
            raise MlflowException.invalid_parameter_value(str(error)) from error
        columns = dict(zip(prediction_names(self._model), [self._model.decided(chances), *chances.T], strict=True))
        return pd.DataFrame(columns, model_input.index if isinstance(model_input, pd.DataFrame) else None)

    def get_raw_model(self) -> Model:
        return self._model


def _load_pyfunc(path: str) -> _Served:
    """Every stored model names this function and this module, so both must stay."""
    pyfunc_hooks.install()
    return _Served(load_model(path))


def signature_of(model: Model) -> ModelSignature:
    """MLflow's server casts to these types, and would refuse "NA" for a number, read "no" as true and guess at dates.

    So only categories have a type: as text, which keeps a CSV body's 00501 whole.
    """
    inputs = [ColSpec("string" if c.kind in ("category", "text") else AnyType(), c.name) for c in model.schema.inputs]
    label_types = {bool: "boolean", int: "long", float: "double", str: "string"}
    first, *others = prediction_names(model)
    outputs = [ColSpec("double")]
    if others:
        outputs = [ColSpec(label_types[type(model.target.labels[0])], first), *(ColSpec("double", n) for n in others)]
    return ModelSignature(Schema([*inputs]) if inputs else None, Schema([*outputs]))


def write_example(folder: Path, model: Model, rows: pl.DataFrame) -> dict[str, str]:
    """Write a row of typical values, which is nobody's real record, and return MLmodel's entry for it."""
    names = [column.name for column in model.schema.inputs]
    row = [_typical(column, rows[column.name]) for column in model.schema.inputs]
    files = {
        "input_example.json": {"columns": names, "data": [row]},
        "serving_input_example.json": {"dataframe_records": [dict(zip(names, row, strict=True))]},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    example, request = files
    return {"artifact_path": example, "serving_input_path": request, "type": "dataframe", "pandas_orient": "split"}


def _typical(column: Column, values: pl.Series) -> Any:
    """The middle one of a column's parsed values, or its commonest level, as JSON holds it."""
    if column.kind in ("text", "sparse"):  # any real value could be one person's own
        return "some text" if column.kind == "text" else None
    if column.kind == "category":
        codes = pl.Series(column.encode(values)[0]).drop_nans()
        return column.levels[int(codes.mode().sort()[0])] if len(codes) else None
    values = (values.filter(values.is_finite()) if values.dtype.is_float() else values.drop_nulls()).sort()
    if values.is_empty():
        return None
    middle = values[len(values) // 2]
    if column.kind == "date":
        return middle.isoformat().removesuffix("T00:00:00")
    if column.kind == "time":
        return (datetime.min + timedelta(hours=middle)).time().isoformat("seconds")
    return middle if isinstance(middle, int) else float(middle)
