"""The search for a node's best split, over the eight features of a group at once."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from gbmtune.engine.kernels.histogram import is_wide
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, BINS, GROUP, GROUP_SIZE, Array
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.kernels.simd import bits_of, convert, filled, lane, load, unzip, where
from gbmtune.engine.kernels.vectormath import to_float


class Rules(NamedTuple):
    """What limits a split, in one tree's fixed-point units."""

    count_bits: int
    count_mask: int
    min_samples: int
    min_hessian: float
    l2: float
    random_thresholds: bool


def _real(sums: Any) -> Any:
    """Narrow sums as float32, wide ones as float64."""


@overload(_real, jit_options={"forceinline": True})
def _real_for(sums: Any) -> Any:
    forms = {types.int32: lambda sums: convert(sums, np.float32), types.int64: lambda sums: to_float(sums)}
    form = forms[sums.dtype]
    form.__annotations__["sums"] = Any  # numba wants the very same signature
    return form


@inline
def _score(tally: Any, gradient: Any, direction: Any, rules: Rules, both: float, mean: float) -> Any:
    """A split's gain, up to terms that are the same for the whole node; 0 where it is not allowed.

    The usual GL²/HL + GR²/HR loses its digits to the node's mean. This is the same, with that mean taken out first.
    """
    left = _real(tally >> rules.count_bits if is_wide(tally) else tally) + rules.l2
    right = both - left
    excess = _real(gradient) - left * mean
    score = where(excess * direction > 0.0, 0.0, excess * excess / (left * right))
    if is_wide(tally):
        least = rules.min_hessian + rules.l2
        return where((left >= least) & (right >= least), score, 0.0)
    return score


@inner
def search_group(
    histogram: Array, group: int, bins: int, node: Any, rules: Rules, least_rows: Array, directions: Array, split: Any
) -> None:
    """Replace `split` if a feature of this group gives a better one."""
    start = group * GROUP_SIZE
    missing_tally, missing_gradient = unzip(load(histogram, start, BIN_SIZE))
    least = convert(load(least_rows, group * GROUP, GROUP), histogram)
    if not bits_of(least < NEVER):
        return
    most = (node.tally & rules.count_mask) - rules.min_samples
    both = (node.tally >> rules.count_bits) + 2 * rules.l2
    mean = node.gradient / both
    zero = filled(missing_tally, 0)
    direction = convert(load(directions, group * GROUP, GROUP), _real(zero))

    for missing_right in range(2 if bits_of(missing_tally > 0) else 1):
        tally, gradient = (zero, zero) if missing_right else (missing_tally, missing_gradient)
        best_tally, best_gradient, best_bin, best = tally, gradient, zero, _real(zero)
        if rules.random_thresholds:  # the first threshold with a random number of rows to its left, or the last
            for bin_ in range(1, bins):
                more_tally, more_gradient = unzip(load(histogram, start + bin_ * BIN_SIZE, BIN_SIZE))
                tally, gradient = tally + more_tally, gradient + more_gradient
                moves = (least > (best_tally & rules.count_mask)) & (most >= (tally & rules.count_mask))
                best_tally, best_gradient = where(moves, tally, best_tally), where(moves, gradient, best_gradient)
                best_bin = where(moves & (more_tally > 0), bin_, best_bin)
            count = best_tally & rules.count_mask
            allowed = (least < NEVER) & (count >= rules.min_samples) & (most >= count)
            best = where(allowed, _score(best_tally, best_gradient, direction, rules, both, mean), 0.0)
        else:
            threshold = zero
            for bin_ in range(1, bins):
                count = tally & rules.count_mask if is_wide(tally) else tally
                score = where(
                    (count >= least) & (most >= count), _score(tally, gradient, direction, rules, both, mean), 0.0
                )
                better = score > best
                best, best_bin = where(better, score, best), where(better, threshold, best_bin)
                best_tally, best_gradient = where(better, tally, best_tally), where(better, gradient, best_gradient)
                more_tally, more_gradient = unzip(load(histogram, start + bin_ * BIN_SIZE, BIN_SIZE))
                tally, gradient, threshold = tally + more_tally, gradient + more_gradient, threshold + 1
        if bits_of(best > split.score):
            for member in range(GROUP):
                if lane(best, member) > split.score:
                    split.score, split.feature = lane(best, member), group * GROUP + member
                    split.threshold, split.missing_right = lane(best_bin, member), missing_right
                    split.tally, split.gradient = lane(best_tally, member), lane(best_gradient, member)


@inner
def finish_split(histogram: Array, group_bins: Array, node: Any, rules: Rules, split: Any) -> None:
    """Work out the split's gain, and where values that the node's rows lack should go."""
    split.gain = 0.0
    if split.score == 0.0:
        return
    hessian = (node.tally >> rules.count_bits) + rules.l2
    both, squared = hessian + rules.l2, np.float64(node.gradient) ** 2
    if split.score * both > 1e-13 * squared / both:  # less is rounding error, in a node whose rows all agree
        split.gain = split.score * both - squared * rules.l2 / (both * hessian)

    start = split.feature // GROUP * GROUP_SIZE + split.feature % GROUP * 2
    if histogram[start] == 0:  # no missing value was seen here, so one follows most of the rows
        split.missing_right = 2 * (split.tally & rules.count_mask) < (node.tally & rules.count_mask)
    if split.threshold > 0:  # cut in the middle of a run of empty bins
        bins, above = group_bins[split.feature // GROUP], split.threshold + 1
        while above < bins and histogram[start + above * BIN_SIZE] == 0:
            above += 1
        split.threshold = (split.threshold + above - 1) // 2 if above < bins else BINS - 1
