"""Target statistics, cross-fitted so that no training row's value knows its own target."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset

_PRIOR_ROWS = 5.0  # a level's mean is pulled towards the overall one as if by this many rows
_PARTS = 5


def cross_fitting_parts(data: Dataset, count: int) -> Array:
    """Each row's part: a stretch of time, or else a random share that divides no group."""
    if data.order is not None:
        return np.searchsorted(np.quantile(data.order, np.linspace(0, 1, count + 1)[1:-1]), data.order)
    return np.random.default_rng(0).permutation(len(data))[data.units()] % count


def relative_weights(data: Dataset) -> Array:
    """Row weights that average 1, so that the scale of the weight column changes no result."""
    return np.ones(len(data)) if data.weights is None else data.weights / data.weights.mean()


class TargetMeans:
    """The mean of a centred signal for each level. Code `levels` means missing."""

    def __init__(self, data: Dataset) -> None:
        self.weights = relative_weights(data)
        self._in_time = data.order is not None
        self._parts = _PARTS * (4 if self._in_time else 1)  # a row may learn from earlier parts only, so there are more
        self._part = cross_fitting_parts(data, self._parts)

    def overall(self, codes: Array, levels: int, signal: Array) -> Array:
        """For each level, from all rows. A level without rows gets NaN."""
        sums, counts = (np.bincount(codes, values, levels + 1) for values in (signal * self.weights, self.weights))
        return np.where(counts > 0, sums / (counts + _PRIOR_ROWS), np.nan)[:levels]

    def held_out(self, codes: Array, levels: int, signal: Array) -> Array:
        """For each row, from the other parts of the table or, in time order, from the earlier ones."""
        cells = self._part * (levels + 1) + codes
        tables = []
        for values in (signal * self.weights, self.weights):
            by_part = np.bincount(cells, values, self._parts * (levels + 1)).reshape(self._parts, -1)
            tables.append((by_part.cumsum(axis=0) if self._in_time else by_part.sum(axis=0)) - by_part)
        sums, counts = tables
        counts[:, levels] = 0
        return np.where(counts > 0, sums / (counts + _PRIOR_ROWS), np.nan).ravel()[cells]


def class_mixtures(data: Dataset, codes: Array, levels: int, weights: Array) -> list[Array]:
    """Signals for many classes: the mixtures of classes in which the levels differ most, the strongest first."""
    labels, classes = data.y.astype(np.intp), len(data.target.labels)
    counts = np.bincount(codes * classes + labels, weights, (levels + 1) * classes).reshape(-1, classes)
    counts = counts[counts.any(axis=1)]
    sizes = counts.sum(axis=1, keepdims=True)
    excess = (counts - sizes * counts.sum(axis=0) / sizes.sum()) / np.sqrt(sizes + _PRIOR_ROWS)
    return [direction[labels] for direction in np.linalg.svd(excess, full_matrices=False).Vh[: min(4, classes - 1)]]


def winsorized(y: Array) -> Array:
    """The target clipped to its middle 99% and scaled to about unit size, so that no outlier decides a mean."""
    sample = np.sort(y[:: len(y) // 10_000 + 1])
    low, high = sample[len(sample) // 200], sample[-1 - len(sample) // 200]
    y = np.clip(y, low, high) if low < high else y
    return y / (np.abs(y).max() or 1)
