"""Dates and timestamps, as the elapsed time and the parts of the calendar that trees can use."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self
from zoneinfo import ZoneInfo

import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn, varies
from gbmtune.data.names import words_of
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.dates import DATE_LIKE, HOUR, dates_from_numbers, may_be_date, parse_dates
from gbmtune.data.parse.text import unreadable
from gbmtune.data.parse.zones import OFFSET, in_zone, zone_from_offsets, zone_of
from gbmtune.data.read_options import DateOrder, ReadState

_DATE_NAME = re.compile(r"(date|datum|timestamp)$|^(date|datum|fecha)\b|\b(dob|dt|datetime)$|^day$|ed (at|on)$")
_NOT_A_DATE = re.compile(r"(\bto |up|candi|man|vali)date$")
_PARTS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "elapsed": lambda moments: moments.to_physical() / (24 * HOUR),  # days since 1970
    "year": lambda moments: moments.dt.year(),
    "month": lambda moments: moments.dt.month(),
    "day": lambda moments: moments.dt.day(),
    "day of year": lambda moments: moments.dt.ordinal_day(),
    "weekday": lambda moments: moments.dt.weekday(),
    "hour": lambda moments: moments.to_physical() % (24 * HOUR) / HOUR,
    "minute": lambda moments: moments.dt.minute(),
}


@dataclass(frozen=True)
class Date(Column):
    kind = "date"
    date_order: DateOrder | None = None  # how the training file wrote 03/04/2024
    parts: tuple[str, ...] = ()  # those that vary in the training rows
    zone: str | None = None  # whose clock gives the parts; without one, times stay as written or become UTC

    def __post_init__(self) -> None:
        if not _PARTS.keys() >= set(self.parts):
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
        distinct = self._by_local_clock(parsed).drop_nulls().unique()
        return replace(self, parts=tuple(n for n, part in _PARTS.items() if n == "elapsed" or varies(part(distinct))))

    def encode(self, parsed: Values) -> list[Array]:
        moments = self._by_local_clock(parsed)
        return [_PARTS[part](moments).to_numpy() for part in self.parts]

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
