"""Each row's gradient in fixed point. Integer sums are exact, so no order of rows or of threads changes them.

A cell is a pair (tally, gradient). The tally is (Hessian << count_bits) + rows or, if all Hessians are 1, the rows.
A wide cell is two int64s. A narrow cell is two int32s that are added as one int64. If it holds a Hessian, its tally
spills into the second int32, whose gradient is a multiple of 2**spilled_bits. numba compiles once for each width.

Only histograms hold wide cells. A row always takes eight bytes: a narrow cell, or its scaled Hessian and gradient as
float32, from which its wide cell is made when it is read.
"""

from typing import Any

import numpy as np
from numba import types

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import STEP, Rows, Rules, Scales, Settings
from gbmtune.engine.kernels.sampling import mix, thin, uniform
from gbmtune.engine.kernels.simd import convert, filled, load, reinterpret, store, total, where
from gbmtune.engine.kernels.vectormath import round_to_integer

# For each mask of eight bits, the positions of the set bits, followed by the others.
POSITIONS = np.argsort(1 - (np.arange(256)[:, None] >> np.arange(8) & 1), axis=1, kind="stable").astype(np.uint8)


@simd.define_intrinsic
def is_wide(cells: Any) -> Any:
    """Whether an array or vector holds wide cells. It is a constant, so that the other branch is compiled away."""
    return types.boolean, lambda context, *_: context.get_constant(types.boolean, cells.dtype == types.int64)


@inline
def plus(a: Any, b: Any) -> Any:
    return reinterpret(reinterpret(a, np.int64) + reinterpret(b, np.int64), a)


@inline
def minus(a: Any, b: Any) -> Any:
    return reinterpret(reinterpret(a, np.int64) - reinterpret(b, np.int64), a)


@inline
def row_cell(cells: Array, row: Any, histogram: Array, count_bits: int) -> Any:
    """A row's cell, in the type of the histogram."""
    pair = load(cells, np.uint64(row) * np.uint64(2), 2)
    if not is_wide(histogram):
        return convert(pair, histogram)
    fixed = round_to_integer(convert(reinterpret(pair, np.float32), np.float64))
    is_tally = 1 - simd.lane_numbers(fixed)
    return convert((fixed << is_tally * count_bits) + is_tally, histogram)


@inline
def unpack(tally: Any, gradient: Any, rules: Rules) -> tuple[Any, Any, Any]:
    """The rows, Hessians and gradients in vectors of cells' two halves."""
    if is_wide(tally):
        return tally & rules.count_mask, tally >> rules.count_bits, gradient
    if rules.count_bits == 0:
        return tally, tally, gradient
    spilled = gradient & (1 << rules.spilled_bits) - 1
    return tally & rules.count_mask, tally >> rules.count_bits | spilled << 32 - rules.count_bits, gradient - spilled


@inline
def _power_of_two(size: float) -> Any:
    """The largest that is not above `size`."""
    return np.int64(np.float64(size).view(np.int64) & -(2**52)).view(np.float64)


@inline
def fixed_point_scales(train: Rows, output: int, thinning: float, settings: Settings, wide: bool) -> Scales:
    """The largest factors with which no sum over rows can overflow."""
    gradient = hessian = 1e-200 if wide else 1e-25
    for stripe in range(len(train.magnitudes)):
        gradient += train.magnitudes[stripe, output, 0]
        hessian += train.magnitudes[stripe, output, 1]
    added = thinning * gradient  # the most that thinning adds to the gradients' sum; to the Hessians', twice that
    gradient, hessian = gradient + added, hessian + 2 * added
    if wide:  # powers of two, so that a scaled float32 loses nothing
        room = 2.0 ** min(50, 62 - settings.count_bits)
        return Scales(_power_of_two(2.0**50 / gradient), _power_of_two(room / hessian), added / train.size)
    room = 0.95 * 2.0 ** (32 + settings.spilled_bits - settings.count_bits)  # the margins allow for rounding
    return Scales(1.9 * 2**30 / gradient, room / hessian if settings.count_bits else 1.0, added / train.size)


@inline
def _rounded(values: Any, noise: Any) -> Any:
    """To int32. Noise of a half rounds to the nearest; uniform noise keeps the expectation of every sum."""
    return convert(where(values < 0.0, values - noise, values + noise), np.int32)


@inner
def pack_cells(
    derivatives: Array, scales: Scales, count_bits: int, spilled_bits: int, key: int, drawn: Array, cells: Array,
    histograms: Array, rows: Array, start: int, stop: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Make these rows' cells and list the sampled rows from rows[start] on. Returns the list's end and its sums."""
    end: Any = start
    zero = hessians = gradients = filled(load(histograms, 0, STEP), 0)
    for at in range(start, stop, STEP):
        gradient, hessian = load(derivatives, 2 * at, STEP), load(derivatives, 2 * at + STEP, STEP)
        chosen = convert(load(drawn, at, STEP), np.int32) > 0
        noise = mix(key, -at - 1) if count_bits else 0
        if scales.thinning_threshold > 0.0:
            kept, weight = thin(gradient, scales.thinning_threshold, noise >> 31)
            chosen, gradient, hessian = chosen & kept, gradient * weight, hessian * weight
        if is_wide(histograms):
            scaled = convert(hessian, np.float64) * scales.hessian, convert(gradient, np.float64) * scales.gradient
            weights, fixed = convert(round_to_integer(scaled[0]), zero), convert(round_to_integer(scaled[1]), zero)
            pairs = reinterpret(simd.interleave(convert(scaled[0], np.float32), convert(scaled[1], np.float32)), cells)
        elif count_bits:
            gradient, dither = gradient * (scales.gradient / (1 << spilled_bits)), uniform(gradient, noise)
            fixed = convert(_rounded(gradient, dither), zero) << spilled_bits
            weights = convert(_rounded(hessian * scales.hessian, dither), zero)
            pairs = convert(simd.interleave((weights << count_bits) + 1, fixed + (weights >> 32 - count_bits)), cells)
        else:
            fixed, weights = convert(_rounded(gradient * scales.gradient, 0.5), zero), zero
            pairs = convert(simd.interleave(zero + 1, fixed), cells)
        store(cells, 2 * at, pairs)
        hessians, gradients = hessians + where(chosen, weights, 0), gradients + where(chosen, fixed, 0)
        for half, eight in enumerate(simd.halves(chosen)):
            store(rows, end, convert(load(POSITIONS, simd.bits_of(eight) * np.uint64(8), 8), rows) + (at + 8 * half))
            end += np.int64(simd.count_true(eight))
    return end, (np.int64(total(hessians)) << count_bits) + end - start, np.int64(total(gradients))  # type: ignore[return-value]
