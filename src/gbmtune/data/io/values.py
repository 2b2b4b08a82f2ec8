"""One column from pandas, numpy or Python, as polars values of the same meaning."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.forked import fork_safe
from gbmtune.data.io.sparse import is_sparse_column
from gbmtune.data.parse.coded import Coded, Values, uncoded
from gbmtune.data.parse.text import as_text
from gbmtune.errors import InputError

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def as_series(name: str, values: Any) -> pl.Series:
    """One column from polars, pandas, numpy or a list."""
    return uncoded(as_values(name, values))


def as_values(name: str, values: Any) -> Values:
    if isinstance(values, pl.Series):
        return values.alias(name)
    dtype = getattr(values, "dtype", None)
    if is_pandas_category(dtype):
        return pandas_category(name, getattr(values, "values", values))
    if dtype is not None and not isinstance(dtype, np.dtype):  # pandas' own types
        if is_sparse_column(dtype):
            return as_values(name, np.asarray(getattr(values, "array", values)))
        if dtype.name.startswith("period"):
            return as_values(name, getattr(values, "array", values).to_timestamp().to_numpy())
        has_offset = str(getattr(dtype, "tz", "")).startswith(("UTC+", "UTC-", "tz", "pytz"))  # polars needs a name
        if not hasattr(values, "iloc") or has_offset or dtype.name.startswith(("interval", "Sparse")):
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
        texts = _texts(name, categorical.categories)
    return Coded(name, categorical.codes, texts, categorical.ordered)


@fork_safe
def _texts(name: str, values: Any) -> list[str]:
    return as_text(as_series(name, values)).to_list()


def _from_objects(name: str, values: list[Any]) -> pl.Series:
    """Values of one type keep it. A mixture becomes text, which the column's kind then reads value by value."""
    values = [python_value(value) for value in values]
    types = {type(value) for value in values} - {type(None)}
    if types == {str}:
        with suppress(UnicodeEncodeError):
            return pl.Series(name, values)
        # Text that was cut short may end in half an emoji.
        return pl.Series(name, [value and value.encode(errors="ignore").decode() for value in values])
    if types == {float} or types == {bool} or not types:
        return pl.Series(name, values)
    if types & {list, dict, tuple, set, np.ndarray}:
        return pl.Series(name, values, dtype=pl.Object)
    if types <= {int, float}:
        largest = max(abs(value) for value in values if type(value) is int)
        if largest < (2**63 if types == {int} else 2**53):
            return pl.Series(name, values, dtype=pl.Int64 if types == {int} else pl.Float64)
    return pl.Series(name, [None if value is None else str(value) for value in values], dtype=pl.String)


def python_value(value: Any) -> Any:
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    elif type(value).__name__ == "Period":
        value = value.start_time
    return None if type(value).__name__ in ("NAType", "NaTType") or (type(value) is float and value != value) else value
