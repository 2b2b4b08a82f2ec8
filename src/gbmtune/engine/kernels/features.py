"""Derived features, all those of one family in a call.

`table` is float64 [features, rows]. Derived feature k is made from the table's features places[k], into out[k].
"""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.simd import count_true, load

ADD, MULTIPLY, DIVIDE = range(3)
MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))  # SplitMix64's
ROUNDED_BELOW = 2**24  # 0.11 is one value as a float32 and as a float64; larger numbers keep all their digits
RUN = 8  # of a cross's cells, compared at once
_NAN_BITS = np.float64(np.nan).view(np.uint64)  # one of NaN's many patterns


@kernel
def fill_pairs(table: Array, out: Array, places: Array, operations: Array, factors: Array) -> None:
    for k in range(len(out)):
        first, second, values, operation, factor = (
            table[places[k, 0]],
            table[places[k, 1]],
            out[k],
            operations[k],
            factors[k],
        )
        for row in range(len(values)):
            a, b = first[row], second[row] * factor + 0.0  # adding 0 turns -0.0 into 0, so that ratios agree in sign
            values[row] = a + b if operation == ADD else a * b if operation == MULTIPLY else a / b


@inner
def _add_side(column: Array, edges: Array, cells: Array) -> None:
    """Divide each row's cell by where its value lies among the edges. Missing values come after all others."""
    count = np.uint64(len(edges))
    for row in range(len(column)):
        value, below, left = column[row], np.uint64(0), count
        while left > 1:  # bisection, with no branch that depends on the value
            half = left >> np.uint64(1)
            below += half * np.uint64(edges[below + half] < value)
            left -= half
        if left:
            below += np.uint64(edges[below] < value)
        cells[row] = cells[row] * (len(edges) + 2) + (np.int64(below) if value == value else len(edges) + 1)


@kernel
def fill_grid_cells(table: Array, cells: Array, sides: Array, edges: Array) -> None:
    """Turn zeros into each row's cell in each grid. A side is (its grid, its place, its first edge, their end)."""
    for side in sides:
        _add_side(table[side[1]], edges[side[2] : side[3]], cells[side[0]])


@inline
def _hashed(so_far: Any, value: float) -> Any:
    rounded = np.float64((np.float64(np.float32(value)) if abs(value) < ROUNDED_BELOW else value) + 0.0)
    mixed = so_far ^ (rounded.view(np.uint64) if value == value else _NAN_BITS)
    for multiplier in MULTIPLIERS:
        mixed = (mixed ^ (mixed >> np.uint64(31))) * multiplier
    return mixed


@kernel
def hash_values(table: Array, places: Array, hashes: Array) -> None:
    """Hash each row's values at these places, which may be padded with -1. The upper half is its cell of a cross."""
    for row in range(len(hashes)):
        hashes[row] = 0
    for place in places:
        if place >= 0:
            column = table[place]
            for row in range(len(hashes)):
                hashes[row] = _hashed(hashes[row], column[row])


@kernel
def fill_crosses(
    table: Array, out: Array, hashes: Array, places: Array, spans: Array, firsts: Array, cells: Array, values: Array
) -> None:
    """Look each row's cell up. Each cross's sorted `cells`, and their `values`, end with a RUN of end marks.

    spans[k, 0] plus a cell's leading spans[k, 1] bits is an index into `firsts`, which says where to start looking.
    """
    for k in range(len(out)):
        hash_values(table, places[k], hashes)
        found, start, shift = out[k], np.uint64(spans[k, 0]), np.uint64(64 - spans[k, 1])
        for row in range(len(found)):
            cell, at = np.uint32(hashes[row] >> np.uint64(32)), np.uint64(firsts[start + (hashes[row] >> shift)])
            passed: Any = np.uint64(RUN)
            while passed == RUN:
                passed = count_true(load(cells, at, RUN) < cell)
                at += passed
            found[row] = values[at] * np.float32(cells[at] == cell)
