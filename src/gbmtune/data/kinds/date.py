"""Dates and timestamps, as the elapsed time and the parts of the calendar that trees can use."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn
from gbmtune.data.names import words_of
from gbmtune.data.parse.calendar import PARTS, calendar_parts
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.dates import DATE_LIKE, dates_from_numbers, may_be_date, parse_dates
from gbmtune.data.parse.text import unreadable
from gbmtune.data.parse.zones import OFFSET, in_zone, zone_from_offsets, zone_of
from gbmtune.data.read_options import DateOrder, ReadState

_DATE_NAME = re.compile(r"(date|datum|timestamp)$|^(date|datum|fecha)\b|\b(dob|dt|datetime)$|^day$|ed (at|on)$")
_NOT_A_DATE = re.compile(r"(\bto |up|candi|man|vali)date$")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:[0-5]\d)?)?")
_BLOCK = 16_384  # rows whose parts are worked out at once, in the cache
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


@dataclass(frozen=True)
class Date(Column):
    kind = "date"
    date_order: DateOrder | None = None  # how the training file wrote 03/04/2024
    parts: tuple[str, ...] = ()  # those that vary in the training rows
    zone: str | None = None  # whose clock gives the parts; without one, times stay as written or become UTC

    def __post_init__(self) -> None:
        if not set(PARTS) >= set(self.parts):
            raise ValueError(f"column {self.name!r} has parts that its kind lacks")
        if self.zone:
            ZoneInfo(self.zone)

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        values = raw.values
        if values.dtype in (pl.Date, pl.Datetime):
            return Detected(cls(values.name, zone=zone_of(values)), in_zone(values, zone_of(values)))
        has_counts = raw.first_numbers and all(map(may_be_date, raw.first_numbers))
        if has_counts and (raw.asked == cls.kind or (not raw.asked and _are_dates(values))):
            if values.dtype != pl.String:
                moments = dates_from_numbers(values)
                is_whole = moments.count() == values.cast(pl.Float64).fill_nan(None).count()
                return Detected(cls(values.name), moments) if is_whole else None
        elif not raw.looks_like(DATE_LIKE):
            return None
        moments, order = parse_dates(values, raw.reading)
        column = cls(values.name, order, zone=zone_from_offsets(values, moments))
        return raw.if_mostly(column, column._completed(moments, values))

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        return in_zone(values, self.zone) if values.dtype in (pl.Date, pl.Datetime) else None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        return self._completed(parse_dates(text, reading, self.date_order)[0], text)

    def _completed(self, moments: pl.Series, text: pl.Series) -> pl.Series:
        """The moments that `parse_dates` gave, with those of the cells that hold a count, in this column's zone."""
        if moments.null_count() > text.null_count():
            moments = moments.fill_null(dates_from_numbers(text))
        if self.zone is None:
            return moments
        converted = in_zone(moments.dt.replace_time_zone("UTC"), self.zone)
        return converted.zip_with(text.str.contains(OFFSET).fill_null(False), in_zone(moments, self.zone))

    def fitted(self, parsed: Values) -> Self:
        parts = calendar_parts(self._by_local_clock(parsed).drop_nulls().unique().to_physical().to_numpy())
        return replace(self, parts=tuple(n for n, part in parts.items() if n == "elapsed" or (part != part[:1]).any()))

    def encode(self, parsed: Values) -> list[Array]:
        moments = self._by_local_clock(parsed).to_physical()
        counts, features = moments.fill_null(0).to_numpy(), np.empty((len(self.parts), len(moments)))
        for start in range(0, len(counts), _BLOCK):
            parts = calendar_parts(counts[start : start + _BLOCK])
            features[:, start : start + _BLOCK] = [parts[name] for name in self.parts]
        features[:, moments.is_null().to_numpy()] = np.nan
        return list(features)

    def encode_value(self, value: Any) -> Sequence[float] | None:
        if type(value) is str and _ISO.fullmatch(value):
            with suppress(ValueError):
                value = datetime.fromisoformat(value)
        if type(value) is date:
            value = datetime(value.year, value.month, value.day)
        if not isinstance(value, datetime):
            return [math.nan] * len(self.parts) if value is None else None
        if value.tzinfo and 1970 < value.year < 2038:  # libraries agree on the zones' rules for these years
            value = value.astimezone(ZoneInfo(self.zone) if self.zone else UTC)
        elif value.tzinfo or self.zone:
            return None
        # Built anew, because the arithmetic of pandas' subclass is slow.
        parts = calendar_parts((datetime.combine(value.date(), value.time()) - _EPOCH) // _MICROSECOND)
        return [parts[name] for name in self.parts]

    def _by_local_clock(self, parsed: Values) -> pl.Series:
        return uncoded(parsed).dt.replace_time_zone(None) if self.zone else uncoded(parsed)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} ({part})" for part in self.parts)


def _are_dates(counts: pl.Series) -> bool:
    """Whether numbers such as 45301 are dates: the column's name says so, or a good part of its cells are dates."""
    name = " ".join(words_of(counts.name))
    if _DATE_NAME.search(name) and not _NOT_A_DATE.search(name):
        return True
    others = unreadable(counts, counts.cast(pl.Float64, strict=False)) if counts.dtype == pl.String else None
    return others is not None and others.str.contains(DATE_LIKE).sum() > 0.05 * counts.count()
