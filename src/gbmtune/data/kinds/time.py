"""Times of day, as hours since midnight."""

import math
import re
from collections.abc import Sequence
from datetime import time
from typing import Any

import polars as pl

from gbmtune.data.columns import Column, Detected, RawColumn
from gbmtune.data.parse.dates import HOUR, TIME_LIKE, parse_times
from gbmtune.data.parse.units import parse_durations
from gbmtune.data.read_options import ReadState

_DURATION = r"^\s*(?:2[5-9]|[3-9][0-9]|[0-9]{3,}):"  # more hours than a day has
_PLAIN = re.compile("([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}")


class Time(Column):
    kind = "time"

    @classmethod
    def detect(cls, raw: RawColumn) -> Detected | None:
        column = cls(raw.values.name)
        if isinstance(raw.values.dtype, pl.Time):
            return Detected(column, column.parse(raw.values, raw.reading))
        if not raw.looks_like(TIME_LIKE) or (not raw.asked and raw.with_digits.str.contains(_DURATION).sum() > 1):
            return None
        return raw.if_mostly(column, parse_times(raw.values))

    def parse_typed(self, values: pl.Series) -> pl.Series | None:
        if values.dtype in (pl.Time, pl.Datetime):
            return values.dt.time().to_physical() // 1000 / HOUR
        return values if values.dtype.is_float() or values.dtype.is_integer() else None

    def parse_text(self, text: pl.Series, reading: ReadState) -> pl.Series:
        hours = parse_times(text)
        return hours.fill_null(parse_durations(text, "h")) if hours.null_count() > text.null_count() else hours

    def encode_value(self, value: Any) -> Sequence[float] | None:
        if type(value) is str and _PLAIN.fullmatch(value):
            value = time.fromisoformat(value)
        if type(value) is time and not value.tzinfo:
            return [((value.hour * 3600 + value.minute * 60 + value.second) * 10**6 + value.microsecond) * (1 / HOUR)]
        return [math.nan] if value is None else None
