"""Sparse features, such as one-hot or mostly missing ones, have most rows in one bin: the default bin.

Each row lists the cells of its non-default bins, and only those are added up. The default bin gets the remainder.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.cells import is_wide, plus, row_cell
from gbmtune.engine.kernels.histogram import AHEAD, cell_index
from gbmtune.engine.kernels.jit import inner, kernel
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, GROUP_SIZE, STEP, TILE, Sparse
from gbmtune.engine.kernels.simd import bits_of, filled, lane, load, lowest_bit, prefetch, reinterpret, store


@kernel
def list_nondefault(columns: Array, defaults: Array, ends: Array, places: Array, start: int, stop: int) -> None:
    """Advance ends[row] for each non-default bin. Unless `places` is empty, first write the bin's cell there."""
    first = len(columns) - len(defaults)
    for tile in range(start, stop, TILE):
        tile_ends = ends[tile : min(stop, tile + TILE)]
        for feature in range(first, len(columns)):
            bins = columns[feature, tile:]
            for at in range(0, len(tile_ends), STEP):
                nondefault = ~bits_of(load(bins, at, STEP) == defaults[feature - first])
                nondefault &= np.uint64((1 << min(STEP, len(tile_ends) - at)) - 1)
                while nondefault:
                    row = at + lowest_bit(nondefault)
                    if len(places):
                        places[tile_ends[row]] = cell_index(feature, bins[row])
                    tile_ends[row] += 1
                    nondefault &= nondefault - np.uint64(1)


@inner
def accumulate_sparse(histogram: Array, sparse: Sparse, rows: Array, cells: Array, count_bits: int) -> None:
    starts, places, last = sparse.starts, sparse.places, len(rows) - 1
    for k in range(len(rows)):
        prefetch(starts, np.uint64(rows[np.uint64(min(k + AHEAD, last))]))
        ahead = np.uint64(rows[np.uint64(min(k + AHEAD // 2, last))])
        prefetch(places, starts[ahead])
        prefetch(places, starts[ahead] + np.uint64(16))
        prefetch(cells, ahead * np.uint64(2))
        row = np.uint64(rows[k])
        cell = row_cell(cells, row, histogram, count_bits)
        for at in range(starts[row], starts[row + np.uint64(1)]):
            place = np.uint64(places[at])
            store(histogram, place, plus(load(histogram, place, 2), cell))


@inner
def fill_default_bins(histogram: Array, sparse: Sparse, group: int, bins: int, node: Any) -> None:
    """Set each default bin to the node's sums minus the feature's other bins."""
    sums = filled(load(histogram, 0, BIN_SIZE), 0)
    for bin_ in range(bins):
        sums = plus(sums, load(histogram, group * GROUP_SIZE + bin_ * BIN_SIZE, BIN_SIZE))
    end = sparse.first + len(sparse.defaults)
    for feature in range(max(group * GROUP, sparse.first), min((group + 1) * GROUP, end)):
        at = cell_index(feature, sparse.defaults[feature - sparse.first])
        if is_wide(histogram):
            histogram[at] = node.tally - lane(sums, feature % GROUP * 2)
            histogram[at + 1] = node.gradient - lane(sums, feature % GROUP * 2 + 1)
        else:
            cell = (node.gradient << 32) + node.tally - lane(reinterpret(sums, np.int64), feature % GROUP)
            histogram[at], histogram[at + 1] = cell, cell >> 32
