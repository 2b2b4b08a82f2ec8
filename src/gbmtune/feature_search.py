"""Finding derived features that help. Small pilot models on the training rows say which candidates do."""

import itertools
import math

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.engine.binning import bin_data
from gbmtune.engine.boosting import Labels, fit_forest
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels.layout import Array
from gbmtune.engine.losses import Loss, loss_for
from gbmtune.features import Derived, FeatureMap, Grid, Pair, cell_numbers
from gbmtune.level_means import LevelMeans, tamed
from gbmtune.options import GBMOptions

_PAIR_ROWS, _GRID_ROWS = 20_000, 300_000  # the most that choose among the candidates
_PILOT = GBMOptions(tree_depth=16, max_leaves=16, learning_rate=0.25, min_samples=10, l2=1.0)
_MOST_RIVALS = 128  # of the plain features, against which the pairs compete
_MOST_VALUES = 10_000  # along a grid over one column
_MOST_SIDE = 400  # distinct values that a number keeps along one side of a grid over two
_LEAST_GAIN = 0.001  # the share of the squared residuals that a grid must explain


def _sample(data: Dataset, most: int) -> Array:
    return np.sort(np.random.default_rng(0).permutation(len(data.y))[:most])


def _loss(data: Dataset) -> Loss:
    return loss_for(_PILOT, len(data.target.labels))


def _pilot(data: Dataset, rows: Array, matrix: Array, trees: int, threads: int, **changes: float) -> Forest:
    """A quick fit to these rows, whose features `matrix` holds."""
    loss, y = _loss(data), tamed(data.y) if data.target.classes is None else data.y
    labels = Labels(y[rows], None if data.weights is None else data.weights[rows])
    options = _PILOT.updated({"rounds": max(3, trees // loss.outputs), **changes})
    binned = bin_data(matrix, None, threads)
    return fit_forest(binned, labels, None, loss, options, np.zeros(matrix.shape[1]), threads).forest


def _leading(forest: Forest, features: FeatureMap, fixed: frozenset[int]) -> list[int]:
    """The schema's features that are not fixed, the most used first."""
    gains = np.bincount([inputs[0] for inputs in features.inputs], forest.gains(len(features.inputs)))
    return [index for index in np.argsort(-gains, kind="stable").tolist() if index not in fixed]


def best_pairs(
    data: Dataset, features: FeatureMap, matrix: Array, count: int, fixed: frozenset[int], threads: int
) -> list[tuple[Derived, Array]]:
    """The sums, differences, products and ratios of the leading numbers that trees use most, with their values."""
    rows = _sample(data, _PAIR_ROWS)
    matrix, columns, spreads = matrix[rows], data.matrix[rows].T, {}
    pilot = _pilot(data, rows, matrix, 40, threads)
    for index in _leading(pilot, features, fixed):
        values = columns[index].astype(np.float64)
        values = values[np.abs(values) < 1e100]
        if index in features.plain and len(np.unique(values)) > 4 and values.std() > 1e-100:
            spreads[index] = float(values.std())
        if len(spreads) >= 2 + math.sqrt(2 * count):
            break
    candidates = []
    for inputs in itertools.combinations(spreads, 2):
        ratio = spreads[inputs[0]] / spreads[inputs[1]]
        factors = (ratio, -ratio, -1.0) if 1 / 3 < ratio < 3 else (ratio, -ratio)  # like sizes hint at one unit
        candidates += [*(Pair(inputs, "add", f) for f in factors), Pair(inputs, "multiply"), Pair(inputs, "divide")]
    if len(candidates) > count:
        rivals = np.sort(np.argsort(-pilot.gains(matrix.shape[1]), kind="stable")[:_MOST_RIVALS])
        wider = np.array([*matrix.T[rivals], *(pair.compute(*columns[list(pair.inputs)]) for pair in candidates)]).T
        gains = _pilot(data, rows, wider, 60, threads, column_sample=0.5).gains(wider.shape[1])[len(rivals) :]
        candidates = [candidates[at] for at in np.argsort(-gains, kind="stable")[:count]]
    return [(pair, pair.compute(*(data.matrix[:, index] for index in pair.inputs))) for pair in candidates]


def _grid_edges(column: Array, most: int, parts: int) -> Array:
    """An edge after each distinct value, or at `parts` quantiles if there are more than `most`."""
    values = np.sort(column[~np.isnan(column)]).astype(np.float64)
    distinct = np.unique(values)
    if len(distinct) > most:
        distinct = np.unique(values[np.linspace(0, len(values) - 1, parts).astype(np.intp)])
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(distinct[:-1] / 2 + distinct[1:] / 2)


def _explained(guess: Array, residuals: Array) -> tuple[float, Array]:
    """The share of the squared residuals that a multiple of `guess` removes, and what it leaves."""
    overlap = max(0.0, float(np.sum(guess * residuals)))
    factor = overlap / (float(np.sum(guess**2)) or 1)
    return factor * overlap / (float(np.sum(residuals**2)) or 1), residuals - factor * guess


def best_grids(
    data: Dataset, features: FeatureMap, matrix: Array, count: int, fixed: frozenset[int], threads: int
) -> list[tuple[Derived, Array]]:
    """Mean residuals by cell, such as by day and airport: detail that trees would need thousands of splits for.

    A training row's value comes from other rows alone.
    """
    loss, rows, schema = _loss(data), _sample(data, _GRID_ROWS), data.schema.features
    if loss.outputs > 1 or not schema:
        return []
    forest = _pilot(data, rows, matrix[rows], 60, threads, max_leaves=24)
    predicted = loss.link(forest.raw(matrix, threads))
    residuals = tamed(data.y) - predicted if predicted.ndim == 1 else data.y - predicted[:, 1]

    leading = _leading(forest, features, fixed)
    leading = leading[:10] + [index for index in leading[10:] if schema[index].levels][:4]
    grids: list[dict[int, Array]] = []
    sides = {}
    for index in leading:
        column, levels = data.matrix[rows, index], schema[index].levels
        sides[index] = _grid_edges(column, levels or _MOST_SIDE, math.isqrt(len(rows)) // 2 + 2)
        if len(edges := _grid_edges(column, levels or _MOST_VALUES, _MOST_VALUES)) > 16:
            grids.append({index: edges})
    for a, b in itertools.combinations(leading, 2):
        if len(sides[a]) * len(sides[b]) < 4 * len(rows) and schema[a].column != schema[b].column:
            grids.append({a: sides[a], b: sides[b]})
    places = {index: cell_numbers([edges], [data.matrix[rows, index]]) for index, edges in sides.items()}

    def promise(grid: dict[int, Array]) -> float:
        """A quick screen: how well the other rows of its cell foretell each row's residual."""
        a, b, own = min(grid), max(grid), residuals[rows]
        cells = (
            places[a] * (len(grid[b]) + 2) + places[b] if a != b else cell_numbers([grid[a]], [data.matrix[rows, a]])
        )
        return _explained((np.bincount(cells, own)[cells] - own) / (np.bincount(cells)[cells] + 4), own)[0]

    means, left = LevelMeans(data), residuals
    found: list[tuple[Derived, Array]] = []
    for grid in sorted(grids, key=promise, reverse=True)[: 3 * count]:
        cells = cell_numbers(list(grid.values()), [data.matrix[:, index] for index in grid])
        cells, codes = np.unique(cells, return_inverse=True)
        gain, rest = _explained(np.nan_to_num(means.held_out(codes, len(cells), left)), left)
        if gain > max(_LEAST_GAIN, 10 / len(left)) and len(found) < count:
            values = means.overall(codes, len(cells), residuals).astype(np.float32)
            held_out = np.nan_to_num(means.held_out(codes, len(cells), residuals))
            found.append((Grid(tuple(grid), list(grid.values()), cells, values), held_out))
            left = rest
    return found
