"""Slow, obvious numpy versions of what the engine does."""

import itertools
import math

import numpy as np


def best_split(X, g, h, rows, min_samples, l2):
    """(gain, rows that go left), trying every threshold of every column, with missing values on either side."""

    def worth(side):
        return g[side].sum() ** 2 / (h[side].sum() + l2)

    best = (1e-12, None)
    for column in X[rows].T:
        for value, missing_left in itertools.product([-np.inf, *np.unique(column[~np.isnan(column)])], (True, False)):
            left = np.where(np.isnan(column), missing_left, column <= value)
            if min(left.sum(), (~left).sum()) >= min_samples:
                gain = worth(rows[left]) + worth(rows[~left]) - worth(rows)
                if gain > best[0]:
                    best = (gain, left)
    return best


def grow(X, g, h, rows, depth, min_samples, l2=0.0, max_leaves=math.inf):
    """The rows of each leaf, always making the best split of any leaf next."""

    def leaf(own, level):
        return (*(best_split(X, g, h, own, min_samples, l2) if level < depth else (0, None)), own, level)

    leaves = [leaf(rows, 0)]
    while len(leaves) < max_leaves and any(left is not None for _, left, _, _ in leaves):
        _, left, own, level = leaves.pop(int(np.argmax([gain for gain, *_ in leaves])))
        leaves += [leaf(own[left], level + 1), leaf(own[~left], level + 1)]
    return [own for _, _, own, _ in leaves]


def boost(X, start, derivatives, options, weights=None):
    """Raw training scores [outputs, rows] of Newton boosting on all rows. derivatives(raw) gives -gradient, Hessian."""
    weights = np.ones(len(X)) if weights is None else weights / weights.mean()
    raw = np.zeros(len(X)) + (start if np.ndim(start) == 2 else np.reshape(start, (-1, 1)))
    for _ in range(options.rounds):
        gradients, hessians = (np.broadcast_to(term, raw.shape) * weights for term in derivatives(raw))
        for scores, g, h in zip(raw, gradients, hessians, strict=True):
            limits = options.tree_depth, options.min_samples, options.l2, options.max_leaves
            for rows in grow(X, g, h, np.arange(len(X)), *limits):
                scores[rows] += options.learning_rate * g[rows].sum() / (h[rows].sum() + options.l2)
    return raw


def trees_of(forest):
    return [forest.leaves[a:b] for a, b in itertools.pairwise(forest.starts)]


def bins_of(forest, row):
    edges = forest.edges
    pairs = zip(row[edges.sources], edges.table[:, :256], strict=True)
    return [0 if np.isnan(value) else 1 + int(np.searchsorted(own, value)) for value, own in pairs]


def goes_right(split, bins):
    bin_ = bins[split["feature"]]
    return bool(split["missing_right"]) if bin_ == 0 else bin_ > split["threshold"]


def leaf_of(tree, bins):
    leaf = 0
    for k in range(1, len(tree)):
        if tree[k]["parent"] == leaf and goes_right(tree[k], bins):
            leaf = k
    return leaf


def expected_value(tree, bins, known, leaf=0, after=0):
    """(value, cover) below a leaf number from split `after` on, averaging by cover over features not `known`."""
    for k in range(after + 1, len(tree)):
        if tree[k]["parent"] == leaf:
            sides = [expected_value(tree, bins, known, side, k) for side in (leaf, k)]
            cover = sides[0][1] + sides[1][1]
            if tree[k]["feature"] in known:
                return sides[int(goes_right(tree[k], bins))][0], cover
            return sum(value * own for value, own in sides) / cover, cover
    return float(tree[leaf]["value"]), float(tree[leaf]["cover"])


def shapley_values(forest, row):
    """By the definition, over all orders of the features; in the order of the matrix's columns."""
    bins, features = bins_of(forest, row), range(len(forest.edges.sources))
    subsets = [frozenset(s) for size in range(len(features) + 1) for s in itertools.combinations(features, size)]
    worth = {known: sum(expected_value(tree, bins, known)[0] for tree in trees_of(forest)) for known in subsets}
    values = np.zeros(len(row))
    for order in itertools.permutations(features):
        for at, feature in enumerate(order):
            values[forest.edges.sources[feature]] += worth[frozenset(order[: at + 1])] - worth[frozenset(order[:at])]
    return values * forest.step / math.factorial(len(features))
