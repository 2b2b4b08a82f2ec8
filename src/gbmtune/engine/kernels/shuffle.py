"""For permutation importance: running each tree many times over a tile of rows, with some features shuffled.

A set of rows is a bit mask here, so a whole tile is one vector. Each split is tested once, and every run that does not
shuffle its feature reuses the result. A run then costs a few bit operations for each split.
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import STEP, TILE
from gbmtune.engine.kernels.predict import add_values, goes_right
from gbmtune.engine.kernels.simd import convert, filled, load, reinterpret, store, where

WORDS = TILE // 64


@inline
def _masks_to_ids(members: Array, leaves: int, ids: Array, dtype: type) -> None:
    """Turn each leaf's mask of rows into each row's leaf number, one bit of the number at a time."""
    empty = filled(load(members, 0, WORDS), 0)
    numbers, bit = filled(convert(load(ids, 0, TILE), dtype), 0), 1
    while leaves > 1:
        store(members, leaves * WORDS, empty)
        odd, leaves = empty, (leaves + 1) // 2
        for k in range(leaves):
            second = load(members, (2 * k + 1) * WORDS, WORDS)
            odd = odd | second
            store(members, k * WORDS, load(members, 2 * k * WORDS, WORDS) | second)
        numbers, bit = where(reinterpret(odd, np.bool_), numbers + bit, numbers), 2 * bit
    store(ids, 0, convert(numbers, np.uint16))


@inner
def _add_masked_tree(tree: Array, tests: Array, members: Array, ids: Array, scores: Array) -> None:
    """Add a tree to a tile's scores. tests[k] masks the rows that split k sends right; `members` is scratch."""
    store(members, 0, filled(load(members, 0, WORDS), -1))
    for k in range(1, len(tree)):
        place = np.int64(tree[k].parent) * WORDS
        rows = load(members, place, WORDS)
        moved = rows & load(tests, k * WORDS, WORDS)
        store(members, k * WORDS, moved)
        store(members, place, rows ^ moved)
    if len(tree) <= 256:
        _masks_to_ids(members, len(tree), ids, np.uint8)
    else:
        _masks_to_ids(members, len(tree), ids, np.uint16)
    add_values(tree, ids, scores)


@kernel
def add_shuffled_trees(
    leaves: Array, starts: Array, columns: Array, shuffled: Array, replaced: Array, sums: Array,
    masks: Array, swapped: Array, ids: Array, unshuffled: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """When column c is shuffled, feature f has the bins shuffled[replaced[c, f], repeat], unless that index is -1.

    Each tree that uses the column is added to sums[c, repeat] with those bins, and to sums[c, -1] unshuffled.
    """
    tests, original, members = masks[0], masks[1], masks[2]
    (_, repeats, stride), outputs = shuffled.shape, sums.shape[2]
    rounds = (len(starts) - 1) // outputs
    for first in range(start, stop, TILE):
        last = min(stop, first + TILE)
        for turn in range(rounds * outputs):
            output, round_ = divmod(turn, rounds)  # one output at a time, so that its sums stay in the cache
            number = round_ * outputs + output
            tree = leaves[starts[number] : starts[number + 1]]
            for k in range(1, len(tree)):
                test = reinterpret(goes_right(tree[k], columns, np.int64(tree[k].feature) * stride + first), np.int64)
                store(tests, k * WORDS, test)
                store(original, k * WORDS, test)
            unshuffled[:] = 0.0
            _add_masked_tree(tree, tests, members, ids, unshuffled)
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
                        store(tests, k * WORDS, reinterpret(goes_right(tree[k], shuffled, at), np.int64))
                    _add_masked_tree(tree, tests, members, ids, sums[column, repeat, output, first:last])
                for k in swapped[:count]:
                    store(tests, k * WORDS, load(original, k * WORDS, WORDS))
                before = sums[column, repeats, output]
                for at in range(first, last, STEP):
                    store(before, at, load(before, at, STEP) + load(unshuffled, at - first, STEP))
