"""Histograms: for each feature and bin, the sum of its rows' cells (see cells.py)."""

from typing import Any

import numpy as np
from numba import types

from gbmtune.arrays import Array
from gbmtune.engine.kernels.cells import minus, plus, row_cell
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, GROUP_SIZE, PANEL
from gbmtune.engine.kernels.simd import address_of, define_intrinsic, filled, load, prefetch, reinterpret, store

AHEAD = 24  # how many rows ahead to prefetch


@inline
def cell_index(feature: int, bin_: int) -> int:
    return feature // GROUP * GROUP_SIZE + bin_ * BIN_SIZE + feature % GROUP * 2


@define_intrinsic
def _add_row(histogram: Any, panel: Any, at: Any, features: Any, cell: Any) -> Any:
    """For each feature f below `features`, add the cell to its bin panel.flat[at + f].

    One jump enters a run of PANEL additions, so no instruction is spent on counting features.
    """

    def emit(context: Any, builder: Any, sums: Any, bins: Any, at: Any, count: Any, value: Any) -> None:
        blocks = [builder.append_basic_block() for _ in range(PANEL + 1)]  # block k has k features left to add
        switch, index = builder.switch(count, blocks[0]), at.type
        for feature, block in enumerate(blocks[1:]):
            switch.add_case(count.type(feature + 1), block)
            builder.position_at_end(block)
            bin_ = builder.load(address_of(context, builder, panel, bins, builder.add(at, index(feature)), 1))
            lowest = index(cell_index.py_func(feature, 0))
            place = builder.add(builder.mul(builder.zext(bin_, index), index(BIN_SIZE)), lowest)
            address = builder.bitcast(address_of(context, builder, histogram, sums, place, 2), value.type.as_pointer())
            builder.store(builder.add(builder.load(address, align=1), value), address, align=1)
            builder.branch(blocks[feature])
        builder.position_at_end(blocks[0])

    return types.void, emit


@inner
def accumulate(
    histogram: Array, panel: Array, first: int, features: int, rows: Array, cells: Array, count_bits: int,
    subtract: bool,
) -> None:  # fmt: skip
    """Add or subtract these rows' cells for `features` features, which begin at column `first` of the panel."""
    width, last, flip = np.uint64(panel.shape[1]), np.uint64(len(rows) - 1), -np.int64(subtract)
    for k in range(np.uint64(len(rows))):
        ahead, row = np.uint64(rows[min(k + np.uint64(AHEAD), last)]), np.uint64(rows[k])
        prefetch(panel, ahead * width)
        prefetch(cells, ahead * np.uint64(2))
        cell = reinterpret(row_cell(cells, row, histogram, count_bits), np.int64)
        _add_row(histogram, panel, row * width + np.uint64(first), features, (cell ^ flip) - flip)  # or -cell


@inline
def clear(histogram: Array, group: int, bins: int) -> None:
    zero = filled(load(histogram, 0, BIN_SIZE), 0)
    for bin_ in range(bins):
        store(histogram, group * GROUP_SIZE + bin_ * BIN_SIZE, zero)


@inner
def combine(result: Array, a: Array, b: Array, subtract: bool, group: int, bins: int) -> None:
    """result = a + b or a - b, for one group of features."""
    for bin_ in range(bins):
        at = group * GROUP_SIZE + bin_ * BIN_SIZE
        x, y = load(a, at, BIN_SIZE), load(b, at, BIN_SIZE)
        store(result, at, minus(x, y) if subtract else plus(x, y))
