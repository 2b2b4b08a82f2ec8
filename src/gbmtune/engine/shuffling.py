"""How a forest's scores change when features are shuffled."""

from collections.abc import Callable

import numpy as np

from gbmtune.engine.arrays import aligned
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels.layout import TILE, Array
from gbmtune.engine.kernels.shuffle import WORDS, add_shuffled_trees


def changes_of_sums(
    forest: Forest,
    columns: Array,
    swaps: list[dict[int, list[Array]]],
    repeats: int,
    rows: int,
    threads: int = 1,
    callback: Callable[[], object] | None = None,
) -> Array:
    """What each swap adds to `forest.sums(columns)`: [swaps, repeats, outputs, rows].

    A swap gives some features other bins for each repeat. Only the trees that use those features are run again.
    """
    shuffled = aligned((sum(map(len, swaps)), repeats, columns.shape[1]), np.uint8)
    stand_ins = np.full((len(swaps), len(columns)), -1)
    each = ((swap, feature, bins) for swap, features in enumerate(swaps) for feature, bins in features.items())
    for at, (swap, feature, bins) in enumerate(each):
        stand_ins[swap, feature], shuffled[at, :, :rows] = at, bins
    sums = aligned((len(swaps), repeats + 1, len(forest.start), columns.shape[1]), np.float64)
    most = int(np.diff(forest.starts).max()) + 1

    def add(start: int, stop: int) -> None:
        masks, swapped = aligned((3, most, WORDS), np.int64), np.empty(most, np.int64)
        scratch = masks, swapped, aligned((TILE,), np.uint16), aligned((TILE,), np.float64)
        add_shuffled_trees(forest.leaves, forest.starts, columns, shuffled, stand_ins, sums, *scratch, start, stop)
        if callback:
            callback()

    forest.over_rows(add, rows, threads, passes=1 + len(swaps) * repeats // 4)
    sums[:, :repeats] -= sums[:, repeats:]
    return sums[:, :repeats, :, :rows]
