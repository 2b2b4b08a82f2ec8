"""Bin edges from sorted values, and values to bins."""

from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import BINS, GROUP, TILE
from gbmtune.engine.kernels.simd import convert, count_true, interleave, load, prefetch, reinterpret, store, where

_VALUE_BINS = BINS - 1
_ENOUGH_RUNS = 2048
_LANES = 32
_FEW_BLOCKS = 4  # with fewer blocks of sixteen edges, comparing with all of them beats a search
_ROWS_AT_ONCE = 128  # of a row-major matrix, which is then read from memory only once


@inline
def _edge_between(low: float, high: float) -> float:
    """An edge that has `low` at or below it and `high` above it."""
    middle = low / 2 + high / 2
    # An edge halfway between two float32s puts every value in the same bin as its float32 copy.
    rounded = np.float32(middle)
    border = (np.float64(rounded) + np.float64(np.nextafter(rounded, np.float32(np.inf)))) / 2
    if low < border < high:
        return border
    return middle if low <= middle < high else low


@inner
def _find_runs(ordered: Array, firsts: Array, lasts: Array, mass: Array) -> int:
    """Cut sorted values into runs, and record each run's first value, last value and rows. Returns how many runs.

    Edges lie only between runs. A run is one distinct value or, if there are many thousands, a few neighbours.
    """
    rows = distinct = 0
    for k in range(len(ordered)):
        rows += ordered[k] == ordered[k]
    following = ordered[1:]
    for k in range(rows - 1):
        distinct += following[k] != ordered[k]
    runs, start, length = 0, 0, max(1, distinct // _ENOUGH_RUNS)
    while start < rows:
        stop = min(rows, start + length)
        last = ordered[stop - 1]
        if last != ordered[start] and ordered[min(rows, stop + length) - 1] == last:  # a frequent value is its own run
            while ordered[stop - 1] == last:
                stop -= 1
        else:
            while stop < rows and ordered[stop] == last:
                stop += 1
        firsts[runs], lasts[runs], mass[runs] = ordered[start], ordered[stop - 1], stop - start
        runs, start = runs + 1, stop
    return runs


@inner
def _allot_bins(values: Array, mass: Array, spacing: Array) -> None:
    """Replace each run's row count in `mass` by the fraction of a bin that it gets: at most 1, `_VALUE_BINS` in all.

    Half of the bins go by row count. The other half favour values that lie far apart, because plain quantiles lump
    a long tail into one bin, and that is where much of a squared error is.
    """
    rows = spread = 0.0
    for k in range(len(mass)):
        gap = values[min(k + 1, len(mass) - 1)] / 2 - values[k] / 2
        spacing[k] = np.sqrt(mass[k]) * np.sqrt(gap) if gap < np.inf else 0.0
        rows, spread = rows + mass[k], spread + spacing[k]
    factor = rows / spread if spread > 1e-290 else 0.0
    for k in range(len(mass)):
        mass[k] += spacing[k] * factor
    full, bin_mass = -1, np.inf
    while True:  # runs that fill a bin alone leave more bins for the others
        heavy, light = 0, 0.0
        for k in range(len(mass)):
            heavy += mass[k] >= bin_mass
            light += mass[k] if mass[k] < bin_mass else 0.0
        if heavy <= full or heavy >= _VALUE_BINS:
            break
        full, bin_mass = heavy, light / (_VALUE_BINS - heavy)
    for k in range(len(mass)):
        mass[k] = min(1.0, mass[k] / bin_mass)


@kernel
def find_edges(ordered: Array, scratch: Array, edges: Array) -> None:
    """Fill `edges` [features, BINS], which holds infinity, from each feature's sorted values (NaN last)."""
    firsts, lasts, mass = scratch[0], scratch[1], scratch[2]
    for feature in range(len(ordered)):
        runs = _find_runs(ordered[feature], firsts, lasts, mass)
        if runs > _VALUE_BINS:
            _allot_bins(firsts, mass[:runs], scratch[3])
        found, allotted = 0, 0.0
        for k in range(runs - 1):
            allotted += min(1.0, mass[k])
            ends_bin = allotted + min(1.0, mass[k + 1]) / 2 >= found + 1 or max(mass[k], mass[k + 1]) >= 1
            if ends_bin and found < min(_VALUE_BINS - 1, allotted + 0.5):
                edges[feature, found] = _edge_between(lasts[k], firsts[k + 1])
                found += 1


@inline
def bin_of(value: float, edges: Array, start: int) -> int:
    """The value's bin among the edges from edges.flat[start] on: find the block of sixteen, then search in it."""
    coarse = count_true(value > load(edges, start + BINS, 16)) * np.uint64(16)
    fine = count_true(value > load(edges, np.uint64(start) + coarse, 16))
    return coarse + fine + np.uint64(value == value)


@inline
def _fill_column(values: Array, step: int, edges: Array, bins: Array) -> None:
    """bins[row] = bin_of(values[row * step]), comparing a vector of rows with one edge at a time."""
    whole = len(bins) - len(bins) % _LANES
    blocks = np.int64(count_true(load(edges, BINS, 16) < np.inf))
    searches = blocks >= _FEW_BLOCKS
    if searches:
        compared = edges[BINS : BINS + blocks]
    else:
        compared = edges[: 16 * blocks + np.int64(count_true(load(edges, 16 * blocks, 16) < np.inf))]
    for row in range(0, whole, _LANES):
        vector = load(values, row, _LANES) if step == 1 else simd.load_strided(values, row * step, step, _LANES)
        below = simd.integer_zeros(vector)
        for edge in compared:
            below = below + where(vector > edge, 1, simd.integer_zeros(vector))
        below = below << 4 if searches else below
        store(bins, row, convert(where(vector == vector, below + 1, below), np.uint8))
    for row in range(whole if searches else 0):
        bins[row] += count_true(values[np.uint64(row * step)] > load(edges, np.int64(bins[row]) & -16, 16))
    for row in range(whole, len(bins)):
        bins[row] = bin_of(values[row * step], edges, 0)


@kernel
def fill_bins(
    values: Array, row_step: int, column_step: int, sources: Array, edges: Array, columns: Array, start: int, stop: int
) -> None:
    """Bin these rows of column sources[f] by edges[f], into columns[f]."""
    is_long = row_step > 1 and stop - start > _ROWS_AT_ONCE
    rows_at_once = _ROWS_AT_ONCE if is_long else stop - start
    part = rows_at_once * row_step // max(1, len(sources)) if is_long else 0  # values to prefetch for each feature
    for first in range(start, stop, rows_at_once):
        for feature in range(len(sources)):
            for at in range(feature * part, (feature + 1) * part, 64 // values.itemsize):
                prefetch(values, (first + rows_at_once) * row_step + at)
            column = values[first * row_step + sources[feature] * column_step :]
            _fill_column(column, row_step, edges[feature], columns[feature, first : min(stop, first + rows_at_once)])


@inline
def _two_features(columns: Array, feature: int, row: int) -> Any:
    """Sixteen rows' bins of this feature and the next, as a uint16 for each row. The last feature fills any gap."""
    last, stride = len(columns) - 1, columns.shape[1]
    a, b = (
        load(columns, min(feature, last) * stride + row, 16),
        load(columns, min(feature + 1, last) * stride + row, 16),
    )
    return reinterpret(interleave(a, b), np.uint16)


@kernel
def fill_panels(columns: Array, panels: Array, start: int, stop: int) -> None:
    """Copy these rows' bins to the row-major layout, sixteen rows of a group at a time."""
    _, rows, width = panels.shape
    for first in range(start, stop, TILE):
        for feature in range(0, len(columns), GROUP):
            for row in range(first, min(stop, first + TILE), 16):
                low = interleave(_two_features(columns, feature, row), _two_features(columns, feature + 2, row))
                high = interleave(_two_features(columns, feature + 4, row), _two_features(columns, feature + 6, row))
                words = reinterpret(interleave(reinterpret(low, np.uint32), reinterpret(high, np.uint32)), np.uint64)
                at = (feature // width * rows + row) * width + feature % width
                for k in range(16):
                    word = simd.filled(reinterpret(load(panels, at, GROUP), np.uint64), simd.lane(words, k))
                    store(panels, at + k * width, reinterpret(word, np.uint8))
