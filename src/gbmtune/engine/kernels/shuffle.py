"""Running each tree many times over one tile of rows, with different features swapped for shuffled ones.

A set of rows is one bit a row here, so a whole tile is a single vector. A split's test is made once and serves every
run that does not swap its feature; what is left of a run is a few bit operations a split.
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import STEP, TILE
from gbmtune.engine.kernels.replay import add_values, goes_right
from gbmtune.engine.kernels.simd import convert, filled, load, reinterpret, store, where

WORDS = TILE // 64


@inline
def _number_rows(members: Array, leaves: int, ids: Array, dtype: type) -> None:
    """From each leaf's rows to each row's leaf, one bit of its number at a time."""
    nobody = filled(load(members, 0, WORDS), 0)
    numbers, bit = filled(convert(load(ids, 0, TILE), dtype), 0), 1
    while leaves > 1:
        store(members, leaves * WORDS, nobody)
        odd, leaves = nobody, (leaves + 1) // 2
        for k in range(leaves):
            second = load(members, (2 * k + 1) * WORDS, WORDS)
            odd = odd | second
            store(members, k * WORDS, load(members, 2 * k * WORDS, WORDS) | second)
        numbers, bit = where(reinterpret(odd, np.bool_), numbers + bit, numbers), 2 * bit
    store(ids, 0, convert(numbers, np.uint16))


@inner
def _run(tree: Array, tests: Array, members: Array, ids: Array, scores: Array) -> None:
    store(members, 0, filled(load(members, 0, WORDS), -1))
    for k in range(1, len(tree)):
        place = np.int64(tree[k].parent) * WORDS
        rows = load(members, place, WORDS)
        moved = rows & load(tests, k * WORDS, WORDS)
        store(members, k * WORDS, moved)
        store(members, place, rows ^ moved)
    if len(tree) <= 256:
        _number_rows(members, len(tree), ids, np.uint8)
    else:
        _number_rows(members, len(tree), ids, np.uint16)
    add_values(tree, ids, scores)


@kernel
def add_shuffled_trees(
    leaves: Array, starts: Array, columns: Array, shuffled: Array, stand_ins: Array, sums: Array,
    masks: Array, swapped: Array, ids: Array, own: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """For column c, feature f has the bins shuffled[stand_ins[c, f], repeat], unless that index is -1.

    The trees that use the column are added to sums[c, repeat], and as they are unshuffled to sums[c, -1].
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
            own[:] = 0.0
            _run(tree, tests, members, ids, own)
            for column in range(len(stand_ins)):
                count = 0
                for k in range(1, len(tree)):
                    swapped[count] = k
                    count += stand_ins[column, tree[k].feature] >= 0
                if count == 0:
                    continue
                for repeat in range(repeats):
                    for k in swapped[:count]:
                        at = (stand_ins[column, tree[k].feature] * repeats + repeat) * stride + first
                        store(tests, k * WORDS, reinterpret(goes_right(tree[k], shuffled, at), np.int64))
                    _run(tree, tests, members, ids, sums[column, repeat, output, first:last])
                for k in swapped[:count]:
                    store(tests, k * WORDS, load(original, k * WORDS, WORDS))
                before = sums[column, repeats, output]
                for at in range(first, last, STEP):
                    store(before, at, load(before, at, STEP) + load(own, at - first, STEP))
