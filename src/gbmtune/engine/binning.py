"""Learning bin edges, and turning a matrix of features into the bytes that kernels train on."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.bins import fill_bins, fill_panels, find_edges
from gbmtune.engine.kernels.layout import BINS, GROUP, PANEL, TILE, Sparse, aligned, flatten, whole_tiles
from gbmtune.engine.kernels.sparse import list_nondefault
from gbmtune.engine.threads import over_ranges

_EDGE_SAMPLE = 200_000  # rows that decide the edges
_CHUNK_VALUES = 2**19  # values that a thread bins in one call
_PROBES = 31  # evenly spaced quantiles of a column, which estimate how many rows lack its most frequent value
# The costs of sparse storage, in dense histogram updates: for a non-default bin, for a row, and for a tree.
_BIN_COST, _ROW_COST, _TREE_COST = 3, 16, 60_000


@dataclass(frozen=True)
class Edges:
    """Feature f is column sources[f] of the matrix, and its bin is 1 + the number of its edges below the value."""

    sources: Array  # int64 [features]
    table: Array  # float64 [features, EDGE_SLOTS]

    @classmethod
    def of(cls, sources: Array, edges: Array) -> "Edges":
        """From [features, BINS] rising edges, padded with infinity."""
        table = aligned((len(sources), layout.EDGE_SLOTS), np.float64)
        table[:, :BINS], table[:, BINS:] = edges, edges[:, 15::16]
        return cls(sources.astype(np.int64), table)

    @property
    def counts(self) -> Array:
        return np.count_nonzero(self.table[:, :BINS] < np.inf, axis=1)

    @cached_property
    def _float32_table(self) -> Array:
        """The edges rounded down to float32. They give float32 values the same bins, twice as fast."""
        table = aligned(self.table.shape, np.float32)
        with np.errstate(over="ignore"):
            table[:] = self.table
        return np.nextafter(table, -np.inf, out=table, where=table > self.table)

    def table_for(self, matrix: Array) -> Array:
        return self._float32_table if matrix.dtype == np.float32 else self.table

    def apply(self, matrix: Array, threads: int = 1) -> Array:
        """uint8 [features, padded rows]. With no features there is one of zeros, so that kernels can read."""
        columns = aligned((max(1, len(self.sources)), layout.row_stride(len(matrix))), np.uint8)
        fill = partial(fill_bins, *flatten(matrix), self.sources, self.table_for(matrix), columns)
        over_ranges(fill, len(matrix), whole_tiles(_CHUNK_VALUES // len(columns) + 1), threads)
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
        """The histogram updates that the sparse features save in one pass."""
        return max(0, len(self.sparse.defaults) * len(self.sparse.starts) - _BIN_COST * len(self.sparse.places))

    @cached_property
    def group_bins(self) -> Array:
        """The bins in use in each group of features: an even number, as the search takes them in twos."""
        counts = np.maximum.reduceat(np.append(self.edges.counts, 0), np.arange(0, len(self.train), GROUP))
        return 2 + counts + counts % 2


def _is_sparse(probes: Array, rows: int) -> Array:
    """A mask of the columns that are quicker to store sparsely. A value that fills most of a column is its median."""
    median = probes[:, _PROBES // 2, None]
    nondefault = np.count_nonzero((probes != median) & ~(np.isnan(probes) & np.isnan(median)), axis=1) / _PROBES
    saving = np.maximum(0, 1 - _BIN_COST * nondefault)
    return (saving > 0) & (saving.sum() > _ROW_COST + _TREE_COST / rows)


def list_sparse_bins(columns: Array, rows: int, defaults: Array, threads: int) -> Sparse:
    """List each row's non-default bins in the last len(defaults) features. One pass counts, and one writes."""
    starts, places = np.zeros(rows + 1 if len(defaults) else 0, np.uint64), np.empty(0, np.uint32)
    if len(defaults):
        over_ranges(partial(list_nondefault, columns, defaults, starts[1:], places), rows, 16 * TILE, threads)
        places = np.empty(starts.cumsum(out=starts)[-1], np.uint32)
        over_ranges(partial(list_nondefault, columns, defaults, starts.copy(), places), rows, 16 * TILE, threads)
    return Sparse(len(columns) - len(defaults), defaults, starts, places)


def learn_edges(matrix: Array, threads: int = 1) -> tuple[Edges, Array]:
    """Edges for every column, and the default bin of each sparse one.

    Sparse features come last. Otherwise those with the most bins come first, so that a group's features are alike.
    """
    if len(matrix) > _EDGE_SAMPLE:
        # One random row from each of equal ranges: evenly spread, but not aligned with any period in the rows.
        bounds = np.arange(_EDGE_SAMPLE + 1) * len(matrix) // _EDGE_SAMPLE
        matrix = matrix[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]
    edges = np.full((matrix.shape[1], BINS), np.inf)
    probes = np.empty((len(edges), _PROBES), matrix.dtype)

    def find(start: int, stop: int) -> None:
        ordered = np.array(matrix[:, start:stop].T, order="C")
        ordered.sort()
        find_edges(ordered, np.empty((4, len(matrix))), edges[start:stop])
        probes[start:stop] = ordered[:, np.arange(1, 2 * _PROBES, 2) * len(matrix) // (2 * _PROBES)]

    over_ranges(find, len(edges), max(GROUP, _CHUNK_VALUES // 4 // len(matrix)), threads)
    is_sparse = _is_sparse(probes, len(matrix))
    order = np.lexsort((-np.count_nonzero(edges < np.inf, axis=1), is_sparse))
    sparse = order[is_sparse[order]]
    median = probes[sparse, _PROBES // 2, None]
    defaults = np.count_nonzero(edges[sparse] < median, axis=1) + ~np.isnan(median[:, 0])
    return Edges.of(order, edges[order]), defaults.astype(np.uint8)


def bin_data(train: Array, valid: Array | None, threads: int = 1) -> BinnedData:
    edges, defaults = learn_edges(train, threads)
    columns = edges.apply(train, threads)
    sparse = list_sparse_bins(columns, len(train), defaults, threads)
    width = next(width for width in (GROUP, 2 * GROUP, PANEL) if width >= min(PANEL, len(columns)))
    # The spare rows let a kernel load PANEL bytes from any row.
    panels = aligned((-(-len(columns) // width), len(train) + PANEL // width, width), np.uint8)
    chunk = whole_tiles(4 * _CHUNK_VALUES // len(columns) + 1)
    over_ranges(partial(fill_panels, columns, panels), len(train), chunk, threads)
    return BinnedData(edges, columns, panels, sparse, edges.apply(train[:0] if valid is None else valid, threads))
