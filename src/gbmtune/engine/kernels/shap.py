"""Exact Shapley values of a forest, with absent features averaged out by the leaves' covers (TreeSHAP's game).

A leaf's value reaches a row through one factor for each feature on its path: `inside` (1 or 0) if the feature is
known, or the `share` of training rows that passed if it is not. Feature j's Shapley value for such a product is

    value * (inside_j - share_j) * integral(t from 0 to 1) product(k != j) (share_k * (1 - t) + inside_k * t)

The integrand is a polynomial, so Gauss's rule gives it exactly from half as many points as there are features.
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inner, kernel
from gbmtune.engine.kernels.layout import BINS
from gbmtune.engine.kernels.simd import filled, load, store, where

_LANES = 32

# What a leaf's path asks of one feature: a bin from `low` to `high`, or a missing value if `missing` is set.
CONDITION = np.dtype([(name, np.int64) for name in ("feature", "low", "high", "missing")] + [("share", np.float64)])
# Branch 2k is the left side of split k and 2k + 1 its right; branch 0 is the root. Entry k also describes leaf k.
BRANCH = np.dtype([("above", np.int64), ("leaf_branch", np.int64), ("share", np.float64), ("leaf_cover", np.float64)])


@inner
def _link_branches(tree: Array, branches: Array) -> None:
    branches[0].leaf_branch = 0
    for k in range(len(tree)):
        branches[k].leaf_cover = tree[k].cover
        if k:
            parent = branches[tree[k].parent]
            branches[2 * k].above = branches[2 * k + 1].above = parent.leaf_branch
            parent.leaf_branch, branches[k].leaf_branch = 2 * k, 2 * k + 1
    for k in range(len(tree) - 1, 0, -1):
        parent, right = branches[tree[k].parent], branches[k].leaf_cover
        branches[2 * k].share = parent.leaf_cover / (parent.leaf_cover + right)
        branches[2 * k + 1].share = right / (parent.leaf_cover + right)
        parent.leaf_cover += right


@inner
def _trace_path(tree: Array, branches: Array, leaf: int, path: Array) -> int:
    """Fill `path` with one condition for each feature above this leaf, and return their number."""
    length, branch = 0, branches[leaf].leaf_branch
    while branch and length < len(path):  # no grown tree is deeper
        split, at = tree[branch // 2], 0
        while at < length and path[at].feature != split.feature:
            at += 1
        condition = path[at]
        if at == length:
            condition.feature, condition.low, condition.high = split.feature, 1, BINS - 1
            condition.missing, condition.share = 1, 1.0
            length += 1
        if branch % 2:
            condition.low = max(condition.low, np.int64(split.threshold) + 1)
        else:
            condition.high = min(condition.high, np.int64(split.threshold))
        condition.missing &= split.missing_right == branch % 2
        condition.share *= branches[branch].share
        branch = branches[branch].above
    return length


@kernel
def add_shapley_values(
    leaves: Array, starts: Array, columns: Array, points: Array, weights: Array, branches: Array, path: Array,
    inside: Array, values: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Add to values[output, feature, start:stop]. Row n of `points` and `weights` is Gauss's rule of n points."""
    _, features, stride = values.shape
    for number in range(len(starts) - 1):
        tree, output = leaves[starts[number] : starts[number + 1]], number % len(values)
        _link_branches(tree, branches)
        for leaf in range(len(tree)):
            length = _trace_path(tree, branches, leaf, path)
            for j in range(length):
                condition = path[j]
                for at in range(start, stop, _LANES):
                    bins = load(columns, condition.feature * columns.shape[1] + at, _LANES)
                    seen = where((bins > condition.low - 1) & (condition.high >= bins), 1, filled(bins, 0))
                    store(inside, j * inside.shape[1] + at - start, where(bins == 0, condition.missing, seen))
            order = (length + 1) // 2
            for point in range(order):
                t, weight = points[order, point], weights[order, point] * tree[leaf].value
                for at in range(start, stop, _LANES):
                    product = filled(load(values, 0, _LANES), weight)
                    for j in range(length):
                        known = load(inside, j * inside.shape[1] + at - start, _LANES) > 0
                        absent = path[j].share * (1 - t)
                        product = product * where(known, absent + t, filled(product, absent))
                    for j in range(length):
                        known, share = load(inside, j * inside.shape[1] + at - start, _LANES) > 0, path[j].share
                        factor = where(known, (1 - share) / (share * (1 - t) + t), filled(product, -1 / (1 - t)))
                        place = (output * features + path[j].feature) * stride + at
                        store(values, place, load(values, place, _LANES) + product * factor)
