"""Applying trees to a handful of rows, which is quicker by walking down from the roots than by replaying a tile."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import kernel

# A split, with all that a walk needs in one cache line. Each side leads to another fork, or else ends at a value.
FORK = np.dtype(
    [
        ("feature", np.uint32),
        ("shift", np.uint8),  # a row goes right if its bin less `shift`, as a byte, is above `limit`
        ("limit", np.uint8),
        ("goes_on", np.uint8, 2),
        ("next", np.uint32, 2),  # the index of a fork, or the bits of a float32
    ]
)
WALKERS = 512  # the trees that are walked together


@kernel
def link_splits(leaves: Array, starts: Array, links: Array) -> None:
    """Set links[k, 0] and links[k, 1] to the next split on the left and on the right of split k, or 0 at a leaf.

    links[0, 1] is the root's split.
    """
    for number in range(len(starts) - 1):
        tree, tree_links = leaves[starts[number] : starts[number + 1]], links[starts[number] : starts[number + 1]]
        for k in range(len(tree) - 1, 0, -1):
            tree_links[k, 0] = tree_links[tree[k].parent, 1]
            tree_links[tree[k].parent, 1] = k


@kernel
def make_forks(leaves: Array, starts: Array, links: Array, forks: Array) -> None:
    """Fill the zeroed forks. A tree's first fork is its root's split or, without one, leads left to its only value."""
    for number in range(len(starts) - 1):
        start, size = starts[number], starts[number + 1] - starts[number]
        forks[start].limit, forks[start].next[0] = 255, np.float32(leaves[start].value).view(np.uint32)
        for k in range(1, size):
            leaf, fork = leaves[start + k], forks[start + k - 1]
            fork.feature, fork.shift, fork.limit = leaf.feature, leaf.missing_right, leaf.threshold - leaf.missing_right
            for side in range(2):
                link, value = links[start + k, side], np.float32(leaves[start + (k if side else leaf.parent)].value)
                fork.goes_on[side], fork.next[side] = link > 0, start + link - 1 if link else value.view(np.uint32)


@kernel
def walk_forest(forks: Array, starts: Array, columns: Array, raw: Array, scratch: Array) -> None:
    """Add all trees to `raw`. Many trees take each step together, so no branch is guessed and cache misses overlap."""
    places, walking = scratch[0], scratch[1]
    for first in range(0, len(starts) - 1, WALKERS):
        trees = min(WALKERS, len(starts) - 1 - first)
        for row in range(raw.shape[1]):
            bins, count = columns[:, row], np.uint64(trees)
            for tree in range(trees):
                places[tree], walking[tree] = starts[first + tree], tree
            while count:
                before, count = count, np.uint64(0)
                for k in range(before):
                    walker = walking[k]
                    fork = forks[places[walker]]
                    side = np.uint64(np.uint8(bins[fork.feature] - fork.shift) > fork.limit)
                    places[walker], walking[count] = fork.next[side], walker
                    count += np.uint64(fork.goes_on[side])
            for output in range(len(raw)):
                total = raw[output, row]
                for tree in range((output - first) % len(raw), trees, len(raw)):
                    total += np.uint32(places[tree]).view(np.float32)
                raw[output, row] = total
