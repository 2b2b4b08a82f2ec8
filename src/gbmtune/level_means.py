"""Target statistics: a category becomes the mean target of its level, learned from training rows alone."""

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.engine.kernels.layout import Array
from gbmtune.features import Derived, Lookup

_FEW_LEVELS = 32
_PRIOR_ROWS = 5.0  # a level's mean is pulled towards the overall one as if by this many rows
_PARTS = 5
_MOST_DIRECTIONS = 4


class LevelMeans:
    """Means of a centred signal by level, and for each training row the same without that row's part of the table."""

    def __init__(self, data: Dataset) -> None:
        rows = len(data.y)
        self.weights = np.ones(rows) if data.weights is None else data.weights / data.weights.mean()
        self._in_time = data.order is not None
        if data.order is not None:  # a row may learn from earlier parts only, so there are more of them
            cuts = np.quantile(data.order, np.linspace(0, 1, 4 * _PARTS + 1)[1:-1])
            self._part, self._parts = np.searchsorted(cuts, data.order), 4 * _PARTS
        else:
            units = np.arange(rows) if data.groups is None else np.unique(data.groups, return_inverse=True)[1]
            self._part, self._parts = np.random.default_rng(0).permutation(rows)[units] % _PARTS, _PARTS

    def overall(self, codes: Array, levels: int, signal: Array) -> Array:
        """Code `levels` means missing. A level without rows gets NaN."""
        sums, counts = (np.bincount(codes, values, levels + 1) for values in (signal * self.weights, self.weights))
        return np.where(counts > 0, sums / (counts + _PRIOR_ROWS), np.nan)[:levels]

    def held_out(self, codes: Array, levels: int, signal: Array) -> Array:
        cells = self._part * (levels + 1) + codes
        tables = []
        for values in (signal * self.weights, self.weights):
            own = np.bincount(cells, values, self._parts * (levels + 1)).reshape(self._parts, -1)
            tables.append((own.cumsum(axis=0) if self._in_time else own.sum(axis=0)) - own)
        sums, counts = tables
        counts[:, levels] = 0
        return np.where(counts > 0, sums / (counts + _PRIOR_ROWS), np.nan).ravel()[cells]


def _signals(data: Dataset, codes: Array, levels: int, weights: Array) -> list[Array]:
    """What to average: the target or, for many classes, the mixtures of them in which the levels differ most."""
    if (classes := len(data.target.labels)) > 2:
        labels = data.y.astype(np.intp)
        counts = np.bincount(codes * classes + labels, weights, (levels + 1) * classes).reshape(-1, classes)
        sizes = counts.sum(axis=1, keepdims=True)
        excess = (counts - sizes * counts.sum(axis=0) / sizes.sum()) / np.sqrt(sizes + _PRIOR_ROWS)
        directions = np.linalg.svd(excess, full_matrices=False).Vh
        return [direction[labels] for direction in directions[: min(_MOST_DIRECTIONS, classes - 1, levels - 1) or 1]]
    return [_less_leading_number(data, tamed(data.y))]


def _less_leading_number(data: Dataset, y: Array) -> Array:
    """What is left of y beside a line in the number that it follows best.

    Trees fit that number first, and the levels' effects on the rest can be in quite another order: flawless diamonds
    are cheap on average, because they are small.
    """
    numbers = [index for index, feature in enumerate(data.schema.features) if not feature.levels]
    step = len(y) // 1000 + 1
    sample, own = data.matrix[::step][:, numbers].T.astype(np.float64), y[::step] - y[::step].mean()
    with np.errstate(all="ignore"):  # a column that is empty, constant or infinite gets NaN, and is passed over
        known = ~np.isnan(sample)
        centres = np.where(known, sample, 0).sum(axis=1) / known.sum(axis=1)
        sample = np.where(known, sample - centres[:, None], 0)
        overlaps = (sample * own).sum(axis=1)
        slopes = overlaps / np.square(sample).sum(axis=1)
        explained = np.nan_to_num(slopes * overlaps, posinf=0)
        if not np.any(explained > 0.25 * np.square(own).sum()):
            return y
        at = int(explained.argmax())
        return y - np.nan_to_num(slopes[at] * (data.matrix[:, numbers[at]] - centres[at])).clip(-2, 2)


def tamed(y: Array) -> Array:
    """A target of about unit size, in which no single outlier decides a mean."""
    sample = np.sort(y[:: len(y) // 10_000 + 1])
    low, high = sample[len(sample) // 200], sample[-1 - len(sample) // 200]
    y = np.clip(y, low, high) if low < high else y
    return y / (np.abs(y).max() or 1)


def category_features(data: Dataset) -> list[tuple[Derived, Array]]:
    """Each category's features, with their values on the training rows."""
    categories = [(index, feature.levels) for index, feature in enumerate(data.schema.features) if feature.levels]
    if not categories:
        return []
    means = LevelMeans(data)
    features: list[tuple[Derived, Array]] = []
    signals: list[Array] = []
    for index, levels in categories:
        codes = np.fmin(data.matrix[:, index], levels).astype(np.intp)
        if not signals or len(data.target.labels) > 2:
            signals = [s - np.average(s, weights=means.weights) for s in _signals(data, codes, levels, means.weights)]
        for signal in signals:
            values = means.overall(codes, levels, signal)
            if levels <= _FEW_LEVELS:
                # Only the order is kept, with ties broken, so that trees can tell every level from every other.
                ranks = np.where(np.isnan(values), np.nan, values.argsort(kind="stable").argsort())
                features.append((Lookup((index,), ranks), np.append(ranks, np.nan)[codes]))
            else:
                # A rare level's mean is mostly its own rows' noise, which trees would take for skill.
                features.append((Lookup((index,), values), means.held_out(codes, levels, signal)))
    return features
