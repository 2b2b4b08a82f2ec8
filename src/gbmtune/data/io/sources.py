"""Whatever a user passes as a table, as a polars frame with its values untouched."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.io.formats import read_whole
from gbmtune.data.limits import check_width
from gbmtune.data.names import positional_names, safe_name, unique_names
from gbmtune.data.parse.coded import Coded, Values, as_frame, uncoded
from gbmtune.data.parse.numbers import EXACT_FLOATS
from gbmtune.data.parse.text import as_text
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def raw_table(source: Any, reading: ReadState, wanted: Collection[str] = ()) -> pl.DataFrame:
    """A pandas index becomes a column only where its name is `wanted`."""
    if isinstance(source, pl.DataFrame):
        table = source
    elif isinstance(source, pl.LazyFrame):
        table = source.collect()
    elif isinstance(source, str | os.PathLike):
        table = read_whole(Path(source), reading)
    elif (array := as_array(source)) is not None:
        table = _frame(dict(zip(positional_names(array.shape[1]), array.T, strict=True)))
    elif is_pandas_frame(source):
        table = as_frame(pandas_columns(source, reading, wanted).values())
    elif hasattr(source, "items"):  # columns by name, or one row
        is_row = all(np.ndim(value) == 0 for _, value in source.items())
        table = _frame({str(name): [value] if is_row else value for name, value in source.items()})
    elif isinstance(source, list | tuple):
        keys = dict.fromkeys(key for record in source for key in record)
        table = _frame({str(key): [record.get(key) for record in source] for key in keys})
    elif isinstance(source, np.ndarray):  # with named fields
        table = _frame({name: source[name] for name in source.dtype.names or ()})
    elif hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        table = pl.DataFrame(source)
    else:
        sparse = " Sparse input is not supported: call .toarray()." if hasattr(source, "toarray") else ""
        raise InputError(f"A table must be a path, a frame, an array or records, not {type(source).__name__}.{sparse}")
    check_width(table.width)
    if any(safe_name(name) != name for name in table.columns):
        table = pl.DataFrame([values.alias(safe_name(values.name)) for values in table])
    reading.table = table
    return table


def check_length(values: pl.Series, rows: int, what: str) -> None:
    if len(values) != rows:
        raise InputError(f"There are {rows:,} rows, but {len(values):,} values for the {what}.")


def is_pandas_frame(source: Any) -> bool:
    return hasattr(source, "iloc") and source.ndim == 2


def pandas_columns(frame: Any, reading: ReadState, wanted: Collection[str]) -> dict[str, Values]:
    names = unique_names([str(name) for name in frame.columns.tolist()], reading.options)
    columns = dict(zip(names, (values for _, values in frame.items()), strict=True))
    for name in frame.index.names:
        if name is not None and str(name) in wanted:
            columns.setdefault(safe_name(str(name)), frame.index.get_level_values(name))
    return {name: _as_values(name, values) for name, values in columns.items()}


def as_array(source: Any) -> np.ndarray | None:
    """The source as a 2-D array if its columns have no names, else None."""
    if isinstance(source, list | tuple) and source and not isinstance(source[0], Mapping):
        try:
            array = np.asarray(source)
        except ValueError:
            raise InputError("The rows of the table differ in length.") from None
        source = array if array.dtype.kind in "biuf" else np.asarray(source, dtype=object)
    if not isinstance(source, np.ndarray) or source.dtype.names:
        return None
    if source.ndim != 2:
        raise InputError(
            f"An array of rows must have 2 dimensions, but its shape is {source.shape}. "
            "Reshape your data: .reshape(1, -1) for one row, .reshape(-1, 1) for one column."
        )
    if isinstance(source, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(source), np.nan, source.data)
    return np.asarray(source)


def as_floats(array: np.ndarray | None) -> np.ndarray | None:
    """An array of numbers as floats that hold them exactly; a float array is neither copied nor looked at."""
    if array is None or array.dtype.kind not in "biuf" or not array.size:
        return None
    check_width(array.shape[1])
    if array.dtype in FLOATS:
        return array
    if array.dtype.kind in "iu" and max(int(array.max()), -int(array.min())) >= EXACT_FLOATS:
        return None
    return array.astype(np.float32 if array.itemsize <= 2 else np.float64)


def as_series(name: str, values: Any) -> pl.Series:
    """One column from polars, pandas, numpy or a list."""
    return uncoded(_as_values(name, values))


def _as_values(name: str, values: Any) -> Values:
    if isinstance(values, pl.Series):
        return values.alias(name)
    dtype = getattr(values, "dtype", None)
    if is_pandas_category(dtype):
        return pandas_category(name, getattr(values, "values", values))
    if dtype is not None and not isinstance(dtype, np.dtype):  # pandas' own types
        if not hasattr(values, "iloc") or dtype.name.startswith(("period", "interval", "Sparse")):
            return _from_objects(name, values.tolist())
        return pl.Series(name, values)
    array = np.asarray(getattr(values, "values", values), dtype=object if dtype is None else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or array.dtype.kind == "c":
        raise InputError(
            f"Column {name!r} must hold one real value a row, but is {array.dtype} of shape {array.shape}."
        )
    if array.dtype.kind in "OS":
        return _from_objects(name, array.astype(str).tolist() if array.dtype.kind == "S" else array.tolist())
    if array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    elif array.dtype.kind == "f" and array.dtype not in FLOATS:
        array = array.astype(np.float64)
    return pl.Series(name, array)


def is_pandas_category(dtype: Any) -> bool:
    return type(dtype).__name__ == "CategoricalDtype"


def pandas_category(name: str, categorical: Any) -> Coded:
    texts = categorical.categories.tolist()
    if set(map(type, texts)) - {str}:
        texts = as_text(as_series(name, categorical.categories)).to_list()
    return Coded(name, categorical.codes, texts)


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    """Values of one type keep it. A mixture becomes text, which the column's kind then reads value by value."""
    values = [_python_value(value) for value in values]
    types = {type(value) for value in values} - {type(None)}
    if types == {float} or types == {str} or types == {bool} or not types:
        return pl.Series(name, values)
    if types & {list, dict, tuple, set, np.ndarray}:
        return pl.Series(name, values, dtype=pl.Object)
    if types <= {int, float}:
        largest = max(abs(value) for value in values if type(value) is int)
        if largest < (2**63 if types == {int} else 2**53):
            return pl.Series(name, values, dtype=pl.Int64 if types == {int} else pl.Float64)
    return pl.Series(name, [None if value is None else str(value) for value in values], dtype=pl.String)


def _python_value(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    return None if type(value).__name__ in ("NAType", "NaTType") or (type(value) is float and value != value) else value


def _frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    series = [as_series(name, values) for name, values in columns.items()]
    if len({len(column) for column in series}) > 1:
        raise InputError("The columns of the table differ in length.")
    return pl.DataFrame(series)
