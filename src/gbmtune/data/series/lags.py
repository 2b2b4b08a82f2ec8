"""What a series' past says of a later step. Every value comes from steps at or before the row's origin.

The origin is the last step that is known when the forecast is made. Most features are themselves simple forecasts,
given as their distance from the series' level in units of its scale. Series of any size can then share one model, and
trees need not extrapolate.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from gbmtune.arrays import Array

# The first features of every forecast. The others are in a family, which an option shows to the trees or not.
AHEAD, LEVEL, SCALE, KNOWN, TREND, LAST = range(6)
Family = Literal["", "lag_features", "rolling_features", "seasonal_features"]

_LAGS = 6
_LEAST_SCALE = 1e-3  # of the series' size: the first move of a constant series must not count as endless
_MOST_SEASONS, _LONG_SEASON = 8, 200  # of a season of more steps than this, fewer are looked back on


class Lag(NamedTuple):
    name: str
    family: Family
    is_forecast: bool  # it estimates the target itself, so it can be part of the trees' starting score
    compute: Callable[[Past], Array]


@dataclass(frozen=True)
class Windows:
    """How far the features look back. All lengths are in steps."""

    horizon: int
    seasons: tuple[int, ...]  # the main one first

    @property
    def season(self) -> int:
        return self.seasons[0] if self.seasons else 1

    @cached_property
    def means(self) -> list[int]:
        """The rolling means' lengths. The longer ones hold whole seasons."""
        whole = self.level
        longer = [whole, 2 * whole, 4 * whole] + [13 * whole] * (whole < 12)
        return sorted({1, 2, 3, *([6] if whole > 8 else []), *self.seasons, *longer})

    @property
    def level(self) -> int:
        return self.season * math.ceil(4 / self.season)

    @property
    def scale(self) -> int:
        return self.level * (8 if self.level < 12 else 3)

    @cached_property
    def slopes(self) -> list[int]:
        return [length for length in self.means if length >= self.level and not length % self.season]

    def repeats(self, season: int) -> int:
        return _MOST_SEASONS if season <= _LONG_SEASON else 4 if season == self.season else 2

    @property
    def memory(self) -> int:
        """No feature looks further back from its origin."""
        analogues = [self.horizon + (self.repeats(season) + 1) * season + self.scale for season in self.seasons]
        return max([2 * self.means[-1] + _LAGS, self.scale + self.season, *analogues]) + 1

    @cached_property
    def lags(self) -> list[Lag]:
        return list(_lags(self))

    def last_season(self, season: int) -> int:
        """The position among `lags` of the target one such season back."""
        return [lag.name for lag in self.lags].index(_same_phase_name(season, 1))


def summaries(grid: pl.DataFrame, windows: Windows) -> dict[str, Array]:
    """For each step, summaries of the target up to it. `grid` has each `series` in order, with a null `y` in gaps."""
    y, long = pl.col("y"), windows.scale

    def rolling(values: pl.Expr, length: int) -> pl.Expr:
        return values.rolling_mean(length, min_samples=1)

    def shrunk(changes: pl.Expr, prior: pl.Expr) -> pl.Expr:
        """The mean size of the changes, which is mostly the prior's while there are few."""
        count = changes.is_not_null().cast(pl.Int32).rolling_sum(long, min_samples=1)
        return (changes.abs().fill_null(0).rolling_sum(long, min_samples=1) + prior) / (count + 1)

    steps = y.is_not_null().cast(pl.Int32)
    columns = {f"mean {length}": rolling(y, length) for length in windows.means} | {
        "scale": shrunk(y.diff(windows.season), shrunk(y.diff(), rolling(y.abs(), long) / 10)),
        "size": rolling(y.abs(), max(windows.level, long // 3)),
        "spread": y.rolling_std(windows.level, min_samples=2),
        "zeros": rolling((y == 0).cast(pl.Float64), long),
        "known": steps.rolling_sum(long, min_samples=1).cast(pl.Float64),
        "origin": pl.when(y.is_not_null()).then(pl.int_range(pl.len())).forward_fill().cast(pl.Float64),
    }
    table = grid.lazy().select("y", **{name: each.over("series") for name, each in columns.items()}).collect()
    return {column.name: column.to_numpy() for column in table}


@dataclass(frozen=True)
class Past:
    """Rows to forecast, each with a view of its series back from its origin."""

    windows: Windows
    summaries: dict[str, Array]
    origin: Array  # each row's place in the summaries
    age: Array  # the steps from its series' first place to there
    ahead: Array  # the steps from there to the row
    idle_scale: float  # of a series that has been 0 for all of the scale's window

    def at(self, name: str, back: Array | int = 0) -> Array:
        """A summary as it stood so many steps before the origin."""
        return np.where(back <= self.age, self.summaries[name][self.origin - np.minimum(back, self.age)], np.nan)

    @cached_property
    def level(self) -> Array:
        return self.at(f"mean {self.windows.level}")

    @cached_property
    def scale(self) -> Array:
        """The mean size of the recent changes from one season to the next. It is the denominator of MASE."""
        scale = np.maximum(self.at("scale"), _LEAST_SCALE * self.at("size"))
        return np.where((self.at("zeros") < 1) & (scale > 0), scale, self.idle_scale)

    @cached_property
    def reach(self) -> Array:
        """The steps ahead over which a trend is continued. Beyond the horizon it fades."""
        horizon = self.windows.horizon
        return np.minimum(self.ahead, horizon) - 3 * horizon * np.expm1(-(self.ahead - horizon).clip(0) / (3 * horizon))

    def slope(self, length: int) -> Array:
        """The change for each step, from the last mean of this length but one to the last. NaN for a short series."""
        change = self.at(f"mean {length}") - self.at(f"mean {length}", length)
        return np.where(self.age >= 2 * length - 1, change / length, np.nan)

    @cached_property
    def trend(self) -> Array:
        """The mean of the slopes that the series is long enough for, where longer ones count more."""
        lengths = np.array(self.windows.slopes)[:, None]
        slopes = np.array([self.slope(length) for length in self.windows.slopes])
        return np.nansum(slopes * lengths, axis=0) / (~np.isnan(slopes) * lengths).sum(axis=0).clip(1)

    def same_phase(self, season: int, repeats: int, drift: bool = False) -> Array:
        """The mean at the row's place in the last few seasons, with the trend since then if `drift`."""
        backs = (-self.ahead % season) + season * np.arange(repeats)[:, None]
        return _mean(self.at("y", backs) + (self.trend * (backs + self.reach) if drift else 0))

    def analogue(self, season: int, length: int, middle: Callable[[Array], Array]) -> Array:
        """The recent mean, plus the change from that mean over the same stretch of earlier seasons."""
        most = season * math.ceil(self.windows.horizon / season)
        ahead = np.where(self.ahead > most, most - -self.ahead % season, self.ahead)
        backs = season * (np.ceil(ahead / season).astype(np.intp) + np.arange(self.windows.repeats(season))[:, None])
        with np.errstate(all="ignore"):  # changes grow with the series, but a series near 0 shows no growth
            growth = np.nan_to_num(self.at("size") / self.at("size", backs), nan=1).clip(0.5, 2)
        changes = (self.at("y", backs - ahead) - self.at(f"mean {length}", backs)) * growth
        return self.at(f"mean {length}") + middle(changes) + self.trend * (self.reach - ahead).clip(0)

    def features(self) -> Iterator[Array]:
        for lag in self.windows.lags:
            yield (lag.compute(self) - self.level) / self.scale if lag.is_forecast else lag.compute(self)


def _mean(values: Array) -> Array:
    """Over the first axis, of the values that are there."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.count_nonzero(~np.isnan(values), axis=0)


def _median(values: Array) -> Array:
    ordered, count = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    return np.take_along_axis(ordered, np.array([(count - 1) // 2, count // 2]), axis=0).mean(axis=0)


def _same_phase_name(season: int, repeats: int) -> str:
    return f"value a season of {season} steps ago" if repeats == 1 else f"mean over {repeats} seasons of {season} steps"


def _lags(windows: Windows) -> Iterator[Lag]:
    """Model files rely on this order."""

    def forecast(name: str, family: Family, method: Callable[..., Array], *arguments: object) -> Lag:
        return Lag(name, family, True, lambda past: method(past, *arguments))

    yield Lag("steps ahead", "", False, lambda past: past.ahead)
    yield Lag("level", "", False, lambda past: past.level)
    yield Lag("scale", "", False, lambda past: past.scale)
    yield Lag("known steps", "", False, lambda past: past.at("known"))
    yield forecast("trend and season", "", Past.same_phase, windows.season, 4, True)
    yield forecast("last value", "", Past.at, "y")
    for back in range(1, _LAGS):
        yield forecast(f"lag {back + 1}", "lag_features", Past.at, "y", back)

    rolling: Family = "rolling_features"
    for length in (length for length in windows.means if length not in (1, windows.level)):
        yield forecast(f"mean of {length} steps", rolling, Past.at, f"mean {length}")
    for length in windows.slopes:
        yield forecast(f"trend over {length} steps", rolling, lambda p, n: p.level + p.slope(n) * p.reach, length)
    yield Lag("level in scales", rolling, False, lambda past: past.level / past.scale)
    yield Lag("recent spread", rolling, False, lambda past: past.at("spread") / past.scale)
    yield Lag("share of zeros", rolling, False, lambda past: past.at("zeros"))

    seasonal: Family = "seasonal_features"
    for season in windows.seasons:
        for repeats in sorted({1, 2, windows.repeats(season)}):
            yield forecast(_same_phase_name(season, repeats), seasonal, Past.same_phase, season, repeats)
        for length in sorted({1, 3, min(windows.seasons), windows.level}):
            name = f"mean of {length} steps, moved as in earlier seasons of {season} steps"
            yield forecast(name, seasonal, Past.analogue, season, length, _mean)
        yield forecast(f"usual move in seasons of {season} steps", seasonal, Past.analogue, season, 3, _median)
