"""Numbers, however they are written."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.numbers import EXACT_FLOATS, Notation, has_numbers, is_code, is_huge, parse_numbers
from gbmtune.data.parse.text import parse_booleans, unreadable
from gbmtune.data.parse.units import SECONDS, find_unit, parse_durations, split_unit
from gbmtune.data.read_options import ReadState
from gbmtune.data.row_numbers import ROW_NUMBER, is_row_number

_MOST_RANKS = 4096


@dataclass(frozen=True)
class Number(Column):
    kind = "number"
    ranks: tuple[int, ...] = ()  # integers that float64 would merge are encoded by their place among these
    notation: Notation | None = None  # how the training file wrote its numbers
    unit: str | None = None  # into which values with another unit are converted

    def __post_init__(self) -> None:
        if list(self.ranks) != sorted(self.ranks) or max(map(abs, self.ranks), default=0) >= 2**127:
            raise ValueError(f"column {self.name!r} has ranks that its kind cannot have")

    @classmethod
    def plain(cls, name: str) -> Self:
        """The same as `Number(name)`, in a fifth of the time. The other fields fall back on the class's defaults."""
        column = object.__new__(cls)
        vars(column)["name"] = name
        return column

    @property
    def is_plain(self) -> bool:
        return not (self.ranks or self.notation or self.unit)

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        values, column = raw.values, cls(raw.values.name, unit=SECONDS if raw.values.dtype == pl.Duration else None)
        if values.dtype.is_numeric() or values.dtype in (pl.Duration, pl.Null):
            return Detected(column, column.parse(values, raw.reading))
        if values.dtype != pl.String:
            return None
        found = None
        if (raw.spellings.is_empty() or has_numbers(raw.with_digits)) and (raw.asked or not is_code(values)):
            parsed, notation = parse_numbers(values, raw.reading)
            found = raw.if_mostly(replace(column, notation=notation), parsed)
            if found and found.strays.is_empty():
                return found
        spellings = raw.with_digits if len(raw.spellings) else values.unique().drop_nulls()
        if len(spellings) and (unit := find_unit(spellings)):
            parsed, notation = replace(column, unit=unit)._parse_numbers(values, raw.reading, predicting=False)
            return raw.if_mostly(replace(column, notation=notation, unit=unit), parsed) or found
        return found

    def _parse_numbers(
        self, text: pl.Series, reading: ReadState, predicting: bool
    ) -> tuple[pl.Series, Notation | None]:
        if self.unit is None:
            return parse_numbers(text, reading, self.notation, predicting)
        numbers, factors = split_unit(text, self.unit)
        values, notation = parse_numbers(numbers, reading, self.notation, predicting)
        values = values * factors
        if values.null_count() > text.null_count():
            values = values.fill_null(parse_durations(text, self.unit))
        return values, notation

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        return values if values.dtype.is_float() or values.dtype.is_integer() or values.dtype == pl.Boolean else None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        values, _ = self._parse_numbers(text, reading, predicting=True)
        if self.ranks and values.dtype.is_float():  # one fraction in the batch must not round the other rows
            values = text.str.strip_chars().cast(pl.Int128, strict=False).fill_null(_whole(values))
        if len(unreadable(text, values)):
            values = values.fill_null(parse_booleans(text.set(values.is_not_null(), None)).cast(values.dtype))
        return values

    def why_useless(self, parsed: Values) -> str:
        return super().why_useless(parsed) or (ROW_NUMBER if is_row_number(uncoded(parsed)) else "")

    def fitted(self, parsed: Values) -> Self:
        if not ((values := uncoded(parsed)).dtype.is_integer() and is_huge(values)):
            return self
        distinct = values.drop_nulls().unique().sort()
        return replace(self, ranks=tuple(distinct.gather_every(len(distinct) // _MOST_RANKS + 1)))

    def encode(self, parsed: Values) -> list[Array]:
        if not self.ranks:
            return super().encode(parsed)
        whole, ranks = _whole(uncoded(parsed)), pl.Series(self.ranks, dtype=pl.Int128)
        places = (ranks.search_sorted(whole, "left") + ranks.search_sorted(whole, "right")).to_numpy()
        return [np.where(whole.is_null().to_numpy(), np.nan, places)]

    def encode_value(self, value: Any) -> Sequence[float] | None:
        if value is None:
            return [math.nan]
        is_plain = type(value) is float or (isinstance(value, int) and abs(value) < EXACT_FLOATS)
        return [value] if is_plain and not self.ranks else None

    @property
    def plain_dtypes(self) -> str:
        return "" if self.ranks else "biuf"


def _whole(values: pl.Series) -> pl.Series:
    if values.dtype.is_float():
        values = cast(pl.Series, values.cast(pl.Float64).fill_nan(None).clip(-1.7e38, 1.7e38))
    return values.cast(pl.Int128)
