"""A matrix of features as bytes: each value is replaced by the number of its bin."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.arrays import aligned, flatten, row_stride, whole_tiles
from gbmtune.engine.kernels.bins import fill_bins, fill_panels, find_edges
from gbmtune.engine.kernels.layout import BINS, EDGE_SLOTS, GROUP, PANEL, TILE, Sparse
from gbmtune.engine.kernels.sparse import list_unusual
from gbmtune.engine.threads import over_ranges

PROBES = 31  # evenly spaced quantiles of a column, which tell how many rows lack its commonest value
# Where adding up a plain bin costs 1: an unusual bin, a row's list, and filling the usual bins throughout a tree.
BIN_COST, _ROW_COST, _TREE_COST = 3, 16, 60_000


def sparse_columns(probes: Array, rows: int) -> Array:
    """A mask, from each column's probes. A value that fills most of a column is its middle one."""
    middle = probes[:, PROBES // 2, None]
    unusual = np.count_nonzero((probes != middle) & ~(np.isnan(probes) & np.isnan(middle)), axis=1) / PROBES
    saving = np.maximum(0, 1 - BIN_COST * unusual)
    return (saving > 0) & (saving.sum() > _ROW_COST + _TREE_COST / rows)


def sparse_rows(columns: Array, rows: int, usual: Array, threads: int) -> Sparse:
    """For the last features, which have these usual bins. One pass counts each row's places, and one writes them."""
    starts, places = np.zeros(rows + 1 if len(usual) else 0, np.uint64), np.empty(0, np.uint32)
    if len(usual):
        over_ranges(partial(list_unusual, columns, usual, starts[1:], places), rows, 16 * TILE, threads)
        places = np.empty(starts.cumsum(out=starts)[-1], np.uint32)
        over_ranges(partial(list_unusual, columns, usual, starts.copy(), places), rows, 16 * TILE, threads)
    return Sparse(len(columns) - len(usual), usual, starts, places)


EDGE_SAMPLE = 200_000  # rows that decide the edges
_STEP_VALUES = 2**19  # values in one thread's step


@dataclass(frozen=True)
class Edges:
    """Feature f is column sources[f] of the matrix, and its bin is 1 + the number of its edges below the value."""

    sources: Array  # int64 [features]
    table: Array  # float64 [features, EDGE_SLOTS]

    @classmethod
    def of(cls, sources: Array, edges: Array) -> "Edges":
        """From [features, BINS] rising edges, padded with infinity."""
        table = aligned((len(sources), EDGE_SLOTS), np.float64)
        table[:, :BINS], table[:, BINS:] = edges, edges[:, 15::16]
        return cls(sources.astype(np.int64), table)

    @property
    def counts(self) -> Array:
        return np.count_nonzero(self.table[:, :BINS] < np.inf, axis=1)

    @cached_property
    def _narrow_table(self) -> Array:
        """Each edge rounded down to a float32, which sorts float32 values just as the edge does, twice as fast."""
        table = aligned(self.table.shape, np.float32)
        with np.errstate(over="ignore"):
            table[:] = self.table
        return np.nextafter(table, -np.inf, out=table, where=table > self.table)

    def table_for(self, matrix: Array) -> Array:
        return self._narrow_table if matrix.dtype == np.float32 else self.table

    def apply(self, matrix: Array, threads: int = 1) -> Array:
        """uint8 [features, padded rows]. With no features there is one row of zeros, so that kernels can read."""
        columns = aligned((max(1, len(self.sources)), row_stride(len(matrix))), np.uint8)
        fill = partial(fill_bins, *flatten(matrix), self.sources, self.table_for(matrix), columns)
        over_ranges(fill, len(matrix), whole_tiles(_STEP_VALUES // len(columns) + 1), threads)
        return columns


@dataclass(frozen=True)
class BinnedData:
    """Training and validation rows, binned by the training rows' edges. Fits only read it."""

    edges: Edges
    train: Array  # uint8 [features, padded rows]
    panels: Array  # the same bins by row: see Workspace
    sparse: Sparse
    valid: Array

    @property
    def spared_cells(self) -> int:
        """How many fewer rows x features the sparse features are worth than they hold."""
        return max(0, len(self.sparse.usual) * len(self.sparse.starts) - BIN_COST * len(self.sparse.places))

    @cached_property
    def group_bins(self) -> Array:
        """The bins in use in each group of features: an even number, as the search takes them in twos."""
        counts = np.maximum.reduceat(np.append(self.edges.counts, 0), np.arange(0, len(self.train), GROUP))
        return 2 + counts + counts % 2


def learn_edges(matrix: Array, threads: int = 1) -> tuple[Edges, Array]:
    """Edges for every column, and the usual bin of each sparse one.

    Sparse features come last, and otherwise those with the most bins first, so that a group's features are alike.
    """
    if len(matrix) > EDGE_SAMPLE:
        # One row from each stretch: spread evenly, but in step with no pattern in the rows.
        bounds = np.arange(EDGE_SAMPLE + 1) * len(matrix) // EDGE_SAMPLE
        matrix = matrix[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
    edges = np.full((matrix.shape[1], BINS), np.inf)
    probes = np.empty((len(edges), PROBES), matrix.dtype)

    def find(start: int, stop: int) -> None:
        ordered = np.array(matrix[:, start:stop].T, order="C")
        ordered.sort()
        find_edges(ordered, np.empty((4, len(matrix))), edges[start:stop])
        probes[start:stop] = ordered[:, np.arange(1, 2 * PROBES, 2) * len(matrix) // (2 * PROBES)]

    over_ranges(find, len(edges), max(GROUP, _STEP_VALUES // 4 // len(matrix)), threads)
    is_sparse = sparse_columns(probes, len(matrix))
    order = np.lexsort((-np.count_nonzero(edges < np.inf, axis=1), is_sparse))
    sparse = order[is_sparse[order]]
    middle = probes[sparse, PROBES // 2, None]
    usual = np.count_nonzero(edges[sparse] < middle, axis=1) + ~np.isnan(middle[:, 0])
    return Edges.of(order, edges[order]), usual.astype(np.uint8)


def bin_data(train: Array, valid: Array | None, threads: int = 1) -> BinnedData:
    edges, usual = learn_edges(train, threads)
    columns = edges.apply(train, threads)
    sparse = sparse_rows(columns, len(train), usual, threads)
    width = next(width for width in (GROUP, 2 * GROUP, PANEL) if width >= min(PANEL, len(columns)))
    # The spare rows let a kernel load PANEL bytes from any row.
    panels = aligned((-(-len(columns) // width), len(train) + PANEL // width, width), np.uint8)
    step = whole_tiles(4 * _STEP_VALUES // len(columns) + 1)
    over_ranges(partial(fill_panels, columns, panels), len(train), step, threads)
    return BinnedData(edges, columns, panels, sparse, edges.apply(train[:0] if valid is None else valid, threads))
