"""Applying a tree to binned rows. Its splits are replayed over a whole tile of leaf numbers, held in registers,
so no row walks the tree and nothing branches."""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import TILE
from gbmtune.engine.kernels.simd import convert, filled, lane_numbers, load, pick, prefetch, store, where

_FEW = 8


@inline
def goes_right(leaf: Any, columns: Array, at: int) -> Any:
    """Which of a tile of bins, from columns.flat[at] on, pass the split that made this leaf."""
    return load(columns, at, TILE) - leaf.missing_right > leaf.threshold - leaf.missing_right  # 0 wraps round to 255


@inline
def _replay(tree: Array, columns: Array, start: int, ids: Array, dtype: type) -> None:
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
    if len(tree) > _FEW:
        for row in range(len(scores)):
            scores[row] += tree[ids[row]].value
        return
    few = filled(convert(load(scores, 0, _FEW), np.float32), 0.0)  # in one register, one instruction looks up eight
    for k in range(len(tree)):
        few = where(lane_numbers(few) == k, tree[k].value, few)
    for row in range(0, len(scores), _FEW):
        values = pick(few, convert(load(ids, row, _FEW), np.int32))
        store(scores, row, load(scores, row, _FEW) + convert(values, np.float64))


@inline
def _find_leaves(tree: Array, columns: Array, start: int, ids: Array) -> None:
    if len(tree) <= 256:
        _replay(tree, columns, start, ids, np.uint8)
    else:
        _replay(tree, columns, start, ids, np.uint16)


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
