"""Which features are worth keeping sparse, and their rows' lists: see kernels/sparse.py."""

from functools import partial

import numpy as np

from gbmtune.engine.kernels.layout import TILE, Array, Sparse
from gbmtune.engine.kernels.sparse import list_unusual
from gbmtune.engine.threads import over_ranges

PROBES = 31  # evenly spaced quantiles of a column, which tell how many rows lack its commonest value
# Where adding up a plain bin costs 1: an unusual bin, a row's list, and filling the usual bins throughout a tree.
BIN_COST, _ROW_COST, _TREE_COST = 3, 16, 60_000


def sparse_columns(probes: Array, rows: int) -> Array:
    """A mask, from each column's probes. A value that fills most of a column is its middle one."""
    middle = probes[:, PROBES // 2, None]
    unusual = np.count_nonzero((probes != middle) & ~(np.isnan(probes) & np.isnan(middle)), axis=1) / PROBES
    saving = np.maximum(0, 1 - BIN_COST * unusual)
    return (saving > 0) & (saving.sum() > _ROW_COST + _TREE_COST / rows)


def sparse_rows(columns: Array, rows: int, usual: Array, threads: int) -> Sparse:
    """For the last features, which have these usual bins. One pass counts each row's places, and one writes them."""
    starts, places = np.zeros(rows + 1 if len(usual) else 0, np.uint64), np.empty(0, np.uint32)
    if len(usual):
        over_ranges(partial(list_unusual, columns, usual, starts[1:], places), rows, 16 * TILE, threads)
        places = np.empty(starts.cumsum(out=starts)[-1], np.uint32)
        over_ranges(partial(list_unusual, columns, usual, starts.copy(), places), rows, 16 * TILE, threads)
    return Sparse(len(columns) - len(usual), usual, starts, places)
