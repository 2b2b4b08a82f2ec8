"""What every layer shares about numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sample_rows(rows: int, most: int) -> Array:
    """The indexes of at most `most` of the rows, in a random order that is the same every time."""
    return np.random.default_rng(0).permutation(rows)[:most]
