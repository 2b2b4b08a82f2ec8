"""For permutation importance: running each tree many times over a tile of rows, with some features shuffled.

Each split is tested once, and every run that does not shuffle its feature reuses the mask (see masks.py).
"""

from typing import NamedTuple

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inner, kernel
from gbmtune.engine.kernels.layout import STEP, TILE, Replay
from gbmtune.engine.kernels.masks import goes_right, mask_at, set_mask
from gbmtune.engine.kernels.predict import add_values, move_rows
from gbmtune.engine.kernels.simd import filled, load, store

LINK = np.dtype([(name, np.int64) for name in ("split", "entry", "next")])


class Shuffles(NamedTuple):
    """An entry for each feature and each column that it is made from, ordered by feature."""

    firsts: Array  # int64 [features + 1]: where each feature's entries begin
    columns: Array  # int64 [entries]
    bins: Array  # uint8 [entries, repeats, padded rows]: the feature's bins when that column is shuffled


@inner
def _add_tested_tree(tree: Array, tests: Array, own: Replay, scores: Array) -> None:
    """Add a tree to a tile's scores. tests[k] masks the rows that split k sends right."""
    set_mask(own.members, 0, filled(mask_at(tests, 0), 255))
    for k in range(1, len(tree)):
        move_rows(own.members, tree[np.uint64(k)].parent, k, mask_at(tests, k))
    add_values(tree, own.members, own.ids, own.values, scores)


@kernel
def add_shuffled_trees(
    leaves: Array, starts: Array, columns: Array, shuffles: Shuffles, sums: Array,
    masks: Array, heads: Array, chain: Array, own: Replay, unshuffled: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Add each tree that reads column c to sums[c, repeat] with the shuffled bins, and to sums[c, -1] unshuffled.

    A tree's splits that read column c are linked from heads[c], which is 0 between trees, through `chain`.
    """
    tests, original = masks[0], masks[1]
    (_, repeats, stride), outputs = shuffles.bins.shape, sums.shape[2]
    rounds = (len(starts) - 1) // outputs
    for first in range(start, stop, TILE):
        last = min(stop, first + TILE)
        for turn in range(rounds * outputs):
            output, round_ = divmod(turn, rounds)  # one output at a time, so that its sums stay in the cache
            number, links = round_ * outputs + output, 0
            tree = leaves[starts[number] : starts[number + 1]]
            for k in range(1, len(tree)):
                feature = np.int64(tree[k].feature)
                test = goes_right(tree[k], columns, feature * stride + first)
                set_mask(tests, k, test)
                set_mask(original, k, test)
                for entry in range(shuffles.firsts[feature], shuffles.firsts[feature + 1]):
                    links, column = links + 1, shuffles.columns[entry]
                    chain[links].split, chain[links].entry, chain[links].next = k, entry, heads[column]
                    heads[column] = links
            unshuffled[:] = 0.0
            _add_tested_tree(tree, tests, own, unshuffled)
            for head in range(1, links + 1):
                column = shuffles.columns[chain[head].entry]
                if heads[column] != head:
                    continue
                for repeat in range(repeats + 1):  # the last turn puts the tests back
                    link = head
                    while link:
                        k, at = chain[link].split, (chain[link].entry * repeats + repeat) * stride + first
                        test = goes_right(tree[k], shuffles.bins, at) if repeat < repeats else mask_at(original, k)
                        set_mask(tests, k, test)
                        link = chain[link].next
                    if repeat < repeats:
                        _add_tested_tree(tree, tests, own, sums[column, repeat, output, first:last])
                heads[column], before = 0, sums[column, repeats, output]
                for at in range(first, last, STEP):
                    store(before, at, load(before, at, STEP) + load(unshuffled, at - first, STEP))
