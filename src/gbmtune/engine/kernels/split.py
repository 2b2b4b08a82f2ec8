"""The search for a node's best split, over the eight features of a group at once."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.histogram import is_wide
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, BINS, GROUP, Rules, Settings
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
def _score_terms(tally: Any, gradient: Any, rules: Rules, hessian_sum: float, mean: float) -> tuple[Any, Any, Any]:
    """The left side's gradient minus what the node's mean gradient would give it, and each side's Hessian plus l2.

    A split's score is excess² / (left * right). That is the usual GL²/HL + GR²/HR, up to terms that are the same for
    the whole node, but a large mean costs it no precision.
    """
    left = _float_sums(tally >> rules.count_bits if is_wide(tally) else tally) + rules.l2
    return _float_sums(gradient) - left * mean, left, hessian_sum - left


@inline
def _score(excess: Any, left: Any, right: Any, allowed: Any, signs: Any, rules: Rules, weighted: bool) -> Any:
    """Each lane's score, or 0 where the split is not allowed. `signs` are the monotone constraints."""
    if weighted:
        least = rules.min_hessian + rules.l2
        allowed = allowed & (left >= least) & (right >= least)
    return where(allowed & (excess * signs <= 0.0), excess * excess / (left * right), 0.0)


@inline
def _keep_best(
    split: Any, group: int, missing_right: int, score: Any, threshold: Any, tally: Any, gradient: Any
) -> None:
    """Take the best lane, if it beats `split`. Of equals, the first feature and then the lowest threshold wins."""
    top = largest(score)
    if top > split.score:
        rank = where(score == top, (simd.lane_numbers(threshold) & (GROUP - 1)) * BINS + threshold, NEVER)
        at = simd.total(where(rank == -largest(0 - rank), simd.lane_numbers(rank), 0))
        split.score, split.feature, split.missing_right = top, group * GROUP + at % GROUP, missing_right
        split.threshold, split.tally, split.gradient = lane(threshold, at), lane(tally, at), lane(gradient, at)


@inner
def _try_all_thresholds(
    histogram: Array, group: int, bins: int, node: Any, rules: Rules, min_left: Array, directions: Array, split: Any
) -> None:
    """Scan all bins, with missing values left and then right. A vector holds two thresholds of each feature."""
    missing = load(histogram, 0, BIN_SIZE)
    has_missing = unzip(join(missing, missing))[0] > 0
    least, direction = load(min_left, group * GROUP, GROUP), load(directions, group * GROUP, GROUP)
    if not bits_of(least < NEVER):
        return
    fewest_left = convert(join(least, least), histogram)
    zero = filled(fewest_left, 0)
    signs = convert(join(direction, direction), _float_sums(zero))
    most_left = (node.tally & rules.count_mask) - rules.min_samples
    hessian_sum = (node.tally >> rules.count_bits) + 2 * rules.l2
    mean = node.gradient / hessian_sum

    for missing_right in range(2 if bits_of(has_missing) else 1):
        sums = 0 - missing if missing_right else filled(missing, 0)
        if missing_right:
            fewest_left = where(has_missing, fewest_left, NEVER)
        threshold = simd.lane_numbers(zero) >> 3
        best, best_threshold, best_tally, best_gradient = _float_sums(zero), zero, zero, zero
        to_beat = filled(best, split.score * _NEARLY)
        for at in range(0, bins * BIN_SIZE, 2 * BIN_SIZE):
            lower = sums + load(histogram, at, BIN_SIZE)
            sums = lower + load(histogram, at + BIN_SIZE, BIN_SIZE)
            tally, gradient = unzip(join(lower, sums))
            count = tally & rules.count_mask if is_wide(tally) else tally
            excess, left, right = _score_terms(tally, gradient, rules, hessian_sum, mean)
            enough_rows = (count >= fewest_left) & (count <= most_left)
            # Dividing doubles is slow enough that it pays to ask first whether any lane could win.
            if not is_wide(tally) or bits_of(enough_rows & (excess * excess > left * right * to_beat)):
                score = _score(excess, left, right, enough_rows, signs, rules, is_wide(tally))
                better = score > best
                best, best_threshold = where(better, score, best), where(better, threshold, best_threshold)
                best_tally, best_gradient = where(better, tally, best_tally), where(better, gradient, best_gradient)
                to_beat = filled(best, max(split.score, largest(best)) * _NEARLY)
            threshold = threshold + 2
        _keep_best(split, group, missing_right, best, best_threshold, best_tally, best_gradient)


@inner
def _try_random_thresholds(
    histogram: Array, group: int, bins: int, node: Any, rules: Rules, min_left: Array, directions: Array, split: Any
) -> None:
    """Try one threshold for each feature: the first with `min_left` rows to its left, or else the last."""
    missing = load(histogram, 0, BIN_SIZE)
    fewest_left = convert(load(min_left, group * GROUP, GROUP), histogram)
    zero = filled(fewest_left, 0)
    signs = convert(load(directions, group * GROUP, GROUP), _float_sums(zero))
    most_left = (node.tally & rules.count_mask) - rules.min_samples
    hessian_sum = (node.tally >> rules.count_bits) + 2 * rules.l2
    if not bits_of(fewest_left < NEVER):
        return

    for missing_right in range(2 if bits_of(unzip(missing)[0] > 0) else 1):
        sums = 0 - missing if missing_right else filled(missing, 0)
        threshold = tally = gradient = before = zero
        for bin_ in range(bins):
            sums = sums + load(histogram, bin_ * BIN_SIZE, BIN_SIZE)
            next_tally, next_gradient = unzip(sums)
            count = next_tally & rules.count_mask
            moves = (before < fewest_left) & (before < count) & (count <= most_left)
            tally, gradient = where(moves, next_tally, tally), where(moves, next_gradient, gradient)
            threshold, before = where(moves, bin_, threshold), count
        enough_rows = (fewest_left < NEVER) & ((tally & rules.count_mask) >= rules.min_samples)
        excess, left, right = _score_terms(tally, gradient, rules, hessian_sum, node.gradient / hessian_sum)
        score = _score(excess, left, right, enough_rows, signs, rules, True)
        _keep_best(split, group, missing_right, score, threshold, tally, gradient)


@inline
def search_group(
    histogram: Array, group: int, bins: int, node: Any, settings: Settings, rules: Rules, min_left: Array,
    directions: Array, split: Any,
) -> None:  # fmt: skip
    """Replace `split` if a feature of this group, whose histogram this is, gives a better one."""
    if settings.random_thresholds:
        _try_random_thresholds(histogram, group, bins, node, rules, min_left, directions, split)
    else:
        _try_all_thresholds(histogram, group, bins, node, rules, min_left, directions, split)


@inner
def finish_split(tallies: Array, step: int, bins: int, node: Any, rules: Rules, split: Any) -> None:
    """Work out a split's gain, and where values that the node's rows lack should go.

    tallies[step * bin] is 0 where that bin of the split's feature holds none of the rows.
    """
    hessian = (node.tally >> rules.count_bits) + rules.l2
    hessian_sum, squared = hessian + rules.l2, np.float64(node.gradient) ** 2
    if split.score * hessian_sum > 1e-13 * squared / hessian_sum:  # a smaller score is rounding error
        split.gain = split.score * hessian_sum - squared * rules.l2 / (hessian_sum * hessian)

    if tallies[0] == 0:  # no missing value was seen here, so send them with the larger side
        split.missing_right = 2 * (split.tally & rules.count_mask) < (node.tally & rules.count_mask)
    if split.threshold > 0:  # cut in the middle of a run of empty bins
        above = split.threshold + 1
        while above < bins and tallies[above * step] == 0:
            above += 1
        split.threshold = (split.threshold + above - 1) // 2 if above < bins else BINS - 1
