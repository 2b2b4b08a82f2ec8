"""The past of each series, which a forecasting model carries, and the features that it gives a row."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gbmtune.arrays import Array, check_indexes, hash_rows
from gbmtune.data.limits import check_memory
from gbmtune.data.names import listed
from gbmtune.data.series.calendar import Calendar
from gbmtune.data.series.lags import Past, Windows, summaries
from gbmtune.errors import InputError

_BLOCK_ROWS = 2**15
_HOURS_A_WEEK = 168
_MOST_REPEATS = 0.05  # of the rows


class Origins(NamedTuple):
    """For each row: its series' position among the keys, its step, and the last step that it may know."""

    series: Array
    steps: Array
    cutoffs: Array


@dataclass(frozen=True, eq=False)
class History:
    name: str  # stands for all its features, where a column's name is wanted
    time: int  # the schema's feature that holds the time
    key_features: tuple[int, ...]  # those that tell the series apart
    calendar: Calendar
    windows: Windows
    idle_scale: float
    keys: Array  # [series, key features], in the order of their hashes
    firsts: Array  # [series]: each one's first step
    starts: Array  # [series + 1]: where each begins in `values`
    values: Array  # the target at every step from a series' first known one to its last; NaN in a gap

    def holding(self, keys: Array, steps: Array, y: Array) -> History:
        """The history of these rows alone. Rows of one series and step, as when clocks go back, give their mean."""
        _, first_rows, series = np.unique(hash_rows(keys.T, len(y)), return_index=True, return_inverse=True)
        firsts, lasts = np.full(len(first_rows), steps.max()), np.full(len(first_rows), steps.min())
        np.minimum.at(firsts, series, steps)
        np.maximum.at(lasts, series, steps)
        starts = np.append(0, np.cumsum(lasts - firsts + 1))
        check_memory(16.0 * starts[-1] * (len(self.windows.means) + 8), f"A calendar of {starts[-1]:,} steps")
        places = starts[series] + steps - firsts[series]
        with np.errstate(invalid="ignore"):
            values = np.bincount(places, y, starts[-1]) / np.bincount(places, minlength=starts[-1])
        return replace(self, keys=keys[first_rows].astype(np.float64), firsts=firsts, starts=starts, values=values)

    def observations(self) -> tuple[Array, Array, Array]:
        """The series, the step and the value of all that is known."""
        places = np.flatnonzero(~np.isnan(self.values))
        series = self.starts.searchsorted(places, "right") - 1
        return series, self.firsts[series] + places - self.starts[series], self.values[places]

    def until(self, cutoff: int) -> History:
        """What was known at this step, less what no feature looks back to."""
        series, steps, y = self.observations()
        lasts = np.full(len(self.keys), steps.min())
        np.maximum.at(lasts, series[steps <= cutoff], steps[steps <= cutoff])
        kept = (steps <= cutoff) & (steps >= lasts[series] - self.windows.memory)
        return self.holding(self.keys[series[kept]], steps[kept], y[kept])

    def extended(self, keys: Array, steps: Array, y: Array) -> History:
        """With these values, which replace any that were known for the same steps."""
        series, old_steps, old = self.observations()
        kept = ~np.isin(
            old_steps * (len(self.keys) + 1) + series, steps * (len(self.keys) + 1) + self.series_of_keys(keys)
        )
        keys = np.vstack([self.keys[series[kept]], keys])
        both = self.holding(keys, np.append(old_steps[kept], steps), np.append(old[kept], y))
        return both.until(both.cutoff)

    def doubts_about(self, keys: Array, steps: Array, y: Array, names: Sequence[str]) -> list[str]:
        """Warn of a few rows that disagree on the value for their series and step, and refuse many."""
        cells = [*keys.T, steps]
        repeats = _distinct_rows([*cells, y]) - _distinct_rows(cells)
        said = f"A series has one row every {self.calendar.step}, but {repeats:,} rows repeat another's {listed(names)}"
        if repeats > _MOST_REPEATS * len(steps):
            raise InputError(f"{said}. Add up such rows, or tune with --series naming all that tells the series apart.")
        # When clocks go back, an hour comes twice.
        by_clocks = len(steps) / (50 * _HOURS_A_WEEK) + _distinct_rows([*keys.T, 0 * steps])
        is_explained = repeats <= by_clocks * (self.calendar.week // _HOURS_A_WEEK)
        return [] if is_explained else [f"{said}. The history holds their mean."]

    @cached_property
    def lasts(self) -> Array:
        return self.firsts + np.diff(self.starts) - 1

    @cached_property
    def cutoff(self) -> int:
        """The last step that is known of any series."""
        return int(self.lasts.max())

    @cached_property
    def live(self) -> Array:
        """The series that have not ended: they have a value within a horizon, or a season, of the cutoff."""
        return np.flatnonzero(self.cutoff - self.lasts < max(self.windows.horizon, self.windows.season))

    def series_of(self, matrix: Array) -> Array:
        """Each encoded row's position among the keys, or -1 for a new series."""
        return self.series_of_keys(matrix[:, self.key_features])

    def knows(self, matrix: Array) -> Array:
        """Whether each encoded row is no later than its series' last value, so that it cannot test a forecast."""
        series = self.series_of(matrix)
        return (series >= 0) & (self.calendar.steps(matrix[:, self.time]) <= self.lasts[series])

    def series_of_keys(self, keys: Array) -> Array:
        hashes = hash_rows(keys.T, len(keys))
        places = self._hashes.searchsorted(hashes).clip(max=len(self.keys) - 1)
        return np.where(self._hashes[places] == hashes, places, -1)

    def fill(self, matrix: Array, origins: Origins | None = None) -> dict[str, int]:
        """Write the features into the matrix's last columns, and count the rows that deserve a warning, by its text.

        Without `origins`, a row knows all steps before its own.
        """
        remarks = {}
        if origins is None:
            series, steps = self.series_of(matrix), self.calendar.steps(matrix[:, self.time])
            remarks["have no time, and get the forecast for the next step"] = np.isnan(steps)
            between = f"lie between the model's steps, and get the forecast for a whole {self.calendar.step}"
            remarks[between] = self.calendar.is_between_steps(matrix[:, self.time])
            remarks["are of a series with no history, and get the forecast of a typical one"] = is_new = series < 0
            series[is_new] = self._stand_ins(matrix[is_new][:, self.key_features])
            steps = np.nan_to_num(steps, nan=self.cutoff + 1).clip(-(2**40), 2**40).astype(np.int64)
            origins, last = Origins(series, steps, steps - 1), self.calendar.label(self.cutoff)
            remarks[f"are not after the model's cutoff, {last}, so they get no true forecast"] = (
                steps <= self.lasts[series]
            )
            span = self.calendar.span(self.windows.horizon)
            remarks[f"lie beyond the horizon, {span} after their series' last value, so they are less sure"] = (
                steps - self.lasts[series] > self.windows.horizon
            )
        for start in range(0, len(matrix), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            past = self.past(Origins(*(each[block] for each in origins)))
            for at, values in enumerate(past.features(), -len(self.windows.lags)):
                matrix[block, at] = values
        return {text: count for text, rows in remarks.items() if (count := int(rows.sum()))}

    def past(self, origins: Origins) -> Past:
        """A row's origin is the last step up to its cutoff that has a value, or else its series' first."""
        series, steps, cutoffs = origins
        firsts, starts = self.firsts[series], self.starts[series]
        places = starts + np.clip(cutoffs, firsts, self.lasts[series]) - firsts
        ages = self._summaries["origin"][places].astype(np.intp)
        ahead = np.maximum(steps - firsts - ages, 1)
        return Past(self.windows, self._summaries, starts + ages, ages, ahead, self.idle_scale)

    @cached_property
    def _hashes(self) -> Array:
        return hash_rows(self.keys.T, len(self.keys))

    @cached_property
    def _summaries(self) -> dict[str, Array]:
        series = np.repeat(np.arange(len(self.keys)), np.diff(self.starts))
        return summaries(pl.DataFrame({"series": series, "y": pl.Series(self.values, nan_to_null=True)}), self.windows)

    def _stand_ins(self, keys: Array) -> Array:
        """For each new series, the one of median level among the live ones that share most of its keys' values."""
        _, first_rows, codes = np.unique(hash_rows(keys.T, len(keys)), return_index=True, return_inverse=True)
        levels = self._summaries[f"mean {self.windows.level}"][self.starts[self.live + 1] - 1]
        by_level, found = self.live[np.argsort(levels, kind="stable")], np.empty(len(first_rows), np.intp)
        for at, key in enumerate(keys[first_rows]):
            shared = (self.keys[by_level] == key).sum(axis=1)
            closest = by_level[shared == shared.max()]
            found[at] = closest[len(closest) // 2]
        return found[codes]

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # no cache travels to a worker

    def to_dict(self) -> dict[str, Any]:
        with np.errstate(over="ignore"):
            is_exact = np.array_equal(small := self.values.astype(np.float32), self.values, equal_nan=True)
        parts = {"calendar": asdict(self.calendar), "windows": asdict(self.windows)}
        return self.__getstate__() | parts | {"values": small if is_exact else self.values}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], features: int) -> History:
        """`features` is the number of the schema's other features."""
        windows = Windows(int(stored["windows"]["horizon"]), tuple(map(int, stored["windows"]["seasons"])))
        parts: dict[str, Any] = {"calendar": Calendar(**stored["calendar"]), "windows": windows}
        parts |= {"key_features": tuple(stored["key_features"]), "values": stored["values"].astype(np.float64)}
        parts |= {name: stored[name].astype(np.int64, casting="safe").ravel() for name in ("firsts", "starts")}
        history = cls(**stored | parts)
        check_indexes((history.time, *history.key_features), features)
        if (
            not isinstance(history.name, str)
            or history.keys.shape != (len(history.lasts), len(history.key_features))
            or len(history.starts) != len(history.firsts) + 1
            or (history.starts[0], history.starts[-1]) != (0, *history.values.shape)
            or np.isnan(history.values[[history.starts[:-1], history.starts[1:] - 1]]).any()
            or min(windows.horizon, *windows.seasons, history.calendar.size, np.diff(history.starts).min()) <= 0
        ):
            raise ValueError("the history does not fit the columns")
        history.fill(np.zeros((1, features + len(windows.lags))))  # a malformed calendar fails now, not in a prediction
        return history


def _distinct_rows(columns: list[Array]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hash_rows(columns, len(columns[0]))))))
