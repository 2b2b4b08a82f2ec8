"""Conformal prediction intervals: quantiles of held-out errors, each relative to the error expected for its row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.series.lags import AHEAD, LEVEL, SCALE
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.forest import Forest
from gbmtune.engine.losses import Loss
from gbmtune.errors import InputError
from gbmtune.model import file
from gbmtune.options import GBMOptions

_MOST_ROWS = 30_000
_MOST_SIMPLE_ROWS = 5_000
_BAND_ROWS, _MOST_BANDS = 200, 10
_FEWEST_ADAPTIVE_ROWS = 100
_LEAST_AHEAD_POWER = 0.05
_SCORING_STEPS, _MOST_SURPRISE = 12, 5.0
_SPREAD_OPTIONS = GBMOptions(rounds=200, tree_depth=4, min_samples=30, learning_rate=0.08, early_stopping_rounds=15)


class Growth(NamedTuple):
    """How a forecast's error grows: with its series' scale, the steps ahead, and its height over the series' level."""

    first: int  # the first of the history's features in the schema
    horizon: int
    ahead_power: float = 0.0
    height_power: float = 0.0

    def logs(self, column: Callable[[int], Array], predicted: Array) -> tuple[Array, Array]:
        ahead, level, scale = (column(self.first + at) for at in (AHEAD, LEVEL, SCALE))
        return np.log(ahead), np.log((np.abs(predicted) + scale / 4) / (np.abs(level) + scale / 4))

    def spread(self, column: Callable[[int], Array], predicted: Array) -> Array:
        """Beyond the horizon nothing was measured, so there the error grows at least as a random walk's does."""
        ahead, height = self.logs(column, predicted)
        beyond = max(0.0, 0.5 - self.ahead_power) * (ahead - math.log(self.horizon)).clip(0)
        return column(self.first + SCALE) * np.exp(self.ahead_power * ahead + self.height_power * height + beyond)


@dataclass(frozen=True)
class Intervals:
    """Errors are calibrated apart in bands of the prediction, so that the coverage holds in each."""

    spreads: tuple[Forest, ...]  # the log of a row's error, from its features and prediction; none: all are alike
    scores: Array  # [bands, rows], sorted within a band: held-out errors over their spreads
    centres: Array  # [bands]: the median prediction of each
    growth: Growth | None = None  # in a forecast, it gives the spread

    @classmethod
    def calibrate(cls, spreads: tuple[Forest, ...], predicted: Array, scores: Array) -> Intervals:
        bands = int(np.clip(len(scores) // _BAND_ROWS, 1, _MOST_BANDS))
        rows = np.argsort(predicted[: len(scores) // bands * bands], kind="stable").reshape(bands, -1)
        return cls(spreads, np.sort(scores[rows]), predicted[rows[:, rows.shape[1] // 2]])

    def bounds(self, matrix: Array, predicted: Array, coverage: float, threads: int) -> tuple[Array, Array]:
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage}, but it must lie between 0 and 1, such as 0.9.")
        if self.scores.size < (needed := math.ceil(2 / (1 - coverage) - 1e-9) - 1):
            raise InputError(
                f"A coverage of {coverage} needs {needed} held-out rows, "
                f"and this model was calibrated on {self.scores.size}. Ask for less."
            )
        scores, centres = self.scores, self.centres
        if scores.shape[1] < needed:  # only all bands together reach so far into the tails
            scores, centres = np.sort(scores, axis=None)[None], centres[:1]
        outside = max(1, math.floor((scores.shape[1] + 1) * (1 - coverage) / 2 + 1e-9))  # on each side
        inputs = np.column_stack([matrix, predicted]) if self.spreads else matrix
        spread = np.exp(sum(forest.raw(inputs, threads)[0] / len(self.spreads) for forest in self.spreads))
        spread = self.growth.spread(matrix.T.__getitem__, predicted) if self.growth else spread
        below, above = (np.interp(predicted, centres, scores[:, at]) for at in (outside - 1, -outside))
        return predicted + spread * below, predicted + spread * above

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"spreads": [file.forest_to_dict(forest) for forest in self.spreads]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> Intervals:
        spreads = tuple(file.forest_from_dict(forest, columns + 1) for forest in stored["spreads"])
        centres = stored.get("centres", np.zeros(1)).astype(np.float64).ravel()
        growth = stored.get("growth") and Growth(*stored["growth"])
        if growth and growth.first not in range(columns - SCALE):
            raise ValueError("the intervals refer to a column that does not exist")
        return cls(spreads, stored["scores"].astype(np.float64).reshape(len(centres), -1), centres, growth)


def simple_intervals(predicted: Array, errors: Array) -> Intervals:
    """Their width follows the prediction alone. They cost next to nothing, so every validated model has them."""
    rows = sample_rows(len(errors), _MOST_SIMPLE_ROWS)
    return Intervals.calibrate((), predicted[rows], errors[rows])


def forecast_intervals(held_out: Dataset, predicted: Array) -> Intervals:
    """The errors of one cutoff share its surprises, so they are few. They set two powers, and count for both sides."""
    history = held_out.schema.history
    assert history is not None
    stretches = max(1.0, held_out.table_rows / history.windows.horizon)
    rows = sample_rows(len(held_out), _MOST_SIMPLE_ROWS)
    held_out, predicted = held_out.take(rows), predicted[rows]
    growth = Growth(held_out.schema.features_of[history.name][0], history.windows.horizon)
    errors = np.abs(held_out.y - predicted)
    scaled = errors / growth.spread(held_out.column, predicted)
    logs = np.column_stack([np.ones(len(rows)), *growth.logs(held_out.column, predicted)])
    powers, solver = np.array([np.log(scaled.mean() or 1), 0, 0]), np.linalg.pinv(logs)
    for _ in range(_SCORING_STEPS):  # a gamma regression by Fisher scoring, in which no outlier counts in full
        powers += solver @ (np.minimum(scaled / np.exp(logs @ powers), _MOST_SURPRISE) - 1)
    growth = Growth(growth.first, growth.horizon, *powers[1:].clip([_LEAST_AHEAD_POWER, 0], 1).round(3).tolist())
    # Errors that grow with the steps are errors that persist, and a few such stretches understate the next one's.
    scores = errors / growth.spread(held_out.column, predicted) * np.sqrt(1 + 8 * growth.ahead_power / stretches)
    return Intervals((), np.sort(np.append(scores, -scores))[None], np.zeros(1), growth)


def adaptive_intervals(matrix: Array, predicted: Array, y: Array, threads: int) -> Intervals:
    """Wider where errors are larger. Each half of the held-out rows is scored by a spread learned from the other."""
    rows = sample_rows(len(y), _MOST_ROWS)
    errors = y[rows] - predicted[rows]
    if np.count_nonzero(errors) < _FEWEST_ADAPTIVE_ROWS:
        return simple_intervals(predicted, y - predicted)
    inputs = np.column_stack([matrix[rows], predicted[rows]])
    # The offset keeps errors that are tiny by chance from dominating the logarithm.
    sizes = np.log(np.abs(errors) + np.median(np.abs(errors[errors != 0])) / 3)
    halves, spreads, scores = (slice(0, None, 2), slice(1, None, 2)), [], np.empty(len(rows))
    for half, other in (halves, halves[::-1]):
        data, labels = bin_data(inputs[half], inputs[other], threads), (Labels(sizes[half]), Labels(sizes[other]))
        boosted = fit_forest(data, *labels, Loss(), _SPREAD_OPTIONS, np.zeros(inputs.shape[1]), threads)
        spreads.append(boosted.forest)
        scores[other] = errors[other] / np.exp(boosted.valid_raw[0])
    return Intervals.calibrate(tuple(spreads), predicted[rows], scores)
