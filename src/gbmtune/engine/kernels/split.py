"""The search for a node's best split, over the eight features of a group at once."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from gbmtune.engine.kernels.histogram import is_wide
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, BINS, GROUP, GROUP_SIZE, Array
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.kernels.simd import bits_of, convert, filled, lane, largest, load, unzip, where
from gbmtune.engine.kernels.vectormath import to_float

_NEARLY = 1 - 1e-5  # so that rounding in the quick test never hides a split, whichever were seen before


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
def _fraction(tally: Any, gradient: Any, rules: Rules, both: float, mean: float) -> tuple[Any, Any, Any]:
    """The left side's excess of gradient over the node's mean, and each side's Hessian.

    A split's score is excess² / (left * right). That is the usual GL²/HL + GR²/HR, up to terms that are the same for
    the whole node, but it does not lose its digits to the mean.
    """
    left = _real(tally >> rules.count_bits if is_wide(tally) else tally) + rules.l2
    return _real(gradient) - left * mean, left, both - left


@inline
def _score(excess: Any, left: Any, right: Any, enough_rows: Any, direction: Any, rules: Rules) -> Any:
    """0 where the split is not allowed."""
    least = rules.min_hessian + rules.l2
    allowed = enough_rows & (left >= least) & (right >= least) & (excess * direction <= 0.0)
    return where(allowed, excess * excess / (left * right), 0.0)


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
        if missing_right:
            least = where(missing_tally > 0, least, NEVER)
        if rules.random_thresholds:  # the first threshold with a random number of rows to its left, or the last
            for bin_ in range(1, bins):
                more_tally, more_gradient = unzip(load(histogram, start + bin_ * BIN_SIZE, BIN_SIZE))
                tally, gradient = tally + more_tally, gradient + more_gradient
                moves = ((best_tally & rules.count_mask) < least) & ((tally & rules.count_mask) <= most)
                best_tally, best_gradient = where(moves, tally, best_tally), where(moves, gradient, best_gradient)
                best_bin = where(moves & (more_tally > 0), bin_, best_bin)
            count = best_tally & rules.count_mask
            enough_rows = (least < NEVER) & (count >= rules.min_samples) & (count <= most)
            excess, left, right = _fraction(best_tally, best_gradient, rules, both, mean)
            best = _score(excess, left, right, enough_rows, direction, rules)
        else:
            bar = filled(best, split.score * _NEARLY)
            for bin_ in range(1, bins):
                count = tally & rules.count_mask if is_wide(tally) else tally
                enough_rows = (count >= least) & (count <= most)
                excess, left, right = _fraction(tally, gradient, rules, both, mean)
                if bits_of(enough_rows & (excess * excess > left * right * bar)):  # seldom, and with no division
                    score = _score(excess, left, right, enough_rows, direction, rules)
                    better = score > best
                    best, best_bin = where(better, score, best), where(better, bin_ - 1, best_bin)
                    best_tally, best_gradient = where(better, tally, best_tally), where(better, gradient, best_gradient)
                    bar = filled(best, max(split.score, largest(best)) * _NEARLY)
                more_tally, more_gradient = unzip(load(histogram, start + bin_ * BIN_SIZE, BIN_SIZE))
                tally, gradient = tally + more_tally, gradient + more_gradient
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
