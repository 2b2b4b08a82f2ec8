"""Dates and timestamps, as the elapsed time and the parts of the calendar that trees can use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.columns import Column, Detected, RawColumn, varies
from gbmtune.data.parse.coded import Values, uncoded
from gbmtune.data.parse.dates import DATE_LIKE, HOUR, as_moments, dates_from_numbers, parse_dates
from gbmtune.data.read_options import DateOrder, ReadState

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

    def __post_init__(self) -> None:
        if not _PARTS.keys() >= set(self.parts):
            raise ValueError(f"column {self.name!r} has parts that its kind lacks")

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        if raw.looks_like(DATE_LIKE):
            parsed, order = parse_dates(raw.values, raw.reading)
            return raw.if_mostly(cls(raw.values.name, order), parsed)
        is_typed = raw.values.dtype in (pl.Date, pl.Datetime)
        return Detected(cls(raw.values.name), as_moments(raw.values)) if is_typed else None

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        return as_moments(values) if values.dtype in (pl.Date, pl.Datetime) else None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        moments, _ = parse_dates(text, reading, self.date_order)
        if moments.null_count() > text.null_count():
            moments = moments.fill_null(dates_from_numbers(text.cast(pl.Float64, strict=False)))
        return moments

    def fitted(self, parsed: Values) -> Self:
        distinct = uncoded(parsed).drop_nulls().unique()
        return replace(self, parts=tuple(n for n, part in _PARTS.items() if n == "elapsed" or varies(part(distinct))))

    def encode(self, parsed: Values) -> list[Array]:
        return [_PARTS[part](uncoded(parsed)).to_numpy() for part in self.parts]

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} ({part})" for part in self.parts)
