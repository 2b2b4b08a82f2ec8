"""Learning bin edges, and turning a matrix of features into the bytes that kernels train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.bins import fill_bins, fill_panels, find_edges
from gbmtune.engine.kernels.layout import BINS, GROUP, TILE, Sparse, aligned, flatten, whole_tiles
from gbmtune.engine.kernels.sparse import list_nondefault
from gbmtune.engine.threads import over_ranges

_EDGE_SAMPLE = 200_000  # rows that decide the edges
_CHUNK_VALUES = 2**19  # values that a thread bins in one call
_SPARE_ROWS = 16  # after a panel's last row, so that kernels can take whole vectors of rows and of bins
_PROBES = 31  # evenly spaced quantiles of a column, which estimate how many rows lack its most frequent value
# The costs of sparse storage, in dense histogram updates: for a non-default bin, for a row, and for a tree.
_BIN_COST, _ROW_COST, _TREE_COST = 3, 16, 60_000


@dataclass(frozen=True)
class Edges:
    """Feature f is column sources[f] of the matrix, and its bin is 1 + the number of its edges below the value."""

    sources: Array  # int64 [features]
    table: Array  # float64 [features, EDGE_SLOTS]

    @classmethod
    def of(cls, sources: Array, edges: Array) -> Edges:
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
        """uint8 [features, padded rows]"""
        columns = _empty_columns(len(self.sources), len(matrix))
        fill = partial(fill_bins, *flatten(matrix), self.sources, self.table_for(matrix), columns)
        over_ranges(fill, len(matrix), whole_tiles(_CHUNK_VALUES // len(columns) + 1), threads)
        return columns

    def apply_to_blocks(self, block: Callable[[int, int], Array], rows: int, threads: int = 1) -> Array:
        """As `apply`, for a matrix that is never held whole: block(start, stop) makes those of its rows."""
        columns = _empty_columns(len(self.sources), rows)

        def fill(start: int, stop: int) -> None:
            columns[:, start:stop] = self.apply(block(start, stop))[:, : stop - start]

        over_ranges(fill, rows, whole_tiles(4 * _CHUNK_VALUES // len(columns) + 1), threads)
        return columns


@dataclass(frozen=True)
class BinnedData:
    """Training and validation rows, binned by the training rows' edges. Fits only read it."""

    edges: Edges
    probes: Array  # uint8 [features, _PROBES]: the bins of evenly spaced quantiles
    rows: int  # for training
    train: Array  # uint8 [features, padded rows]
    valid: Array

    @cached_property
    def group_bins(self) -> Array:
        """The bins in use in each group of features: an even number, as the search takes them in twos."""
        counts = np.maximum.reduceat(np.append(self.edges.counts, 0), np.arange(0, len(self.train), GROUP))
        return 2 + counts + counts % 2

    @cached_property
    def sparse_probes(self) -> Array:
        """The probes of the last features, which are quicker to store sparsely."""
        saving = _sparse_saving(self.probes)
        is_sparse = np.logical_and.accumulate(saving[::-1] > 0)[::-1]
        return self.probes[is_sparse & (saving[is_sparse].sum() > _ROW_COST + _TREE_COST / self.rows)]

    @property
    def spared_cells(self) -> int:
        """About how many histogram updates the sparse features save in one pass."""
        return int(self.rows * _sparse_saving(self.sparse_probes).sum())

    def by_row(self, threads: int) -> tuple[Array, Sparse]:
        """The training bins in the forms that histograms are built from. Only a running fit holds this second copy."""
        width = layout.panel_width(len(self.train))
        panels = aligned((-(-len(self.train) // width), self.rows + _SPARE_ROWS, width), np.uint8)
        chunk = whole_tiles(4 * _CHUNK_VALUES // len(self.train) + 1)
        over_ranges(partial(fill_panels, self.train, panels), self.rows, chunk, threads)
        return panels, list_sparse_bins(self.train, self.rows, self.sparse_probes[:, _PROBES // 2].copy(), threads)


def _empty_columns(features: int, rows: int) -> Array:
    """With no features there is one of zeros, so that kernels can read."""
    return aligned((max(1, features), layout.row_stride(rows)), np.uint8)


def _sparse_saving(probes: Array) -> Array:
    """The share of each feature's histogram updates that sparse storage saves. A bin of most rows holds the median."""
    return np.maximum(0, 1 - _BIN_COST * np.mean(probes != probes[:, _PROBES // 2, None], axis=1))


def _feature_order(edges: Array, probes: Array) -> Array:
    """Sparse features come last. Otherwise those with the most bins come first, so that groups are alike."""
    saving = _sparse_saving(probes)
    return np.lexsort((-np.count_nonzero(edges < np.inf, axis=1), (saving > 0) & (saving.sum() > _ROW_COST)))


def list_sparse_bins(columns: Array, rows: int, defaults: Array, threads: int) -> Sparse:
    """List each row's non-default bins in the last len(defaults) features. One pass counts, and one writes."""
    starts, places = np.zeros(rows + 1 if len(defaults) else 0, np.uint64), np.empty(0, np.uint32)
    if len(defaults):
        over_ranges(partial(list_nondefault, columns, defaults, starts[1:], places), rows, 16 * TILE, threads)
        places = np.empty(starts.cumsum(out=starts)[-1], np.uint32)
        over_ranges(partial(list_nondefault, columns, defaults, starts.copy(), places), rows, 16 * TILE, threads)
    return Sparse(len(columns) - len(defaults), defaults, starts, places)


def edge_rows(rows: int) -> Array | slice:
    """The rows that decide the edges."""
    if rows <= _EDGE_SAMPLE:
        return slice(None)
    # One random row from each of equal ranges: evenly spread, but not aligned with any period in the rows.
    bounds = np.arange(_EDGE_SAMPLE + 1) * rows // _EDGE_SAMPLE
    return np.random.default_rng(0).integers(bounds[:-1], bounds[1:])


def learn_edges(matrix: Array, threads: int = 1) -> tuple[Edges, Array]:
    """Edges for every column, and the `probes` of BinnedData."""
    matrix = matrix[edge_rows(len(matrix))]
    edges = np.full((matrix.shape[1], BINS), np.inf)
    quantiles = np.empty((len(edges), _PROBES), matrix.dtype)

    def find(start: int, stop: int) -> None:
        ordered = np.array(matrix[:, start:stop].T, order="C")
        ordered.sort()
        find_edges(ordered, np.empty((4, len(matrix))), edges[start:stop])
        quantiles[start:stop] = ordered[:, np.arange(1, 2 * _PROBES, 2) * len(matrix) // (2 * _PROBES)]

    over_ranges(find, len(edges), max(GROUP, _CHUNK_VALUES // 4 // len(matrix)), threads)
    probes = Edges.of(np.arange(len(edges)), edges).apply(quantiles.T)[: len(edges), :_PROBES]
    order = _feature_order(edges, probes)
    return Edges.of(order, edges[order]), probes[order]


def bin_data(train: Array, valid: Array | None, threads: int = 1) -> BinnedData:
    edges, probes = learn_edges(train, threads)
    valid = train[:0] if valid is None else valid
    return BinnedData(edges, probes, len(train), edges.apply(train, threads), edges.apply(valid, threads))


def join_bins(parts: Sequence[BinnedData]) -> BinnedData:
    """The bins that the parts' matrices would get if they stood side by side."""
    features = [(part, at) for part in parts for at in np.argsort(part.edges.sources)]
    if not features:
        return parts[0]
    edges = np.array([part.edges.table[at, :BINS] for part, at in features])
    probes = np.array([part.probes[at] for part, at in features])
    order = _feature_order(edges, probes)
    train, valid = (aligned((len(order), each.shape[1]), np.uint8) for each in (parts[0].train, parts[0].valid))
    for target, (part, at) in enumerate(map(features.__getitem__, order)):
        train[target], valid[target] = part.train[at], part.valid[at]
    return BinnedData(Edges.of(order, edges[order]), probes[order], parts[0].rows, train, valid)
