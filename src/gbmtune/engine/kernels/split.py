"""The search for a node's best split, over the eight features of a group at once.

`candidates` describes the features (see Workspace), and `at` is where the group's begin in it.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.cells import is_wide, minus, plus, unpack
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, BINS, DIRECTION, FEATURE, GROUP, Rules
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.kernels.simd import bits_of, convert, filled, join, lane, largest, load, unzip, where
from gbmtune.engine.kernels.vectormath import to_float

_NEARLY = 1 - 1e-5  # a margin, so that rounding in the division-free test never rejects a better split


def _float_sums(sums: Any) -> Any:
    """Narrow sums as float32, wide ones as float64."""


@overload(_float_sums, jit_options={"forceinline": True})
def _overload_float_sums(sums: Any) -> Any:
    form = (lambda sums: to_float(sums)) if sums.dtype == types.int64 else (lambda sums: convert(sums, np.float32))
    form.__annotations__["sums"] = Any  # numba wants the very same signature
    return form


@inline
def _score_terms(hessian: Any, gradient: Any, node_hessian: int, mean: float, l2: float) -> tuple[Any, Any]:
    """The left side's gradient minus what the node's mean would give it, and the product of the sides' Hessians + l2.

    A split's score is excess² / product. That is the usual GL²/HL + GR²/HR, up to terms that are the same for the whole
    node, but a large mean costs it no precision.
    """
    left = _float_sums(hessian) + l2
    return _float_sums(gradient) - left * mean, left * (_float_sums(node_hessian - hessian) + l2)


@inline
def _score(excess: Any, product: Any, hessian: Any, allowed: Any, signs: Any, node_hessian: int, rules: Rules) -> Any:
    """Each lane's score, or 0 where the split is not allowed. `signs` are the monotone constraints."""
    allowed = allowed & (hessian >= rules.min_hessian) & (hessian <= node_hessian - rules.min_hessian)
    return where(allowed & (excess * signs <= 0.0), excess * excess / product, 0.0)


@inline
def _keep_best(split: Any, candidates: Array, at: int, missing_right: int, score: Any, threshold: Any) -> int:
    """If a lane beats `split`, take it and return its place in the group, or else -1. The caller sets the sums.

    Of equals, the first feature wins, then missing values on the left, and then the lowest threshold.
    """
    top = largest(score)
    if top <= 0.0 or top < split.score:
        return -1
    rank = where(score == top, (simd.lane_numbers(threshold) & (GROUP - 1)) * BINS + threshold, NEVER)
    member, lowest = divmod(np.int64(-largest(0 - rank)), BINS)
    if top == split.score and candidates[FEATURE, at + member] >= split.feature:
        return -1
    split.score, split.feature = top, candidates[FEATURE, at + member]
    split.threshold, split.missing_right = lowest, missing_right
    return member  # type: ignore[return-value]


@inline
def _set_sums(split: Any, member: int, count: Any, hessian: Any, gradient: Any, rules: Rules) -> None:
    split.tally = np.int64(lane(hessian, member)) << rules.count_bits | lane(count, member)
    split.gradient = lane(gradient, member)


@inner
def try_all_thresholds(
    histogram: Array, bins: int, node: Any, rules: Rules, candidates: Array, at: int, split: Any
) -> None:
    """Scan all bins, with missing values left and then right. A vector holds two thresholds of each feature."""
    least, direction = load(candidates, at, GROUP), load(candidates, DIRECTION * candidates.shape[1] + at, GROUP)
    if not bits_of(least < NEVER):
        return
    missing = load(histogram, 0, BIN_SIZE)
    has_missing = (unzip(join(missing, missing))[0] & rules.count_mask) > 0
    fewest_left = convert(join(least, least), histogram)
    zero = filled(fewest_left, 0)
    signs = convert(join(direction, direction), _float_sums(zero))
    most_left, node_hessian = (node.tally & rules.count_mask) - rules.min_samples, node.tally >> rules.count_bits
    mean = node.gradient / (node_hessian + 2 * rules.l2)

    for missing_right in range(2 if bits_of(has_missing) else 1):
        sums = first = minus(filled(missing, 0), missing) if missing_right else filled(missing, 0)
        if missing_right:
            fewest_left = where(has_missing, fewest_left, NEVER)
        best, best_place = _float_sums(zero), zero
        to_beat = filled(best, split.score * _NEARLY)
        for place in range(0, bins, 2):
            lower = plus(sums, load(histogram, place * BIN_SIZE, BIN_SIZE))
            sums = plus(lower, load(histogram, (place + 1) * BIN_SIZE, BIN_SIZE))
            tally, gradient = unzip(join(lower, sums))
            count, hessian, gradient = unpack(tally, gradient, rules)
            excess, product = _score_terms(hessian, gradient, node_hessian, mean, rules.l2)
            # Most thresholds are far from the best so far, and this test needs neither a division nor the rules.
            if bits_of(excess * excess > product * to_beat):
                enough_rows = (count >= fewest_left) & (count <= most_left)
                score = _score(excess, product, hessian, enough_rows, signs, node_hessian, rules)
                better = score > best
                best, best_place = where(better, score, best), where(better, place, best_place)
                if is_wide(tally):  # dividing doubles is slow enough to repay raising the bar at once
                    to_beat = filled(best, max(split.score, largest(best)) * _NEARLY)
        member = _keep_best(split, candidates, at, missing_right, best, best_place + (simd.lane_numbers(zero) >> 3))
        if member >= 0:
            for place in range(split.threshold + 1):
                first = plus(first, load(histogram, place * BIN_SIZE, BIN_SIZE))
            tallies, gradients = unzip(first)
            counts, hessians, gradients = unpack(tallies, gradients, rules)
            _set_sums(split, member, counts, hessians, gradients, rules)


@inner
def try_cuts(
    count: Any, hessian: Any, gradient: Any, threshold: Any, missing_right: int, node: Any, rules: Rules,
    candidates: Array, at: int, split: Any,
) -> None:  # fmt: skip
    """Try one cut of each feature, given by the sums to its left."""
    signs = convert(load(candidates, DIRECTION * candidates.shape[1] + at, GROUP), _float_sums(count))
    allowed, node_hessian = (
        (load(candidates, at, GROUP) < NEVER) & (count >= rules.min_samples),
        node.tally >> rules.count_bits,
    )
    mean = node.gradient / (node_hessian + 2 * rules.l2)
    excess, product = _score_terms(hessian, gradient, node_hessian, mean, rules.l2)
    score = _score(excess, product, hessian, allowed, signs, node_hessian, rules)
    member = _keep_best(split, candidates, at, missing_right, score, threshold)
    if member >= 0:
        _set_sums(split, member, count, hessian, gradient, rules)


@inner
def try_random_thresholds(
    histogram: Array, bins: int, node: Any, rules: Rules, candidates: Array, at: int, split: Any
) -> None:
    """Try one threshold for each feature: the first with its drawn number of rows to the left, or else the last."""
    missing, fewest_left = load(histogram, 0, BIN_SIZE), convert(load(candidates, at, GROUP), histogram)
    zero, most_left = filled(fewest_left, 0), (node.tally & rules.count_mask) - rules.min_samples
    if not bits_of(fewest_left < NEVER):
        return

    for missing_right in range(2 if bits_of((unzip(missing)[0] & rules.count_mask) > 0) else 1):
        sums = minus(filled(missing, 0), missing) if missing_right else filled(missing, 0)
        threshold = tally = gradient = before = zero
        for bin_ in range(bins):
            sums = plus(sums, load(histogram, bin_ * BIN_SIZE, BIN_SIZE))
            next_tally, next_gradient = unzip(sums)
            count = next_tally & rules.count_mask
            moves = (before < fewest_left) & (before < count) & (count <= most_left)
            tally, gradient = where(moves, next_tally, tally), where(moves, next_gradient, gradient)
            threshold, before = where(moves, bin_, threshold), count
        count, hessian, gradient = unpack(tally, gradient, rules)
        try_cuts(count, hessian, gradient, threshold, missing_right, node, rules, candidates, at, split)


@inner
def finish_split(tallies: Array, step: int, bins: int, node: Any, rules: Rules, split: Any) -> None:
    """Work out a split's gain, and where values that the node's rows lack should go.

    tallies[step * bin] is 0 where that bin of the split's feature holds none of the rows.
    """
    rows, hessian = node.tally & rules.count_mask, (node.tally >> rules.count_bits) + rules.l2
    hessian_sum, squared = hessian + rules.l2, np.float64(node.gradient) ** 2
    rounding = 1e-13 * squared / hessian_sum  # what rounding errors alone can gain, even if all rows are alike
    if rules.spilled_bits:
        rounding += min(4 * rows / hessian, 16.0) * ((1 << 2 * rules.spilled_bits) + squared / hessian**2)
    if split.score * hessian_sum > rounding:
        split.gain = split.score * hessian_sum - squared * rules.l2 / (hessian_sum * hessian)

    if tallies[0] == 0:  # no missing value was seen here, so send them with the larger side
        split.missing_right = 2 * (split.tally & rules.count_mask) < rows
    if split.threshold > 0:  # cut in the middle of a run of empty bins
        above = split.threshold + 1
        while above < bins and tallies[above * step] == 0:
            above += 1
        split.threshold = (split.threshold + above - 1) // 2 if above < bins else BINS - 1
