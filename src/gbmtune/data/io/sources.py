"""Whatever a user passes as a table, as a polars frame with its values untouched."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.forked import require_polars
from gbmtune.data.io.files import read_whole
from gbmtune.data.io.sparse import frame_entries, is_mostly_nothing, is_sparse_matrix, matrix_table
from gbmtune.data.io.values import FLOATS, as_series, as_values
from gbmtune.data.limits import check_width
from gbmtune.data.names import positional_names, safe_name, unique_names
from gbmtune.data.parse.coded import Values, as_frame
from gbmtune.data.parse.numbers import EXACT_FLOATS
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError


def raw_table(source: Any, reading: ReadState, wanted: Collection[str] = ()) -> pl.DataFrame:
    """The `wanted` names pick a file's sheet and header row, and make a pandas index a column."""
    require_polars()
    reading.wanted = wanted
    if isinstance(source, pl.DataFrame):
        table = source
    elif isinstance(source, pl.LazyFrame):
        table = source.collect()
    elif isinstance(source, str | os.PathLike):
        table = read_whole(Path(source), reading)
    elif (array := as_array(source)) is not None:
        table = _frame(dict(zip(positional_names(array.shape[1]), array.T, strict=True)))
    elif is_sparse_matrix(source):
        table = matrix_table(source, wanted)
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
        raise InputError(f"A table must be a path, a frame, an array or records, not {type(source).__name__}.")
    check_width(table.width)
    if any(safe_name(name) != name for name in table.columns):
        table = pl.DataFrame([values.alias(safe_name(values.name)) for values in table])
    reading.table = table
    return table


def is_column_name(value: Any, rows: Any) -> bool:
    """Whether a target or weight names a column, as text, as pandas' 0, 1, ... or as a tuple, and holds no values."""
    names = rows if isinstance(rows, Mapping) else getattr(rows, "columns", ())
    return isinstance(value, str | int) or (isinstance(value, tuple) and str(value) in map(str, names))


def check_length(values: pl.Series, rows: int, what: str) -> None:
    if len(values) != rows:
        raise InputError(f"There are {rows:,} rows, but {len(values):,} values for the {what}.")


def is_pandas_frame(source: Any) -> bool:
    return hasattr(source, "iloc") and source.ndim == 2


def pandas_columns(frame: Any, reading: ReadState, wanted: Collection[str]) -> dict[str, Values]:
    require_polars()
    names = unique_names([str(name) for name in frame.columns.tolist()], reading.options)
    columns = dict(zip(names, (values for _, values in frame.items()), strict=True))
    sparse = {name: values.array for name, values in columns.items() if is_mostly_nothing(values.dtype)}
    unnamed, entries = frame_entries(sparse, wanted)
    columns = {name: values for name, values in columns.items() if name not in unnamed}
    columns |= {values.name: values for values in entries}
    check_width(len(columns))
    for name in frame.index.names:
        if name is not None and str(name) in wanted:
            columns.setdefault(safe_name(str(name)), frame.index.get_level_values(name))
    return {name: as_values(name, values) for name, values in columns.items()}


def index_beside(source: Any, time: str | None) -> list[str]:
    """The named levels of a pandas index that holds the time. The others then tell its series apart."""
    levels = [str(name) for name in source.index.names if name is not None] if is_pandas_frame(source) else []
    return levels if time in levels else []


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


def _frame(columns: Mapping[str, Any]) -> pl.DataFrame:
    series = [as_series(name, values) for name, values in columns.items()]
    if len({len(column) for column in series}) > 1:
        raise InputError("The columns of the table differ in length.")
    return pl.DataFrame(series)
