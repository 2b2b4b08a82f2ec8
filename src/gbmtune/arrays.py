"""What every layer shares about numpy arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sample_rows(rows: int, most: int) -> Array:
    """The indexes of at most `most` of the rows, in a random order that is the same every time."""
    return np.random.default_rng(0).permutation(rows)[:most]


def check_indexes(indexes: Iterable[Any], columns: int) -> None:
    """For a model file's indexes. JSON's `true` equals 1, but numpy would take it for a mask."""
    if not all(type(index) is int and 0 <= index < columns for index in indexes):
        raise ValueError("a feature refers to a column that does not exist")


def hash_rows(columns: Iterable[Array], rows: int) -> Array:
    """A uint64 for each row of these columns. Model files hold such hashes, so the formula must stay as it is."""
    hashes = np.zeros(rows, np.uint64)
    for values in columns:
        bits = np.add(values, 0.0, dtype=np.float64)  # -0.0 becomes 0.0
        bits[np.isnan(bits)] = np.nan  # NaN has many bit patterns
        hashes ^= bits.view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
            hashes ^= hashes >> 31
            hashes *= np.uint64(multiplier)
    return hashes
