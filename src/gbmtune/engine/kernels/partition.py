"""Sending a node's rows to its two children."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inner


@inner
def partition(rows: Array, column: Array, threshold: int, missing_right: int, children: Array) -> int:
    """Copy `rows` to `children`: the left ones from the front, the others from the back. Gives the left's count."""
    shift, limit = np.uint8(missing_right), np.uint8(threshold - missing_right)  # bin 0 wraps round to 255
    left, last = np.uint64(0), np.uint64(len(rows) - 1)
    for k in range(len(rows)):
        row = rows[k]
        children[left] = children[last + left - np.uint64(k)] = row  # writing both spares a branch
        left += np.uint64(np.uint8(column[row] - shift) <= limit)
    return np.int64(left)  # type: ignore[return-value]
