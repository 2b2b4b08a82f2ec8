"""Applying a tree to binned rows. Its splits are replayed over a whole tile of leaf numbers, held in registers,
so no row walks the tree and nothing branches."""

import numpy as np

from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import TILE, Array
from gbmtune.engine.kernels.simd import convert, filled, lane_numbers, load, pick, prefetch, store, where

_FEW = 8


@inline
def _replay(tree: Array, columns: Array, start: int, ids: Array, dtype: type) -> None:
    stride = columns.shape[1]
    leaf_ids = filled(convert(load(columns, start, TILE), dtype), 0)
    for k in range(1, len(tree)):
        leaf = tree[k]
        at = np.int64(leaf.feature) * stride + start
        prefetch(columns, at + TILE + k * 64 % TILE)
        bins = load(columns, at, TILE) - leaf.missing_right  # 0 wraps to 255
        leaf_ids = where((bins > leaf.threshold - leaf.missing_right) & (leaf_ids == leaf.parent), k, leaf_ids)
    store(ids, 0, convert(leaf_ids, np.uint16))


@inner
def add_tree(tree: Array, columns: Array, start: int, stop: int, raw: Array, ids: Array) -> None:
    """Add the tree's values to raw[start:stop]. Both ends are multiples of STEP."""
    few = filled(convert(load(raw, start, _FEW), np.float32), 0.0)
    for k in range(min(len(tree), _FEW)):
        few = where(lane_numbers(few) == k, tree[k].value, few)
    for first in range(start, stop, TILE):
        if len(tree) <= 256:
            _replay(tree, columns, first, ids, np.uint8)
        else:
            _replay(tree, columns, first, ids, np.uint16)
        scores = raw[first : min(stop, first + TILE)]
        if len(tree) <= _FEW:  # the values fit in one register, and looking eight of them up is one instruction
            for row in range(0, len(scores), _FEW):
                values = pick(few, convert(load(ids, row, _FEW), np.int32))
                store(scores, row, load(scores, row, _FEW) + convert(values, np.float64))
        else:
            for row in range(len(scores)):
                scores[row] += tree[ids[row]].value
