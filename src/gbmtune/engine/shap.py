"""Shapley values of a forest's raw scores."""

from functools import cache

import numpy as np

from gbmtune.engine.arrays import aligned, whole_tiles
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels.layout import TILE, Array
from gbmtune.engine.kernels.shap import BRANCH, CONDITION, add_shapley_values
from gbmtune.engine.threads import over_ranges
from gbmtune.options import MOST_DEPTH, MOST_LEAVES


@cache
def _gauss_rules() -> tuple[Array, Array]:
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
        scratch = (
            np.empty(2 * MOST_LEAVES, BRANCH),
            np.empty(MOST_DEPTH, CONDITION),
            np.empty((MOST_DEPTH, TILE), np.uint8),
        )
        add_shapley_values(forest.leaves, forest.starts, columns, *_gauss_rules(), *scratch, values, start, stop)

    over_ranges(add, len(matrix), TILE, threads)
    by_column = np.zeros((outputs, matrix.shape[1], len(matrix)))
    by_column[:, forest.edges.sources] = values[:, : len(forest.edges.sources), : len(matrix)]
    by_column *= forest.step

    covers = forest.leaves["cover"].astype(np.float64)
    sums, sizes = (np.add.reduceat(terms, forest.starts[:-1]) for terms in (covers * forest.leaves["value"], covers))
    return by_column, forest.to_raw((sums / sizes).reshape(-1, outputs).sum(axis=0)[:, None])[:, 0]
