"""Regular calendars. Times are as the schema encodes them: a date's days since 1970, or a plain number."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gbmtune.arrays import Array
from gbmtune.formatting import number

Unit = Literal["second", "month", "year and month", "number"]  # the third is a number such as 202401

_DAY, _WEEK = 86_400, 7 * 86_400
_WORDS = {
    "second": {_WEEK: "week", _DAY: "day", 3600: "hour", 60: "minute", 1: "second"},
    "month": {12: "year", 3: "quarter", 1: "month"},
    "year and month": {12: "year", 3: "quarter", 1: "month"},
}
# The default horizon, by the shortest step that gets it.
_HORIZON_SECONDS = {10 * _DAY: 26 * _WEEK, _DAY: 13 * _WEEK, 900: _WEEK, 60: _DAY, 0: 3600}
_ON_GRID, _NEIGHBOURS = 0.95, 0.6  # the shares of times that lie on a regular calendar, and that follow each other


@dataclass(frozen=True)
class Calendar:
    """It numbers the steps of time, from 0 at `start`."""

    unit: Unit
    size: float  # of a step, in that unit
    start: float  # likewise
    day: float = 0.0  # on a calendar of months: the days from the 1st to a row's date, or -1 for the month's end

    @classmethod
    def of(cls, times: Array, is_date: bool) -> "Calendar":
        """The calendar whose step is the usual gap between these distinct, rising times."""
        unit: Unit = "number"
        if is_date:
            gaps = np.diff(times)
            unit = "month" if np.median(gaps) >= 28 and gaps.min() >= 25 and (gaps % 7).any() else "second"
        elif ((times // 100 >= 1900) & (times // 100 <= 2100) & np.isin(times % 100, range(1, 13))).all():
            unit = "year and month"
        ticks = np.unique(_ticks(times, unit))
        sizes, counts = np.unique(gaps := np.diff(ticks).round(6), return_counts=True)
        size = float(sizes[counts.argmax()] if counts.max(initial=0) > 1 else np.median(gaps) if len(gaps) else 1)
        if unit == "second" and size < _WEEK and not (gaps % _DAY).any() and (gaps % size).any():
            size = _DAY  # some days of the week only
        day = 0.0
        if unit == "month":
            is_last_day = _ticks(times + 1, unit) > _ticks(times, unit)
            day = -1.0 if is_last_day.all() else float(np.median(times - _first_days(_ticks(times, unit))) // 1)
        return cls(unit, size, float(ticks[0]), day)

    def is_regular(self, times: Array) -> bool:
        """Whether these distinct, rising times keep to the calendar. Nights, weekends and holidays may be left out."""
        places = (_ticks(times, self.unit) - self.start) / self.size
        on_grid, gaps = np.abs(places - np.rint(places)) < 0.02, np.diff(np.rint(places))
        return bool(on_grid.mean() >= _ON_GRID and np.mean((gaps >= 1) & (gaps <= 2)) >= _NEIGHBOURS)

    def steps(self, times: Array) -> Array:
        """The nearest step to each time, as a float: a missing time stays missing."""
        return np.rint((_ticks(times, self.unit) - self.start) / self.size)

    def times(self, steps: Array) -> Array:
        ticks = self.start + self.size * np.asarray(steps)
        if self.unit == "month":
            last_days = _first_days(ticks + 1) - 1
            return last_days if self.day < 0 else np.minimum(_first_days(ticks) + self.day, last_days)
        if self.unit == "year and month":
            return ticks // 12 * 100 + ticks % 12 + 1
        return ticks / _DAY if self.unit == "second" else ticks

    @property
    def seasons(self) -> list[int]:
        """The lengths in steps of the cycles that may repeat, the shortest first. A year of days is 52 whole weeks."""
        if self.unit == "number":
            return []
        cycles = [12] if self.unit != "second" else [_DAY, _WEEK] if self.size < _DAY else [_WEEK, 52 * _WEEK]
        cycles = [3600, _DAY] if self.unit == "second" and self.size < 60 else cycles
        return [round(cycle / self.size) for cycle in cycles if cycle > self.size and not cycle % self.size]

    @property
    def week(self) -> int:
        """The steps in a week, or 0 if they do not divide one."""
        return round(_WEEK / self.size) if self.unit == "second" and not _WEEK % self.size else 0

    @property
    def usual_horizon(self) -> int:
        if self.unit != "second":
            return 12 if self.unit == "number" else max(4, round(12 / self.size))
        return max(4, round(next(span for least, span in _HORIZON_SECONDS.items() if self.size >= least) / self.size))

    def span(self, steps: int = 1) -> str:
        """So many steps in words, such as `3 months`."""
        if self.unit == "number":
            return f"{steps:,} step{'s' * (steps != 1)}"
        length = steps * self.size
        size, word = next(((s, w) for s, w in _WORDS[self.unit].items() if not length % s), (1, "second"))
        return f"{length / size:,g} {word}{'s' * (length != size)}"

    def label(self, step: float) -> str:
        """A step's time, as users write it."""
        time = float(self.times(np.array(step)))
        if self.unit in ("number", "year and month"):
            return number(time, 12)
        precision: Literal["D", "m", "s"] = "D" if self.unit == "month" or not self.size % _DAY else "m"
        precision = "s" if self.unit == "second" and self.size % 60 else precision
        return str(np.datetime_as_string(np.datetime64(round(time * _DAY), "s"), precision)).replace("T", " ")


def _ticks(times: Array, unit: Unit) -> Array:
    if unit == "month":
        days = np.floor(np.nan_to_num(times)).astype("datetime64[D]")
        return np.where(np.isnan(times), np.nan, days.astype("datetime64[M]").astype(np.int64))
    if unit == "year and month":
        return times // 100 * 12 + times % 100 - 1
    return np.round(times * _DAY, 3) if unit == "second" else times


def _first_days(months: Array) -> Array:
    return np.asarray(months).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)
