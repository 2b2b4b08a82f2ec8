"""Applying trees to binned rows.

A tree's splits are replayed in order over the leaf numbers of a whole tile of rows, which stay in registers, so
nothing branches. Only a handful of rows are walked from the root instead.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.bins import bin_of
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import EDGE_SLOTS, TILE
from gbmtune.engine.kernels.simd import convert, filled, lane_numbers, load, pick, prefetch, store, where

_LANES = 8  # the values of this many leaves fit in one register, where one instruction looks up eight rows


@inline
def goes_right(leaf: Any, columns: Array, at: int) -> Any:
    """A mask of the tile's rows that this leaf's split sends right. Their bins begin at columns.flat[at]."""
    return load(columns, at, TILE) - leaf.missing_right > leaf.threshold - leaf.missing_right  # 0 wraps round to 255


@inline
def _replay_splits(tree: Array, columns: Array, start: int, ids: Array, dtype: type) -> None:
    leaf_ids = filled(convert(load(columns, start, TILE), dtype), 0)
    for k in range(1, len(tree)):
        leaf = tree[k]
        at = np.int64(leaf.feature) * columns.shape[1] + start
        prefetch(columns, at + TILE + k * 64 % TILE)
        leaf_ids = where(goes_right(leaf, columns, at) & (leaf_ids == leaf.parent), k, leaf_ids)
    store(ids, 0, convert(leaf_ids, np.uint16))


@inline
def add_values(tree: Array, ids: Array, scores: Array) -> None:
    """Add the value of leaf ids[row] to each of the scores, whose number is a multiple of STEP."""
    if len(tree) > _LANES:
        for row in range(len(scores)):
            scores[row] += tree[ids[row]].value
        return
    table = filled(convert(load(scores, 0, _LANES), np.float32), 0.0)
    for k in range(len(tree)):
        table = where(lane_numbers(table) == k, tree[k].value, table)
    for row in range(0, len(scores), _LANES):
        values = pick(table, convert(load(ids, row, _LANES), np.int32))
        store(scores, row, load(scores, row, _LANES) + convert(values, np.float64))


@inline
def _find_leaves(tree: Array, columns: Array, start: int, ids: Array) -> None:
    if len(tree) <= 256:
        _replay_splits(tree, columns, start, ids, np.uint8)
    else:
        _replay_splits(tree, columns, start, ids, np.uint16)


@inner
def add_tree(tree: Array, columns: Array, start: int, stop: int, raw: Array, ids: Array) -> None:
    """Add the tree's values to raw[start:stop]. Both ends are multiples of STEP."""
    for first in range(start, stop, TILE):
        _find_leaves(tree, columns, first, ids)
        add_values(tree, ids, raw[first : min(stop, first + TILE)])


@kernel
def count_covers(leaves: Array, starts: Array, columns: Array, rows: int, ids: Array) -> None:
    """Set the cover of each leaf of these trees to how many of the rows end in it."""
    for number in range(len(starts) - 1):
        tree = leaves[starts[number] : starts[number + 1]]
        for leaf in tree:
            leaf.cover = 0
        for first in range(0, rows, TILE):
            _find_leaves(tree, columns, first, ids)
            for row in range(min(TILE, rows - first)):
                tree[ids[row]].cover += 1


@kernel
def replay_forest(leaves: Array, starts: Array, columns: Array, raw: Array, ids: Array, start: int, stop: int) -> None:
    """Add all trees to raw[:, start:stop]."""
    for first in range(start, stop, TILE):
        for number in range(len(starts) - 1):
            tree = leaves[starts[number] : starts[number + 1]]
            add_tree(tree, columns, first, min(stop, first + TILE), raw[number % len(raw)], ids)


@kernel
def link_splits(leaves: Array, starts: Array, links: Array) -> None:
    """Set links[k, 0] and links[k, 1] to the next split on the left and on the right of split k, or 0 at a leaf.

    links[0, 1] is the root's split.
    """
    for number in range(len(starts) - 1):
        tree, tree_links = leaves[starts[number] : starts[number + 1]], links[starts[number] : starts[number + 1]]
        for k in range(len(tree) - 1, 0, -1):
            tree_links[k, 0] = tree_links[tree[k].parent, 1]
            tree_links[tree[k].parent, 1] = k


@kernel
def walk_forest(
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
                shift = rule.missing_right
                right = np.uint8(bins[rule.feature] - shift) > np.uint8(rule.threshold - shift)
                leaf = split if right else leaf
                split = np.uint64(links[start + split, np.uint64(right)])
            raw[output, row] += leaves[start + leaf].value
            output = output + 1 if output + 1 < len(raw) else 0
