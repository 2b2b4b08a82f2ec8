"""Random thresholds without a histogram, for a panel of features at once.

The thresholds are those of `split.try_random_thresholds`. Each is found bit by bit, by counting the rows below a guess;
one more pass over the rows adds up each left side.
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BINS, GROUP, PANEL, Rules
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.kernels.simd import bits_of, convert, filled, halves, join, load, reinterpret, store, where
from gbmtune.engine.kernels.split import try_cuts

MOST_ROWS = 2**15 - 2  # rows are counted in int16
_TWO_ROWS = 2 * PANEL


@inline
def _count_below(panel: Array, rows: int, limits: Any) -> Any:
    """For each feature, the rows whose signed byte is below its limit."""
    both = join(limits, limits)
    counts = filled(convert(limits, np.int16), 0)
    for first in range(0, rows * PANEL, 255 * _TWO_ROWS):  # a byte counts no further
        part = filled(reinterpret(both, np.uint8), 0)
        for at in range(first, min(rows * PANEL, first + 255 * _TWO_ROWS), _TWO_ROWS):
            part = part + where(reinterpret(load(panel, at, _TWO_ROWS), np.int8) < both, 1, filled(part, 0))
        even, odd = halves(part)
        counts = counts + convert(even, np.int16) + convert(odd, np.int16)
    return counts


@inner
def try_random_cuts(
    panel: Array, terms: Array, bins: int, node: Any, rules: Rules, candidates: Array, features: int, sums: Array,
    split: Any,
) -> None:  # fmt: skip
    """`panel` holds the node's bins, which are used up, and `terms` each row's Hessian and gradient."""
    rows, drawn = node.tally & rules.count_mask, load(candidates, 0, PANEL)
    fewest_left = convert(where(drawn < NEVER, drawn, 0), np.int16)
    for missing_right in range(2):
        # AVX2 compares only signed bytes, so the bins are centred on 0. One step further, bin 0 wraps round to the top.
        lowest = filled(reinterpret(load(panel, 0, PANEL), np.int8), 127)
        for at in range(0, rows * PANEL, PANEL):
            centred = reinterpret(load(panel, at, PANEL), np.int8) - (1 if missing_right else 128)
            lowest = where(centred < lowest, centred, lowest)
            store(panel, at, reinterpret(centred, np.uint8))
        store(panel, rows * PANEL, filled(load(panel, 0, PANEL), 127))  # fills an odd pair, and is below no limit

        value, bit = filled(lowest, -128), BINS // 2  # that of the row whose rank is `fewest_left`
        below, up_to = filled(fewest_left, 0), filled(fewest_left, rows)
        while bit:
            if missing_right or bit < bins:
                count = _count_below(panel, rows, value + bit)
                is_short = count < fewest_left
                value = where(is_short, value + bit, value)
                below, up_to = where(is_short, count, below), where(is_short, up_to, count)
            bit //= 2
        goes_left = up_to <= rows - rules.min_samples
        limits = where(goes_left, value + 1, value)

        hessians = gradients = filled(load(sums, 0, PANEL), 0)
        if rules.count_bits:
            for row in range(rows):
                is_left = reinterpret(load(panel, row * PANEL, PANEL), np.int8) < limits
                hessians = hessians + where(is_left, terms[2 * row], filled(hessians, 0))
                gradients = gradients + where(is_left, terms[2 * row + 1], filled(gradients, 0))
        else:
            for row in range(rows):
                is_left = reinterpret(load(panel, row * PANEL, PANEL), np.int8) < limits
                gradients = gradients + where(is_left, terms[2 * row + 1], filled(gradients, 0))
        counts = convert(where(goes_left, up_to, below), sums)
        store(sums, 0, counts)
        store(sums, PANEL, hessians if rules.count_bits else counts)
        store(sums, 2 * PANEL, gradients)
        for at in range(0, features, GROUP):
            left, hessian = load(sums, at, GROUP), load(sums, PANEL + at, GROUP)
            gradient, unknown = load(sums, 2 * PANEL + at, GROUP), filled(left, 0)
            try_cuts(left, hessian, gradient, unknown, missing_right, node, rules, candidates, at, split)
        if not bits_of((lowest == -128) & (drawn < NEVER)):
            return
