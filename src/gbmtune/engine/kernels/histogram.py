"""Histograms of fixed-point gradients. Integer sums are exact, so no order of rows or of threads changes them.

A cell is a pair (tally, gradient). A narrow cell is two int32s, added as one int64, and its tally counts rows. A wide
cell is two int64s, and its tally is (Hessian << count_bits) + rows. numba compiles the kernels once for each width.
"""

from typing import Any

import numpy as np
from numba import types

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, GROUP_SIZE, STEP, Rows, Scales
from gbmtune.engine.kernels.sampling import mix, thin
from gbmtune.engine.kernels.simd import convert, filled, load, prefetch, reinterpret, store, total, where
from gbmtune.engine.kernels.vectormath import round_to_integer

AHEAD = 24  # how many rows ahead to prefetch
# For each mask of eight bits, the positions of the set bits, followed by the others.
_POSITIONS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), axis=1, kind="stable").astype(np.uint8)
_SET_BITS = np.bitwise_count(np.arange(256))


@simd.define_intrinsic
def is_wide(cells: Any) -> Any:
    """Whether an array or vector holds wide cells. It is a constant, so that the other branch is compiled away."""
    return types.boolean, lambda context, *_: context.get_constant(types.boolean, cells.dtype == types.int64)


@inline
def fixed_point_scales(train: Rows, output: int, thinning: float, count_bits: int) -> Scales:
    """The largest factors with which no sum over rows can overflow."""
    gradient = hessian = 1e-200
    for stripe in range(len(train.magnitudes)):
        gradient += train.magnitudes[stripe, output, 0]
        hessian += train.magnitudes[stripe, output, 1]
    if count_bits == 0:
        return Scales(1.9 * 2**30 / gradient, 1.0, 0.0)
    added = thinning * gradient  # the most that thinning adds to the gradients' sum; to the Hessians', twice that
    hessian_room = 1 << min(50, 62 - count_bits)
    return Scales(2.0**50 / (gradient + added), hessian_room / (hessian + 2 * added), added / train.size)


@inner
def pack_cells(
    derivatives: Array, scales: Scales, count_bits: int, key: int, drawn: Array, cells: Array,
    rows: Array, start: int, stop: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Make these rows' cells and list the sampled rows from rows[start] on. Returns the list's end and its sums."""
    end: Any = start
    tallies = sums = filled(load(cells, 0, STEP), 0)
    for at in range(start, stop, STEP):
        place, chosen = at // STEP * derivatives.shape[1], load(drawn, at, STEP) > 0
        gradient, tally = load(derivatives, place, STEP), filled(sums, 1)
        if is_wide(cells):
            hessian = load(derivatives, place + STEP, STEP)
            if scales.thinning_threshold > 0.0:
                kept, weight = thin(gradient, scales.thinning_threshold, mix(key, -at - 1))
                chosen, gradient, hessian = chosen & kept, gradient * weight, hessian * weight
            fixed = convert(round_to_integer(convert(hessian, np.float64) * scales.hessian), cells)
            tally = tally + (fixed << count_bits)
        fixed = convert(round_to_integer(convert(gradient, np.float64) * scales.gradient), cells)
        store(cells, 2 * at, simd.interleave(tally, fixed))
        tallies, sums = tallies + where(chosen, tally, 0), sums + where(chosen, fixed, 0)
        for first in range(0, STEP, 8):
            eight = simd.bits_of(chosen) >> np.uint64(first) & np.uint64(255)
            store(rows, end, convert(load(_POSITIONS, eight * np.uint64(8), 8), rows) + (at + first))
            end += np.int64(_SET_BITS[eight])
    return end, np.int64(total(tallies)), np.int64(total(sums))  # type: ignore[return-value]


@inline
def add_cell(histogram: Array, at: Any, cell: Any) -> None:
    store(histogram, at, reinterpret(reinterpret(load(histogram, at, 2), np.int64) + cell, histogram))


@inline
def _add_to_bin(histogram: Array, group: Any, member: int, bin_: int, cell: Any) -> None:
    add_cell(histogram, group + np.uint64(bin_) * np.uint64(BIN_SIZE) + np.uint64(2 * member), cell)


@inner
def accumulate(
    histogram: Array, panel: Array, first: int, features: int, rows: Array, cells: Array, subtract: bool
) -> None:
    """Add or subtract these rows' cells for `features` features, which begin at column `first` of the panel."""
    width, groups, rest = np.uint64(panel.shape[1]), np.uint64(features // GROUP), features % GROUP
    bins, last = panel[0, first:], len(rows) - 1
    for k in range(len(rows)):
        ahead = np.uint64(rows[np.uint64(min(k + AHEAD, last))])
        prefetch(bins, ahead * width)
        prefetch(cells, ahead * np.uint64(2))
        row = rows[k]
        cell = reinterpret(load(cells, np.uint64(row) * np.uint64(2), 2), np.int64)
        cell = 0 - cell if subtract else cell
        column, group = np.uint64(first), np.uint64(0)
        for _ in range(groups):
            for member in range(GROUP):
                _add_to_bin(histogram, group, member, panel[row, column + np.uint64(member)], cell)
            column += np.uint64(GROUP)
            group += np.uint64(GROUP_SIZE)
        for member in range(GROUP - 1):  # a fixed count unrolls
            if member >= rest:
                break
            _add_to_bin(histogram, group, member, panel[row, column + np.uint64(member)], cell)


@inline
def clear(histogram: Array, group: int, bins: int) -> None:
    zero = filled(load(histogram, 0, BIN_SIZE), 0)
    for bin_ in range(bins):
        store(histogram, group * GROUP_SIZE + bin_ * BIN_SIZE, zero)


@inner
def combine(result: Array, a: Array, b: Array, subtract: bool, group: int, bins: int) -> None:
    """result = a + b or a - b, for one group of features."""
    for bin_ in range(bins):
        at = group * GROUP_SIZE + bin_ * BIN_SIZE
        x, y = load(a, at, BIN_SIZE), load(b, at, BIN_SIZE)
        store(result, at, x - y if subtract else x + y)
