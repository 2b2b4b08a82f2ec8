"""What each feature adds to a forest's raw scores: SHAP values, and the effect of shuffling it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels.layout import MASK, TILE, aligned, make_replay, whole_tiles
from gbmtune.engine.kernels.shap import BRANCH, CONDITION, add_shapley_values
from gbmtune.engine.kernels.shuffle import LINK, Shuffles, add_shuffled_trees
from gbmtune.engine.threads import over_ranges
from gbmtune.options import MOST_DEPTH, MOST_LEAVES


@cache
def _gauss_rules() -> tuple[Array, Array]:
    """Row n holds the points and weights of the n-point Gauss-Legendre rule on [0, 1]."""
    points, weights = np.zeros((2, MOST_DEPTH // 2 + 1, MOST_DEPTH // 2))
    for order in range(1, len(points)):
        nodes, sizes = np.polynomial.legendre.leggauss(order)
        points[order, :order], weights[order, :order] = (nodes + 1) / 2, sizes / 2
    return points, weights


def shapley_values(forest: Forest, matrix: Array, threads: int = 1) -> tuple[Array, Array]:
    """The values [outputs, columns of the matrix, rows] and the base [outputs]; together they are the raw scores."""
    columns, outputs = forest.edges.apply(matrix, threads), len(forest.start)
    values = aligned((outputs, len(columns), whole_tiles(len(matrix)) + 8), np.float64)

    def add(start: int, stop: int) -> None:
        branches, path = np.empty(2 * MOST_LEAVES, BRANCH), np.empty(MOST_DEPTH, CONDITION)
        scratch = branches, path, np.empty((MOST_DEPTH, TILE), np.uint8)
        add_shapley_values(forest.leaves, forest.starts, columns, *_gauss_rules(), *scratch, values, start, stop)

    over_ranges(add, len(matrix), TILE, threads)
    by_column = np.zeros((outputs, matrix.shape[1], len(matrix)))
    by_column[:, forest.edges.sources] = values[:, : len(forest.edges.sources), : len(matrix)]
    by_column *= forest.step

    covers = forest.leaves["cover"].astype(np.float64)
    sums, sizes = (np.add.reduceat(terms, forest.starts[:-1]) for terms in (covers * forest.leaves["value"], covers))
    return by_column, forest.to_raw((sums / sizes).reshape(-1, outputs).sum(axis=0)[:, None])[:, 0]


def changes_of_sums(
    forest: Forest,
    columns: Array,
    swaps: list[dict[int, list[Array]]],
    repeats: int,
    rows: int,
    threads: int = 1,
    callback: Callable[[], object] | None = None,
) -> Array:
    """What each swap adds to `forest.sums(columns)`: [swaps, repeats, outputs, rows].

    A swap maps features to their shuffled bins in each repeat. Only the trees that use those features run again.
    """
    entries = sorted((feature, swap) for swap, features in enumerate(swaps) for feature in features)
    bins = aligned((len(entries), repeats, columns.shape[1]), np.uint8)
    for at, (feature, swap) in enumerate(entries):
        bins[at, :, :rows] = swaps[swap][feature]
    features, swapped = np.array(entries, np.int64).reshape(-1, 2).T.copy()
    shuffles = Shuffles(features.searchsorted(np.arange(len(columns) + 1)), swapped, bins)
    sums = aligned((len(swaps), repeats + 1, len(forest.start), columns.shape[1]), np.float64)
    most, most_readers = forest.most_leaves, int(np.diff(shuffles.firsts).max())

    def add(start: int, stop: int) -> None:
        links = np.zeros(len(swaps), np.int64), np.empty(most * most_readers + 1, LINK)
        scratch = aligned((2, most, MASK), np.uint8), *links, make_replay(most, 0, 0), aligned((TILE,), np.float64)
        add_shuffled_trees(forest.leaves, forest.starts, columns, shuffles, sums, *scratch, start, stop)
        if callback:
            callback()

    forest.over_rows(add, rows, threads, passes=1 + min(len(swaps), most) * repeats)
    sums[:, :repeats] -= sums[:, repeats:]
    return sums[:, :repeats, :, :rows]
