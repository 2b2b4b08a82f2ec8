"""Bin edges from sorted values, and values to bins."""

import numpy as np

from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import BINS, EDGE_SLOTS, TILE, Array
from gbmtune.engine.kernels.simd import count_true, load, prefetch

_VALUE_BINS = BINS - 1


@inline
def _between(low: float, high: float) -> float:
    """An edge that has `low` at or below it and `high` above it."""
    middle = low / 2 + high / 2
    # On the border between two float32s, a value and its float32 copy always fall on the same side.
    rounded = np.float32(middle)
    border = (np.float64(rounded) + np.float64(np.nextafter(rounded, np.float32(np.inf)))) / 2
    if low < border < high:
        return border
    return middle if low <= middle < high else low


@inner
def _weigh(values: Array, mass: Array, rows: int) -> None:
    """Turn the counts of distinct values into claims on the bins: none above 1, and `_VALUE_BINS` in all.

    Half of the claim is by rows. The other half favours values that lie far apart, because plain quantiles lump
    a long tail into one bin, and that is where much of a squared error is.
    """
    spread = 0.0
    for k in range(1, len(values)):
        gap = values[k] / 2 - values[k - 1] / 2
        values[k - 1] = np.sqrt(mass[k - 1]) * np.sqrt(gap) if gap < np.inf else 0.0
        spread += values[k - 1]
    values[len(values) - 1] = 0.0
    factor = rows / spread if spread > 1e-290 else 0.0
    for k in range(len(values)):
        mass[k] += values[k] * factor
    full, bin_mass = -1, np.inf
    while True:  # values that fill a bin alone leave more bins for the others
        heavy, light = 0, 0.0
        for k in range(len(values)):
            heavy += mass[k] >= bin_mass
            light += mass[k] if mass[k] < bin_mass else 0.0
        if heavy <= full or heavy >= _VALUE_BINS:
            break
        full, bin_mass = heavy, light / (_VALUE_BINS - heavy)
    for k in range(len(values)):
        mass[k] = min(1.0, mass[k] / bin_mass)


@kernel
def find_edges(ordered: Array, scratch: Array, edges: Array) -> None:
    """Fill `edges` [features, BINS], which holds infinity, from each feature's sorted values (NaN last)."""
    values, mass, copy = scratch[0], scratch[1], scratch[2]
    for feature in range(len(ordered)):
        distinct = rows = 0
        for value in ordered[feature]:
            if value != value:
                break
            if distinct == 0 or value != values[distinct - 1]:
                values[distinct], copy[distinct], mass[distinct] = value, value, 0.0
                distinct += 1
            mass[distinct - 1] += 1.0
            rows += 1
        if distinct > _VALUE_BINS:
            _weigh(copy[:distinct], mass[:distinct], rows)
        found, claimed = 0, 0.0
        for k in range(distinct - 1):
            claimed += min(1.0, mass[k])
            ends_bin = claimed + min(1.0, mass[k + 1]) / 2 >= found + 1 or max(mass[k], mass[k + 1]) >= 1
            if ends_bin and found < min(_VALUE_BINS - 1, claimed + 0.5):
                edges[feature, found] = _between(values[k], values[k + 1])
                found += 1


@inline
def bin_of(value: float, edges: Array, start: int) -> int:
    """Search a feature's edges, which begin at edges.flat[start], sixteen at a time."""
    coarse = count_true(np.float64(value) > load(edges, start + BINS, 16)) * np.uint64(16)
    fine = count_true(np.float64(value) > load(edges, np.uint64(start) + coarse, 16))
    return coarse + fine + np.uint64(value == value)


@kernel
def fill_bins(
    values: Array, row_step: int, column_step: int, sources: Array, edges: Array, columns: Array, start: int, stop: int
) -> None:
    """Bin these rows of column sources[f] by edges[f], into columns[f]. A source of -1 is skipped."""
    rows_at_once = 64 if row_step > 1 else stop - start  # so that a row-major matrix is read from memory only once
    for first in range(start, stop, rows_at_once):
        for feature in range(len(sources)):
            if sources[feature] >= 0:
                column = values[first * row_step + sources[feature] * column_step :]
                bins = columns[feature, first : min(stop, first + rows_at_once)]
                for row in range(len(bins)):
                    bins[row] = bin_of(column[np.uint64(row * row_step)], edges, feature * EDGE_SLOTS)


@kernel
def fill_panels(columns: Array, panels: Array, start: int, stop: int) -> None:
    """Copy these rows' bins to the row-major layout."""
    width = panels.shape[2]
    for first in range(start, stop, TILE):
        for feature in range(len(columns)):
            source = columns[feature, first : min(stop, first + TILE)]
            target = panels[feature // width, first:, feature % width]
            prefetch(source, TILE)
            for row in range(len(source)):
                target[row] = source[row]
