"""Columns that alone predict the target so well that they may be made from it."""

import numpy as np

from gbmtune.data.dataset import Dataset

_LEAST_ROWS = 40
_SUSPICIOUS = 0.08  # the share of a constant prediction's error that such a column leaves


def suspicious_columns(dataset: Dataset) -> list[str]:
    """Predict the odd rows from the even ones by a look-up on each feature alone. The rows must be shuffled."""
    y = dataset.y
    if len(y) < _LEAST_ROWS:
        return []
    if dataset.target.labels:
        error = _misses
    else:
        error, y = _squared_error, y / (np.abs(y).max() or 1)
    constant = error(np.zeros(len(y), np.int64), y)
    found = [
        feature.column
        for feature, values in zip(dataset.schema.features, dataset.matrix.T, strict=True)
        if error(_cells(values, feature.levels), y) < _SUSPICIOUS * constant
    ]
    return list(dict.fromkeys(found))


def _cells(values: np.ndarray, levels: int) -> np.ndarray:
    if levels:
        return np.nan_to_num(values, nan=levels).astype(np.int64)
    known = np.sort(values[::2])
    edges = np.unique(known[:: max(2, len(known) // 256)])
    return np.searchsorted(edges, values, side="right").clip(1)


def _squared_error(cells: np.ndarray, y: np.ndarray) -> float:
    size = cells.max() + 1
    counts, sums = np.bincount(cells[::2], minlength=size), np.bincount(cells[::2], y[::2], minlength=size)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), y.mean())
    return float(np.sum((y[1::2] - means[cells[1::2]]) ** 2))


def _misses(cells: np.ndarray, y: np.ndarray) -> float:
    classes = y.astype(np.int64)
    width = classes.max() + 1
    pairs, counts = np.unique(cells[::2] * width + classes[::2], return_counts=True)
    pairs = pairs[np.argsort(counts, kind="stable")]
    commonest = np.full(cells.max() + 1, np.bincount(classes).argmax())
    commonest[pairs // width] = pairs % width  # the last write to a cell is its commonest class
    return float(np.count_nonzero(commonest[cells[1::2]] != classes[1::2]))
