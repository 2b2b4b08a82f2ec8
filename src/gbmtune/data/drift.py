"""Noticing that the rows to predict are unlike the training rows. This only warns; it never changes a value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.columns import Column

LEAST_ROWS = 10  # any few rows may be unusual
_GLANCE, _TRAINING_SAMPLE, _SAMPLE = 32, 500, 2000
_POSITIONS = np.arange(_SAMPLE) * 0.6180339887 % 1  # the golden ratio spreads any first few evenly
_LARGEST = 1e300  # stands for no bound, and leaves room to calculate


class Usual(NamedTuple):
    """What a column held in training. The bounds are wide and rounded, so they are no row's values."""

    known: float  # the share of new rows that should have a value: not missing, and not an unseen level
    low: float = -_LARGEST
    high: float = _LARGEST
    tiny: float = 0.0  # values nearer to 0 than this, other than 0 itself, were rare


def usual_values(matrix: Array, inputs: Sequence[Column], time: str | None = None) -> Array:
    """A Usual for each input. Dates and the `time` column get no bounds, as new rows are bound to be later."""
    features = _first_features(inputs)
    values = np.asfortranarray(_sample(matrix, _TRAINING_SAMPLE)[:, features], np.float64).clip(-_LARGEST, _LARGEST)
    values.sort(axis=0)
    known = np.count_nonzero(~np.isnan(values), axis=0) / len(values)
    least, low, high, most = (_quantile(values, share) for share in (0, 0.01, 0.99, 1))
    low, high = np.where(low < high, (low, high), (least, most))
    margin = np.maximum(high - low, 0.05 * np.abs(high))  # the second leaves room for later years
    low = np.maximum(low - margin, np.where(least > 0, least / 4, -np.inf))
    tiny = _quantile(np.sort(np.where(values == 0, np.nan, np.abs(values)), axis=0), 0.1) / 4
    bounds = np.nan_to_num([low, high + margin, tiny]).T.tolist()
    usual = []
    for column, feature, share, limits in zip(inputs, features, known.tolist(), bounds, strict=True):
        # New rows have unseen levels about as often as training rows have a level to themselves.
        if 100 * column.unordered_levels > len(matrix):
            codes = matrix[:, feature]
            counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
            share = float(counts[counts > 1].sum() / len(codes))
        is_bounded = "f" in column.plain_dtypes and column.name != time and share * len(values) >= LEAST_ROWS
        usual.append(Usual(*(float(f"{number:.3g}") for number in (share, *(limits if is_bounded else ())))))
    return np.array(usual).reshape(-1, len(Usual._fields))


class DriftCheck:
    def __init__(self, inputs: Sequence[Column], usual: Array | None) -> None:
        self._inputs = () if usual is None else inputs  # a model of format 1 or 2 has nothing to compare with
        self._features = _first_features(self._inputs)
        figures: Array = np.empty((0, len(Usual._fields))) if usual is None else usual
        self._known, self._low, self._high, self._tiny = figures.T.copy()

    def count(self, matrix: Array) -> Array:
        """[3, inputs]: the rows, those with a value, and those whose value is far out. Batches' counts add up."""
        values = matrix[:, self._features].astype(np.float64, copy=False).clip(-_LARGEST, _LARGEST)
        far = (values < self._low) | (values > self._high) | ((np.abs(values) < self._tiny) & (values != 0))
        return np.array([np.full(values.shape[1], len(values)), (values == values).sum(axis=0), far.sum(axis=0)])

    def check(self, matrix: Array) -> dict[str, str]:
        """The warnings for a sample of these rows. Ordinary rows cost only a glance at a few."""
        rows, known, far = self.count(_sample(matrix, _GLANCE))
        if not ((known < 0.7 * self._known * rows) | (far > 0.3 * known)).any():
            return {}
        return self.warnings(self.count(_sample(matrix, _SAMPLE)))

    def warnings(self, counts: Array) -> dict[str, str]:
        """A warning for each column that has changed, by its name."""
        rows, known, far = counts
        expected = self._known * rows
        chance = 4 * np.sqrt(expected * (1 - self._known))  # four binomial deviations
        emptied = (known < expected / 2) & (known < expected - chance) & (rows >= LEAST_ROWS) & (self._known >= 0.1)
        warnings = {}
        for at in np.flatnonzero(emptied | ((far > known / 2) & (known >= LEAST_ROWS))).tolist():
            column = self._inputs[at]
            if emptied[at]:
                what = "is missing or has a level unseen in training" if column.levels else "is missing"
                found = f"{what} in {1 - known[at] / rows[at]:.0%} of the rows (usually {1 - self._known[at]:.0%})"
            else:
                found = f"is far from its training values in {far[at] / rows[at]:.0%} of the rows"
            warnings[column.name] = f"Column {column.name!r} {found}. The predictions may be poor."
        return warnings


def _first_features(inputs: Sequence[Column]) -> Array:
    return np.cumsum([0, *(len(column.feature_names) for column in inputs)])[:-1]


def _sample(matrix: Array, most: int) -> Array:
    return matrix if len(matrix) <= most else matrix[(_POSITIONS[:most] * len(matrix)).astype(np.intp)]


def _quantile(ordered: Array, share: float) -> Array:
    """Of each column, where the columns are sorted with NaN last."""
    last = np.maximum(np.count_nonzero(~np.isnan(ordered), axis=0) - 1, 0)
    return ordered[np.rint(share * last).astype(np.intp), np.arange(ordered.shape[1])]
