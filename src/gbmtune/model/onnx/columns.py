"""For each kind of column: the graph's input, and the features that `Column.encode` makes of it."""

from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column
from gbmtune.data.kinds.boolean import Boolean
from gbmtune.data.kinds.category import Category
from gbmtune.data.kinds.date import Date
from gbmtune.data.kinds.number import Number
from gbmtune.data.kinds.time import Time
from gbmtune.data.parse.calendar import calendar_parts
from gbmtune.data.parse.text import tidy
from gbmtune.errors import InputError
from gbmtune.model.onnx.graph import Port, Tensor, constant, fold, look_up, take, where
from gbmtune.model.onnx.trees import search_sorted

_MOST_RESPELLED_LEVELS = 5000
_RESPELLINGS = (str.lower, str.upper, str.title, str.capitalize, "{}.".format, "{}.0".format)
_DAY = 86_400


def encoded(column: Column) -> tuple[Port, list[Tensor]]:
    given = Tensor(np.dtype(object if isinstance(column, Category) else float))
    match column:
        case Number():
            meaning = f"A number, in {column.unit}" if column.unit else "A number"
            features = [_rank(column, given) if column.ranks else given]
        case Boolean():
            meaning, features = "1 for true, or 0", [given]
        case Time():
            meaning, features = "Hours since midnight", [given]
        case Date():
            meaning, features = "Seconds since 1970-01-01 00:00 UTC", _date_parts(column, given)
        case Category():
            meaning, features = "A level", [_code(column, given)]
        case _:
            raise InputError(
                f"ONNX cannot express the {column.kind} column {column.name!r}. "
                "Save the model as a .gbm file, or train it without that column."
            )
    missing = "an empty string" if isinstance(column, Category) else "NaN"
    return Port(column.name, given, ["rows"], f"{meaning}; {missing} if missing."), features


def _code(column: Category, text: Tensor) -> Tensor:
    """The graph knows each level, and those of its likely respellings that the column itself would take for it."""
    spellings = dict.fromkeys(map(tidy, column.levels))
    if len(spellings) <= _MOST_RESPELLED_LEVELS:
        spellings |= dict.fromkeys(respell(level) for level in spellings for respell in _RESPELLINGS)
    (codes,) = column.encode(pl.Series(list(spellings), dtype=pl.String))
    known = {f" {spelling}": code for spelling, code in zip(spellings, codes, strict=True) if code == code}

    def joined(so_far: Tensor, word: Tensor) -> Tensor:
        """As in `tidy`, each word follows a single space."""
        return where(word.equals(""), so_far, so_far.then("StringConcat", " ").then("StringConcat", word))

    text = constant(["spare"]).then("Concat", text, axis=0)  # the loop fails if no row has a word
    nothing = constant("").then("Expand", text.then("Shape", dtype=np.int64))
    tidied = fold(joined, nothing, text.then("StringSplit").transpose(1, 0))
    return look_up(list(known), list(known.values()), tidied[1 : 2**62], np.nan)


def _rank(column: Number, value: Tensor) -> Tensor:
    ranks = np.array(column.ranks, float)
    if (ranks[1:] == ranks[:-1]).any():
        raise InputError(
            f"ONNX cannot express the column {column.name!r}: its integers are so large that doubles would merge them. "
            "Train the model without it, or with it as a category."
        )
    whole = value - value.then("Mod", 1, fmod=1)
    whole = where(whole.isnan(), value, whole)  # an infinity has no remainder
    places = search_sorted(ranks, whole) + search_sorted(np.nextafter(ranks, -np.inf), whole)
    return where(value.isnan(), np.nan, places.astype(float))


def _date_parts(column: Date, seconds: Tensor) -> list[Tensor]:
    is_missing = (abs(seconds) < 9e12).then("Not")  # more microseconds would not fit an int64
    seconds = where(is_missing, 0, seconds)
    whole = seconds.then("Floor")
    moment = whole.astype(np.int64) * 10**6 + ((seconds - whole) * 1e6).then("Round").astype(np.int64)
    if column.zone:
        lasts, offsets = _offsets(column.zone)
        moment += take(offsets * 10**6, search_sorted(lasts, whole))
    parts = calendar_parts(moment)
    return [where(is_missing, np.nan, parts[name].astype(float)) for name in column.parts]


def _offsets(zone: str) -> tuple[Array, Array]:
    """The last second before each change of the zone's clocks, and its offsets from UTC between those changes."""

    def offset_at(seconds: Array) -> Any:
        moments = pl.Series(seconds * 1000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone)
        return moments.dt.replace_time_zone(None).dt.epoch("s").to_numpy() - seconds

    days = np.arange("1840", "2102", dtype="datetime64[D]").astype(np.int64) * _DAY  # polars has no changes outside
    offsets = offset_at(days)
    changes = np.flatnonzero(np.diff(offsets))
    lasts = days[changes]
    for bit in reversed(range(_DAY.bit_length())):
        lasts += 2**bit * (offset_at(lasts + 2**bit) == offsets[changes])
    return lasts, np.append(offsets[changes], offsets[-1])
