"""Regular calendars. Times are as the schema encodes them: a date's days since 1970, or a plain number."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gbmtune.arrays import Array
from gbmtune.formatting import number

Unit = Literal["second", "month", "yyyymm", "yyyyww", "yyyyq", "number"]

_DAY, _WEEK = 86_400, 7 * 86_400
_WORDS = {
    "second": {_WEEK: "week", _DAY: "day", 3600: "hour", 60: "minute", 1: "second"},
    "month": {12: "year", 3: "quarter", 1: "month"},
    "yyyymm": {12: "year", 3: "quarter", 1: "month"},
    "yyyyww": {1: "week"},
    "yyyyq": {4: "year", 1: "quarter"},
}
# Numbers such as 202401: what the year is multiplied by, the highest period, and the periods in a year.
_CODES: dict[Unit, tuple[int, int, int]] = {"yyyymm": (100, 12, 12), "yyyyww": (100, 53, 52), "yyyyq": (10, 4, 4)}
# The default horizon, by the shortest step that gets it.
_HORIZON_SECONDS = {_WEEK: 26 * _WEEK, _DAY: 13 * _WEEK, 900: _WEEK, 60: _DAY, 0: 3600}
_TOLERANCE = 0.05  # of a step; it covers the hour by which local midnight moves in UTC
_ON_GRID, _NEIGHBOURS = 0.95, 0.6  # the shares of times that lie on a regular calendar, and that follow each other


@dataclass(frozen=True)
class Calendar:
    """It numbers the steps of time, from 0 at `start`."""

    unit: Unit
    size: float  # of a step, in that unit
    start: float  # likewise
    day: float = 0.0  # on a calendar of months: the days from the 1st to a row's date, or -1 for the month's end

    @classmethod
    def of(cls, times: Array, is_date: bool) -> Calendar:
        """The calendar whose step is the usual gap between these distinct, rising times."""
        unit: Unit = "number"
        if is_date:
            gaps = np.diff(times)
            unit = "month" if np.median(gaps) >= 28 and gaps.min() >= 25 and (gaps % 7).any() else "second"
        else:
            unit = next((name for name, (base, most, _) in _CODES.items() if are_coded(times, base, most)), unit)
        ticks = np.unique(_ticks(times, unit))
        size = _usual_gap(gaps := np.diff(ticks).round(6), unit)
        if unit == "second" and size < _WEEK and not (gaps % _DAY).any() and (gaps % size).any():
            size = _DAY  # some days of the week only
        day = 0.0
        if unit == "month":
            days = (times - _first_days(_ticks(times, unit))) // 1
            day = -1.0 if days.min() >= 24 and np.ptp(days) else float(np.median(days) // 1)
        return cls(unit, size, float(ticks[0]), day)

    def is_regular(self, times: Array) -> bool:
        """Whether these distinct, rising times keep to the calendar. Nights, weekends and holidays may be left out."""
        places = (_ticks(times, self.unit) - self.start) / self.size
        on_grid, gaps = np.abs(places - np.rint(places)) < _TOLERANCE, np.diff(np.rint(places))
        return bool(on_grid.mean() >= _ON_GRID and np.mean((gaps >= 1) & (gaps <= 2)) >= _NEIGHBOURS)

    def steps(self, times: Array) -> Array:
        """The nearest step to each time, as a float: a missing time stays missing."""
        return np.rint((_ticks(times, self.unit) - self.start) / self.size)

    def times(self, steps: Array) -> Array:
        ticks = self.start + self.size * np.asarray(steps)
        if self.unit == "month":
            last_days = _first_days(ticks + 1) - 1
            return last_days if self.day < 0 else np.minimum(_first_days(ticks) + self.day, last_days)
        if self.unit == "yyyyww":  # a week's Thursday gives its year
            years = (7 * ticks).astype(np.int64).astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)
            return (years + 1970) * 100 + (7 * ticks - _first_days(12 * years)) // 7 + 1
        if self.unit in _CODES:
            base, _, periods = _CODES[self.unit]
            return ticks // periods * base + ticks % periods + 1
        return ticks / _DAY if self.unit == "second" else ticks

    @property
    def seasons(self) -> list[int]:
        """The lengths in steps of the cycles that may repeat, the shortest first. A year of days is 52 whole weeks."""
        if self.unit == "number":
            return []
        cycles = [self._year]
        if self.unit == "second":
            cycles = [3600, _DAY] if self.size < 60 else [_DAY, _WEEK] if self.size < _DAY else [_WEEK, 52 * _WEEK]
        return [round(cycle / self.size) for cycle in cycles if cycle > self.size and not cycle % self.size]

    @property
    def _year(self) -> int:
        """In months, or in the periods of a coded number."""
        return _CODES[self.unit][2] if self.unit in _CODES else 12

    @property
    def week(self) -> int:
        """The steps in a week, or 0 if they do not divide one."""
        return round(_WEEK / self.size) if self.unit == "second" and not _WEEK % self.size else 0

    @property
    def usual_horizon(self) -> int:
        if self.unit != "second":
            return 12 if self.unit == "number" else max(4, round(min(self._year, 26) / self.size))
        return max(4, round(next(span for least, span in _HORIZON_SECONDS.items() if self.size >= least) / self.size))

    def span(self, steps: int = 1) -> str:
        """So many steps in words, such as `3 months`."""
        if self.unit == "number":
            return f"{steps:,} step{'s' * (steps != 1)}"
        length = steps * self.size
        size, word = next(((s, w) for s, w in _WORDS[self.unit].items() if not length % s), (1, "second"))
        return f"{length / size:,g} {word}{'s' * (length != size)}"

    def is_between_steps(self, times: Array) -> Array:
        """Whether each time lies well away from its step's, as a day in mid-month does on a calendar of firsts."""
        steps = np.nan_to_num(self.steps(times)).clip(-1e7, 1e7)
        nearest = self.times(steps)
        return np.abs(times - nearest) > np.abs(self.times(steps + 1) - nearest) / 4

    @property
    def step(self) -> str:
        """One step in words, to follow `every`."""
        return self.span().removeprefix("1 ")

    def label(self, step: float) -> str:
        """A step's time, as users write it."""
        time = float(self.times(np.array(step)))
        if self.unit not in ("second", "month"):
            return number(time, 12)
        precision: Literal["D", "m", "s"] = "D" if self.unit == "month" or not self.size % _DAY else "m"
        precision = "s" if self.unit == "second" and self.size % 60 else precision
        return str(np.datetime_as_string(np.datetime64(round(time * _DAY), "s"), precision)).replace("T", " ")


def are_coded(times: Array, base: int, most: int) -> bool:
    """Whether each number is a year times `base`, plus a period from 1 to `most`."""
    return bool(((times // base >= 1900) & (times // base <= 2100) & np.isin(times % base, range(1, most + 1))).all())


def _usual_gap(gaps: Array, unit: Unit) -> float:
    if not len(gaps):
        return 1.0
    sizes, counts = np.unique(gaps, return_counts=True)
    if not (gaps % 1).any() and counts.max() > len(gaps) / 4:
        return float(sizes[counts.argmax()])
    # Times that were rounded, or that a sensor took a little late.
    median = np.quantile(gaps, 0.5, method="lower")
    size = float(gaps[np.abs(gaps - median) <= median / 5].mean())
    wholes = (round(size / whole) * whole for whole in (_WORDS["second"] if unit == "second" else [1]))
    return float(next((each for each in wholes if abs(each - size) < size / 100), size))


def _ticks(times: Array, unit: Unit) -> Array:
    if unit == "month":
        days = np.floor(np.nan_to_num(times)).astype("datetime64[D]")
        return np.where(np.isnan(times), np.nan, days.astype("datetime64[M]").astype(np.int64))
    if unit == "yyyyww":  # ISO weeks, counted from that of Thursday, 1 January 1970. Week 1 holds 4 January.
        return (_first_days(12 * (np.nan_to_num(times) // 100 - 1970)) + 6) // 7 + times % 100 - 1
    if unit in _CODES:
        base, _, periods = _CODES[unit]
        return times // base * periods + times % base - 1
    return np.round(times * _DAY, 3) if unit == "second" else times


def _first_days(months: Array) -> Array:
    return np.asarray(months).astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)
