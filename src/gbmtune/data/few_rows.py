"""Encoding a few rows value by value. Polars costs tens of microseconds a column, however few the rows are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column
from gbmtune.data.drift import LEAST_ROWS
from gbmtune.data.io.sources import is_pandas_frame
from gbmtune.data.io.values import python_value

_MOST_VALUES = 250  # a frame with more is quicker to convert by whole columns
_PLAIN = frozenset((str, int, bool, type(None)))


def encode_few_rows(columns: Sequence[Column], source: Any) -> Array | None:
    """What `Schema.encode` gives, or None unless every value is plain. Errors and warnings are left to that."""
    matrix = []
    for record in _records(source) if columns else ():
        row: list[float] = []
        for column in columns:
            value = record.get(column.name, NotImplemented)  # no kind takes this for a value
            if (features := column.encode_value(value if type(value) in _PLAIN else python_value(value))) is None:
                return None
            row += features
        matrix.append(row)
    return np.array(matrix, np.float64) if matrix else None


def _records(source: Any) -> Sequence[dict[str, Any]]:
    """The rows, if they are too few for the check of drift, and otherwise none."""
    if type(source) is dict:
        return [source]
    if type(source) is list:
        return source if len(source) < LEAST_ROWS and all(type(row) is dict for row in source) else []
    if isinstance(source, pl.DataFrame):
        is_small = source.height < LEAST_ROWS and source.height * source.width <= _MOST_VALUES
        return source.rows(named=True) if is_small else []
    if is_pandas_frame(source) and len(source) == 1 and len(names := source.columns.tolist()) <= _MOST_VALUES:
        record = dict(zip(names, source.iloc[0].tolist(), strict=True))
        return [record] if len(record) == len(names) else []
    return []
