"""Conformal prediction intervals: quantiles of held-out errors, each relative to the error expected for its row."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.forest import Forest
from gbmtune.engine.losses import Loss
from gbmtune.errors import InputError
from gbmtune.model import file
from gbmtune.options import GBMOptions

_MOST_ROWS = 30_000
_MOST_PLAIN_ROWS = 5_000
_FEWEST_ADAPTIVE_ROWS = 100
_SPREAD_OPTIONS = GBMOptions(rounds=200, tree_depth=4, min_samples=30, learning_rate=0.08, early_stopping_rounds=15)


@dataclass(frozen=True)
class Intervals:
    spreads: tuple[Forest, ...]  # the log of a row's error, from its features and prediction; none: a fixed width
    scores: Array  # sorted: held-out errors over their spreads

    def bounds(self, matrix: Array, predicted: Array, coverage: float, threads: int) -> tuple[Array, Array]:
        if not 0 < coverage < 1:
            raise InputError(f"coverage is {coverage}, but it must lie between 0 and 1, such as 0.9.")
        outside = math.floor((len(self.scores) + 1) * (1 - coverage) / 2 + 1e-9)  # on each side
        if outside < 1:
            raise InputError(
                f"A coverage of {coverage} needs {math.ceil(2 / (1 - coverage)) - 1} held-out rows, "
                f"and this model was calibrated on {len(self.scores)}. Ask for less."
            )
        inputs = np.column_stack([matrix, predicted]) if self.spreads else matrix
        spread = np.exp(sum(forest.raw(inputs, threads)[0] / len(self.spreads) for forest in self.spreads))
        return predicted + spread * self.scores[outside - 1], predicted + spread * self.scores[-outside]

    def to_dict(self) -> dict[str, Any]:
        return {"spreads": [file.forest_to_dict(forest) for forest in self.spreads], "scores": self.scores}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], columns: int) -> "Intervals":
        spreads = tuple(file.forest_from_dict(forest, columns + 1) for forest in stored["spreads"])
        return cls(spreads, stored["scores"].astype(np.float64).ravel())


def fixed_intervals(errors: Array) -> Intervals:
    """Equally wide for every row. They cost next to nothing, so every validated model has them."""
    if len(errors) > _MOST_PLAIN_ROWS:
        errors = np.random.default_rng(0).choice(errors, _MOST_PLAIN_ROWS, replace=False)
    return Intervals((), np.sort(errors))


def adaptive_intervals(matrix: Array, predicted: Array, y: Array, threads: int) -> Intervals:
    """Wider where errors are larger. Each half of the held-out rows is scored by a spread learned from the other."""
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    errors = y[rows] - predicted[rows]
    if np.count_nonzero(errors) < _FEWEST_ADAPTIVE_ROWS:
        return fixed_intervals(y - predicted)
    inputs = np.column_stack([matrix[rows], predicted[rows]])
    # The offset keeps errors that are tiny by chance from dominating the logarithm.
    sizes = np.log(np.abs(errors) + np.median(np.abs(errors[errors != 0])) / 3)
    halves, spreads, scores = (slice(0, None, 2), slice(1, None, 2)), [], []
    for own, other in (halves, halves[::-1]):
        data, labels = bin_data(inputs[own], inputs[other], threads), (Labels(sizes[own]), Labels(sizes[other]))
        boosted = fit_forest(data, *labels, Loss(), _SPREAD_OPTIONS, np.zeros(inputs.shape[1]), threads)
        spreads.append(boosted.forest)
        scores.append(errors[other] / np.exp(boosted.valid_raw[0]))
    return Intervals(tuple(spreads), np.sort(np.concatenate(scores)))
