"""Applying trees to binned rows, a tile at a time.

Each leaf has a mask of its rows (see masks.py). A tree's splits are replayed in order, and each moves rows from one
mask to another, so nothing branches. The masks then become each row's leaf number, by which its value is looked up.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import MASK, STEP, TILE, Replay
from gbmtune.engine.kernels.masks import (
    fill_tables,
    first_rows,
    goes_right,
    goes_right_by_table,
    mask_at,
    set_mask,
    transpose_bits,
)
from gbmtune.engine.kernels.simd import convert, filled, gather, load, pick, prefetch, reinterpret, store

_LANES = 8  # the values of this many leaves fit in one register, where one instruction looks up eight rows


@inline
def move_rows(members: Array, parent: int, leaf: int, right: Any) -> None:
    rows = mask_at(members, parent)
    set_mask(members, leaf, rows & right)
    set_mask(members, parent, rows ^ (rows & right))


@inner
def _find_members(tree: Array, columns: Array, start: int, rows: int, members: Array, tables: Array) -> None:
    """Set the mask of each leaf's members, among so many rows from `start` on."""
    set_mask(members, 0, first_rows(mask_at(members, 0), rows))
    if len(tables):
        for k in range(1, len(tree)):
            leaf = tree[np.uint64(k)]
            move_rows(members, leaf.parent, k, goes_right_by_table(leaf, tables))
        return
    for k in range(1, len(tree)):
        leaf = tree[np.uint64(k)]
        at = np.int64(leaf.feature) * columns.shape[1] + start
        prefetch(columns, at + TILE + k * MASK % TILE)
        move_rows(members, leaf.parent, k, goes_right(leaf, columns, at))


@inline
def _number_rows(members: Array, leaves: int, ids: Array) -> None:
    """Use up the masks to write each row's leaf number: a tile of low bytes and, if needed, one of high bytes."""
    none, bit, size = filled(mask_at(members, 0), 0), 0, 2 * TILE if leaves > 256 else TILE
    while leaves > 1:  # eight masks give three bits of the number, and merge into one
        for k in range(8):
            set_mask(members, leaves + k, none)
        ones = twos = fours = none
        leaves = (leaves + 7) // 8
        for k in range(leaves):
            b, d = mask_at(members, 8 * k + 1), mask_at(members, 8 * k + 3)
            f, h = mask_at(members, 8 * k + 5), mask_at(members, 8 * k + 7)
            cd, gh = mask_at(members, 8 * k + 2) | d, mask_at(members, 8 * k + 6) | h
            upper = mask_at(members, 8 * k + 4) | f | gh
            ones, twos, fours = ones | b | d | f | h, twos | cd | gh, fours | upper
            set_mask(members, k, mask_at(members, 8 * k) | b | cd | upper)
        set_mask(ids, bit, ones)
        set_mask(ids, bit + 1, twos)
        set_mask(ids, bit + 2, fours)
        bit += 3
    for k in range(8):
        set_mask(ids, bit + k, none)
    for at in range(0, size, TILE):
        transpose_bits(ids, at, ids, at)


@inner
def add_values(tree: Array, members: Array, ids: Array, values: Array, scores: Array) -> None:
    """Add to each score the value of the leaf whose mask holds its row. The scores are a multiple of STEP."""
    for k in range(len(tree)):
        values[k] = tree[k].value
    _number_rows(members, len(tree), ids)
    if len(tree) > 256:
        for row in range(len(scores)):
            scores[row] += values[ids[row] + 256 * ids[TILE + row]]
    elif len(tree) > _LANES:
        for row in range(0, len(scores), _LANES):
            store(scores, row, load(scores, row, _LANES) + convert(gather(values, ids, row, _LANES), np.float64))
    else:
        # In one loop, LLVM would split the vector for the conversion, and then look up half of it row by row.
        table = load(values, 0, _LANES)
        for row in range(0, len(scores), _LANES):
            store(values, row, pick(table, convert(load(ids, row, _LANES), np.int32)))
        for row in range(0, len(scores), STEP):
            store(scores, row, load(scores, row, STEP) + convert(load(values, row, STEP), np.float64))


@kernel
def replay_forest(leaves: Array, starts: Array, columns: Array, raw: Array, own: Replay, start: int, stop: int) -> None:
    """Add these trees to raw[:, start:stop], the first to output 0. Both ends are multiples of STEP."""
    for first in range(start, stop, TILE):
        if len(own.tables):
            fill_tables(columns, first, own.tables, own.ids)
        for output in range(len(raw)):  # one at a time, so that its scores stay in the cache
            scores = raw[output, first : min(stop, first + TILE)]
            for number in range(output, len(starts) - 1, len(raw)):
                tree = leaves[starts[number] : starts[number + 1]]
                _find_members(tree, columns, first, TILE, own.members, own.tables)
                add_values(tree, own.members, own.ids, own.values, scores)


@kernel
def count_covers(leaves: Array, starts: Array, columns: Array, rows: int, own: Replay) -> None:
    """Set the cover of each leaf of these trees to how many of the rows end in it."""
    for leaf in leaves[starts[0] : starts[-1]]:
        leaf.cover = 0
    for first in range(0, rows, TILE):
        if len(own.tables):
            fill_tables(columns, first, own.tables, own.ids)
        for number in range(len(starts) - 1):
            tree = leaves[starts[number] : starts[number + 1]]
            _find_members(tree, columns, first, rows - first, own.members, own.tables)
            for k in range(len(tree)):
                tree[k].cover += simd.total(simd.count_bits(reinterpret(mask_at(own.members, k), np.uint64)))
