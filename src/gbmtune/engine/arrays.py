"""Allocating arrays in the form that kernels expect."""

import math

import numpy as np
from numpy.typing import DTypeLike

from gbmtune.arrays import Array
from gbmtune.engine.kernels.layout import TILE

_LINE = 64


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two. Pages that stay untouched cost nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _LINE)


def whole_tiles(rows: int) -> int:
    return -(-rows // TILE) * TILE


def row_stride(rows: int) -> int:
    """Room for whole tiles, and a little more: arrays a power of two apart would fight for the same cache sets."""
    return whole_tiles(rows) + _LINE


def flatten(matrix: Array) -> tuple[Array, int, int]:
    """A matrix's values, and the steps between its rows and between its columns.

    Kernels take this form because numba would compile them again for each memory order, and for writable arrays.
    """
    by_row = not matrix.flags.f_contiguous
    values = matrix.ravel("C" if by_row else "F")
    values.flags.writeable = False
    return (values, matrix.shape[1], 1) if by_row else (values, 1, len(matrix))
