"""Conformal prediction intervals: quantiles of held-out errors, each relative to the error expected for its row."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmtune.arrays import Array, sample_rows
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
_SPREAD_OPTIONS = GBMOptions(rounds=200, tree_depth=4, min_samples=30, learning_rate=0.08, early_stopping_rounds=15)


@dataclass(frozen=True)
class Intervals:
    """Errors are calibrated apart in bands of the prediction, so that the coverage holds in each."""

    spreads: tuple[Forest, ...]  # the log of a row's error, from its features and prediction; none: all are alike
    scores: Array  # [bands, rows], sorted within a band: held-out errors over their spreads
    centres: Array  # [bands]: the median prediction of each

    @classmethod
    def calibrate(cls, spreads: tuple[Forest, ...], predicted: Array, scores: Array) -> "Intervals":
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
        below, above = (np.interp(predicted, centres, scores[:, at]) for at in (outside - 1, -outside))
        return predicted + spread * below, predicted + spread * above

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"spreads": [file.forest_to_dict(forest) for forest in self.spreads]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> "Intervals":
        spreads = tuple(file.forest_from_dict(forest, columns + 1) for forest in stored["spreads"])
        centres = stored.get("centres", np.zeros(1)).astype(np.float64).ravel()
        return cls(spreads, stored["scores"].astype(np.float64).reshape(len(centres), -1), centres)


def simple_intervals(predicted: Array, errors: Array) -> Intervals:
    """Their width follows the prediction alone. They cost next to nothing, so every validated model has them."""
    rows = sample_rows(len(errors), _MOST_SIMPLE_ROWS)
    return Intervals.calibrate((), predicted[rows], errors[rows])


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
