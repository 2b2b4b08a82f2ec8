"""Sparse features, such as one-hot or mostly missing ones, have most rows in one usual bin.

Each row lists the histogram cells of its other bins, and only those are added up. The usual bin gets what is left.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.histogram import AHEAD, add_cell
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, GROUP_SIZE, STEP, TILE, Sparse
from gbmtune.engine.kernels.simd import bits_of, filled, lane, load, lowest_bit, prefetch, reinterpret


@inline
def _place(feature: int, bin_: int) -> int:
    return feature // GROUP * GROUP_SIZE + bin_ * BIN_SIZE + feature % GROUP * 2


@kernel
def list_unusual(columns: Array, usual: Array, ends: Array, places: Array, start: int, stop: int) -> None:
    """For each unusual bin of these rows, write its place at places[ends[row]], if there is room, and step that on."""
    first = len(columns) - len(usual)
    for tile in range(start, stop, TILE):
        own = ends[tile : min(stop, tile + TILE)]
        for feature in range(first, len(columns)):
            bins = columns[feature, tile:]
            for at in range(0, len(own), STEP):
                unusual = ~bits_of(load(bins, at, STEP) == usual[feature - first])
                unusual &= np.uint64((1 << min(STEP, len(own) - at)) - 1)
                while unusual:
                    row = at + lowest_bit(unusual)
                    if len(places):
                        places[own[row]] = _place(feature, bins[row])
                    own[row] += 1
                    unusual &= unusual - np.uint64(1)


@inner
def accumulate_sparse(histogram: Array, sparse: Sparse, rows: Array, cells: Array) -> None:
    starts, places, last = sparse.starts, sparse.places, len(rows) - 1
    for k in range(len(rows)):
        prefetch(starts, np.uint64(rows[np.uint64(min(k + AHEAD, last))]))
        coming = np.uint64(rows[np.uint64(min(k + AHEAD // 2, last))])
        prefetch(places, starts[coming])
        prefetch(places, starts[coming] + np.uint64(16))
        prefetch(cells, coming * np.uint64(2))
        row = np.uint64(rows[k])
        cell = reinterpret(load(cells, row * np.uint64(2), 2), np.int64)
        for at in range(starts[row], starts[row + np.uint64(1)]):
            add_cell(histogram, np.uint64(places[at]), cell)


@inner
def fill_usual_bins(histogram: Array, sparse: Sparse, group: int, bins: int, node: Any) -> None:
    """Make each of the group's features add up to the node's sums."""
    sums = filled(load(histogram, 0, BIN_SIZE), 0)
    for bin_ in range(bins):
        sums = sums + load(histogram, group * GROUP_SIZE + bin_ * BIN_SIZE, BIN_SIZE)
    for feature in range(max(group * GROUP, sparse.first), min((group + 1) * GROUP, sparse.first + len(sparse.usual))):
        at = _place(feature, sparse.usual[feature - sparse.first])
        histogram[at] = node.tally - lane(sums, feature % GROUP * 2)
        histogram[at + 1] = node.gradient - lane(sums, feature % GROUP * 2 + 1)
