"""Raw scores of a whole forest."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.bins import bin_of
from gbmtune.engine.kernels.jit import kernel
from gbmtune.engine.kernels.layout import EDGE_SLOTS, TILE
from gbmtune.engine.kernels.replay import add_tree


@kernel
def add_trees(leaves: Array, starts: Array, columns: Array, raw: Array, ids: Array, start: int, stop: int) -> None:
    """Add all trees to raw[:, start:stop]."""
    for first in range(start, stop, TILE):
        for number in range(len(starts) - 1):
            tree = leaves[starts[number] : starts[number + 1]]
            add_tree(tree, columns, first, min(stop, first + TILE), raw[number % len(raw)], ids)


@kernel
def link_splits(leaves: Array, starts: Array, links: Array) -> None:
    """Fill links[k] with the next split of the rows that leaf k's split sends left and right; 0 where none follows.

    A tree's first entry stands for a split that sends every row right, into leaf 0.
    """
    for tree in range(len(starts) - 1):
        own, own_links = leaves[starts[tree] : starts[tree + 1]], links[starts[tree] : starts[tree + 1]]
        for k in range(len(own) - 1, 0, -1):
            own_links[k, 0] = own_links[own[k].parent, 1]
            own_links[own[k].parent, 1] = k


@kernel
def walk_trees(
    leaves: Array, starts: Array, links: Array, values: Array, row_step: int, column_step: int,
    sources: Array, edges: Array, bins: Array, raw: Array,
) -> None:  # fmt: skip
    """Add all trees to `raw`, row by row. For a few rows this is quicker than replaying a tile."""
    for row in range(raw.shape[1]):
        for feature in range(len(sources)):
            value = values[row * row_step + sources[feature] * column_step]
            bins[feature] = bin_of(value, edges, feature * EDGE_SLOTS)
        output = 0
        for tree in range(len(starts) - 1):
            start = np.uint64(starts[tree])
            leaf, split = np.uint64(0), np.uint64(links[start, 1])
            while split:
                rule = leaves[start + split]
                right = np.uint8(bins[rule.feature] - rule.missing_right) > np.uint8(
                    rule.threshold - rule.missing_right
                )
                leaf = split if right else leaf
                split = np.uint64(links[start + split, np.uint64(right)])
            raw[output, row] += leaves[start + leaf].value
            output = output + 1 if output + 1 < len(raw) else 0
