"""Telling a row number from a measurement. In a sorted file it predicts the target, but not that of new rows."""

import re

import numpy as np
import polars as pl

from gbmtune.data.names import UNNAMED, words_of

ROW_NUMBER = "a row number"

_ID_WORD = re.compile("ids?|idx|index|key|pk|uid|row(id|num|names)?|no|nr|num|number|serial|record")
_QUANTITY_WORD = re.compile(  # a table may well have one row for each day, age or dose
    "(x|y|z|t|time|timestamp|date|year|month|week|day|hour|minute|second|period|step|epoch|cycle|age|rank|size|length"
    "|width|height|depth|weight|distance|dose|temperature|price|amount|income|salary|count|score)s?"
)
# Years, and dates as 20240131, as seconds and as milliseconds since 1970.
_TIME_RANGES = ((1700, 2200), (19000101, 22000101), (9e8, 2.2e9), (9e11, 2.2e12))
_LEAST_NAMED, _LEAST_SORTED, _LEAST_SHUFFLED = 20, 50, 100  # rows; fewer may all differ by chance


def is_named_as_id(name: str) -> bool:
    """`customer_no` is, but not `no_of_visits` or `price_index`."""
    words = words_of(name.replace(f"{UNNAMED}0", "id")) or ["id"]  # a name without words is # or the like
    is_quantity = any(map(_QUANTITY_WORD.fullmatch, words))
    return "id" in (words[0], words[-1]) or bool(_ID_WORD.fullmatch(words[-1]) and not is_quantity)


def is_row_number(values: pl.Series) -> bool:
    """Whether these are whole numbers that differ in every row, and either the name or their spacing says why."""
    if values.name == f"{UNNAMED}0" and values.dtype.is_integer() and values.n_unique() == len(values):
        return True  # an index that pandas saved
    head = values.head(100).to_list()
    if len(values) < _LEAST_NAMED or len(set(head)) < 0.97 * len(head) - 1 or any(v and v % 1 > 0 for v in head):
        return False
    known = values.filter(values.is_finite()) if values.dtype.is_float() else values.drop_nulls()
    distinct = known.unique()
    if len(distinct) < max(0.98 * len(values), _LEAST_NAMED) or (distinct != distinct.floor()).any():
        return False
    words, distinct = words_of(values.name), distinct.sort()
    gaps = distinct.diff().drop_nulls().cast(pl.Float64).to_numpy()
    is_sorted = known.is_sorted() or known.is_sorted(descending=True)
    if is_named_as_id(values.name) and (is_sorted or "id" in words or np.quantile(gaps, 0.5, method="lower") <= 20):
        return True
    if any(map(_QUANTITY_WORD.fullmatch, words)):
        return False
    if any(low <= distinct[0] and distinct[-1] <= high for low, high in _TIME_RANGES):
        return False
    # Measurements that lay this close together would often be equal.
    return len(values) >= (_LEAST_SORTED if is_sorted else _LEAST_SHUFFLED) and np.mean(gaps == 1) >= 0.25
