"""Signs that a study is not the one its user meant. None is sure enough to act on, so each becomes a warning."""

from collections.abc import Iterator

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.roles import Roles

_LEAK_CELLS = 400_000  # rows times columns in the sample that is searched for leaks
_MOST_LABELS, _ROWS_PER_LABEL = 100, 10
_LEAST_ROWS = 40
_SUSPICIOUS = 0.08  # the share of a constant prediction's error that a leaking column leaves


def study_warnings(data: Dataset, roles: Roles) -> Iterator[str]:
    y, features = data.y, data.schema.features
    size = int(np.clip(_LEAK_CELLS // (len(features) + 1), 1000, 20_000))
    # With its copy in the sample, any fine measurement would predict a row.
    rows = np.arange(len(y)) if roles.group or data.groups is None else np.unique(data.groups, return_index=True)[1]
    for name in suspicious_columns(data.take(rows[sample_rows(len(rows), size)])):
        yield leak_warning(name)

    if roles.task is None and not data.target.labels and (y == y.round()).all():
        values = len(np.unique(y))
        if 2 < values <= min(_MOST_LABELS, len(y) // _ROWS_PER_LABEL):
            yield (
                f"The target has only {values} values, all whole, and is taken for a number. "
                "If they are classes, pass --task classification (task= in Python)."
            )

    dates = [column.name for column in data.schema.inputs if column.kind == "date" and roles.time is None]
    if in_order := [name for name in dates if _is_in_order(data.column(data.schema.features_of[name][0]))]:
        yield (
            f"The rows are in order of {in_order[0]!r}, but are split at random, which flatters a forecast. "
            "To validate and test on later rows, name that column with --time (time= in Python)."
        )


def leak_warning(name: str | None) -> str:
    return f"Column {name!r} alone predicts the target almost perfectly. If it is not known at prediction, drop it."


def _is_in_order(values: Array) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def suspicious_columns(dataset: Dataset) -> list[str]:
    """Predict the odd rows from the even ones by a look-up on each feature alone. The rows must be shuffled."""
    y = dataset.y
    if len(y) < _LEAST_ROWS:
        return []
    if dataset.target.labels:
        error, constant = _misses, _misses(np.zeros(len(y), np.int64), y)
    else:  # clipped, since otherwise one huge value decides every error
        low, high = np.quantile(y, [0.01, 0.99], method="nearest")
        y = y.clip(low, high) if low < high else y
        y = y / (np.abs(y).max() or 1)
        error, constant = _squared_error, float(np.var(y[1::2]) * len(y[1::2]))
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
