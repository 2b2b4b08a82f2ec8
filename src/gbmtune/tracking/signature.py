"""What a caller sends to a served model, and what comes back."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

from gbmtune.data.columns import Column
from gbmtune.model.model import Model
from gbmtune.model.predictions import prediction_names


def signature_of(model: Model) -> ModelSignature:
    """MLflow's server casts to these types, and would refuse "NA" for a number, read "no" as true and guess at dates.

    So only categories have a type: as text, which keeps a CSV body's 00501 whole.
    """
    inputs = [ColSpec("string" if c.kind == "category" else AnyType(), c.name) for c in model.schema.inputs]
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
