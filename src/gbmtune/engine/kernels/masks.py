"""Sets of a tile's rows as bit masks, so that one vector operation acts on all 512 rows.

Bit j of byte i stands for row j * MASK + i. In that order, eight vectors of bytes become the eight masks of their bits,
and back, by shifts within lanes alone.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import MASK, TABLE_MASKS, TILE
from gbmtune.engine.kernels.simd import filled, lane_numbers, load, prefetch, reinterpret, store, where

# A feature's table holds the rows whose bin's high four bits are at least 0 to 16, then those whose value is missing,
# and then those whose low four bits are above 0 to 15.
_NONE, _LOW = 16, 18


@inline
def mask_at(masks: Array, index: Any) -> Any:
    return load(masks, np.int64(index) * MASK, MASK)


@inline
def set_mask(masks: Array, index: Any, mask: Any) -> None:
    store(masks, np.int64(index) * MASK, mask)


@inline
def first_rows(like: Any, rows: int) -> Any:
    """The mask of a tile's first rows."""
    whole, rest = divmod(min(rows, TILE), MASK)
    return where(lane_numbers(like) < rest, (2 << whole) - 1, filled(like, (1 << whole) - 1))


@inline
def _swap_bits(a: Any, b: Any, distance: int, kept: int) -> tuple[Any, Any]:
    moved = ((a >> distance) ^ b) & kept
    return a ^ (moved << distance), b ^ moved


@inner
def transpose_bits(source: Array, first: int, target: Array, at: int) -> None:
    """Bit j of the k-th vector from source.flat[first] on becomes bit k of the j-th from target.flat[at] on."""
    for odd in range(2):
        for high in range(0, 8, 4):
            place = (high + 2 * odd) * MASK
            a, b = load(source, first + place, MASK), load(source, first + place + MASK, MASK)
            a, b = _swap_bits(reinterpret(a, np.uint64), reinterpret(b, np.uint64), 1, 0x5555555555555555)
            store(target, at + place, reinterpret(a, np.uint8))
            store(target, at + place + MASK, reinterpret(b, np.uint8))
    for place in range(at, at + 2 * MASK, MASK):
        a, b = load(target, place, MASK), load(target, place + 2 * MASK, MASK)
        c, d = load(target, place + 4 * MASK, MASK), load(target, place + 6 * MASK, MASK)
        a, b = _swap_bits(reinterpret(a, np.uint64), reinterpret(b, np.uint64), 2, 0x3333333333333333)
        c, d = _swap_bits(reinterpret(c, np.uint64), reinterpret(d, np.uint64), 2, 0x3333333333333333)
        a, c = _swap_bits(a, c, 4, 0x0F0F0F0F0F0F0F0F)
        b, d = _swap_bits(b, d, 4, 0x0F0F0F0F0F0F0F0F)
        store(target, place, reinterpret(a, np.uint8))
        store(target, place + 2 * MASK, reinterpret(b, np.uint8))
        store(target, place + 4 * MASK, reinterpret(c, np.uint8))
        store(target, place + 6 * MASK, reinterpret(d, np.uint8))


@inline
def goes_right(leaf: Any, columns: Array, at: int) -> Any:
    """The mask of the rows that this leaf's split sends right. Their bins begin at columns.flat[at]."""
    # AVX2 compares only signed bytes. Subtracting `missing_right` wraps bin 0 round to the top.
    shift = 128 - leaf.missing_right
    mask = filled(load(columns, at, MASK), 0)
    for bit in range(8):
        bins = reinterpret(load(columns, at + bit * MASK, MASK) + shift, np.int8)
        mask = mask | where(bins > leaf.threshold + shift, 1 << bit, filled(mask, 0))
    return mask


@inner
def fill_tables(columns: Array, start: int, tables: Array, bits: Array) -> None:
    """Make each feature's table for the tile that begins at this row. `bits` is scratch."""
    for feature in range(len(columns)):
        at, table = feature * columns.shape[1] + start, feature * TABLE_MASKS
        for ahead in range(TILE, 2 * TILE, MASK):
            prefetch(columns, at + ahead)
        transpose_bits(columns, at, bits, 0)
        none = filled(mask_at(bits, 0), 0)
        for half in range(2):
            first = table + (1 if half else _LOW)
            a, b = mask_at(bits, 4 * half), mask_at(bits, 4 * half + 1)
            c, d = mask_at(bits, 4 * half + 2), mask_at(bits, 4 * half + 3)
            for k, two in enumerate((a | b, b, a & b, none)):  # the rows whose low two bits are above k
                set_mask(tables, first + k, two | c | d)
                set_mask(tables, first + k + 4, two & c | d)
                set_mask(tables, first + k + 8, (two | c) & d)
                set_mask(tables, first + k + 12, two & c & d)
        set_mask(tables, table, none ^ 255)
        set_mask(tables, table + _NONE + 1, (mask_at(tables, table + 1) | mask_at(tables, table + _LOW)) ^ 255)


@inline
def goes_right_by_table(leaf: Any, tables: Array) -> Any:
    """As `goes_right`, from four masks of the feature's table in place of eight vectors of bins."""
    table = np.int64(leaf.feature) * TABLE_MASKS
    high, low = table + (leaf.threshold >> 4), table + _LOW + (leaf.threshold & 15)
    above = mask_at(tables, high + 1) | mask_at(tables, high) & mask_at(tables, low)
    return above | mask_at(tables, table + _NONE + leaf.missing_right)
