"""Applying a tree to binned rows. Its splits are replayed over a whole tile of leaf numbers, held in registers,
so no row walks the tree and nothing branches."""

import numpy as np

from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import TILE, Array
from gbmtune.engine.kernels.simd import convert, filled, load, store, where


@inline
def _replay(tree: Array, columns: Array, start: int, ids: Array, dtype: type) -> None:
    stride = columns.shape[1]
    leaf_ids = new = filled(convert(load(columns, start, TILE), dtype), 0)
    for k in range(1, len(tree)):
        leaf, new = tree[k], new + 1
        bins = load(columns, np.int64(leaf.feature) * stride + start, TILE) - leaf.missing_right  # 0 wraps to 255
        leaf_ids = where((leaf_ids == leaf.parent) & (bins > leaf.threshold - leaf.missing_right), new, leaf_ids)
    store(ids, 0, convert(leaf_ids, np.uint16))


@inner
def add_tree(tree: Array, columns: Array, start: int, stop: int, raw: Array, ids: Array) -> None:
    """Add the tree's values to raw[start:stop], a range of whole tiles."""
    for first in range(start, stop, TILE):
        if len(tree) <= 256:
            _replay(tree, columns, first, ids, np.uint8)
        else:
            _replay(tree, columns, first, ids, np.uint16)
        scores = raw[first : first + TILE]
        for row in range(TILE):
            scores[row] += tree[ids[row]].value
