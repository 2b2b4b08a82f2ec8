"""For permutation importance: running each tree many times over a tile of rows, with some features shuffled.

Each split is tested once, and every run that does not shuffle its feature reuses the mask (see masks.py).
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inner, kernel
from gbmtune.engine.kernels.layout import STEP, TILE, Replay
from gbmtune.engine.kernels.masks import goes_right, mask_at, set_mask
from gbmtune.engine.kernels.predict import add_values, move_rows
from gbmtune.engine.kernels.simd import filled, load, store


@inner
def _add_tested_tree(tree: Array, tests: Array, own: Replay, scores: Array) -> None:
    """Add a tree to a tile's scores. tests[k] masks the rows that split k sends right."""
    set_mask(own.members, 0, filled(mask_at(tests, 0), 255))
    for k in range(1, len(tree)):
        move_rows(own.members, tree[np.uint64(k)].parent, k, mask_at(tests, k))
    add_values(tree, own.members, own.ids, own.values, scores)


@kernel
def add_shuffled_trees(
    leaves: Array, starts: Array, columns: Array, shuffled: Array, replaced: Array, sums: Array,
    masks: Array, swapped: Array, own: Replay, unshuffled: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """When column c is shuffled, feature f has the bins shuffled[replaced[c, f], repeat], unless that index is -1.

    Each tree that uses the column is added to sums[c, repeat] with those bins, and to sums[c, -1] unshuffled.
    """
    tests, original = masks[0], masks[1]
    (_, repeats, stride), outputs = shuffled.shape, sums.shape[2]
    rounds = (len(starts) - 1) // outputs
    for first in range(start, stop, TILE):
        last = min(stop, first + TILE)
        for turn in range(rounds * outputs):
            output, round_ = divmod(turn, rounds)  # one output at a time, so that its sums stay in the cache
            number = round_ * outputs + output
            tree = leaves[starts[number] : starts[number + 1]]
            for k in range(1, len(tree)):
                test = goes_right(tree[k], columns, np.int64(tree[k].feature) * stride + first)
                set_mask(tests, k, test)
                set_mask(original, k, test)
            unshuffled[:] = 0.0
            _add_tested_tree(tree, tests, own, unshuffled)
            for column in range(len(replaced)):
                count = 0
                for k in range(1, len(tree)):
                    swapped[count] = k
                    count += replaced[column, tree[k].feature] >= 0
                if count == 0:
                    continue
                for repeat in range(repeats):
                    for k in swapped[:count]:
                        at = (replaced[column, tree[k].feature] * repeats + repeat) * stride + first
                        set_mask(tests, k, goes_right(tree[k], shuffled, at))
                    _add_tested_tree(tree, tests, own, sums[column, repeat, output, first:last])
                for k in swapped[:count]:
                    set_mask(tests, k, mask_at(original, k))
                before = sums[column, repeats, output]
                for at in range(first, last, STEP):
                    store(before, at, load(before, at, STEP) + load(unshuffled, at - first, STEP))
