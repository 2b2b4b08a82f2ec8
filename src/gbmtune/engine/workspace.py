"""Allocating one fit's arrays, which kernels/layout.py describes."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.binning import BinnedData
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.barrier import SIGNALS
from gbmtune.engine.kernels.layout import STEP, TILE, Rows, Settings, Workspace, aligned, row_stride, whole_tiles
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.losses import Loss, Units
from gbmtune.errors import InputError

_STRIPE_ROWS = 4096  # the most rows in a stripe, until there are _MOST_STRIPES
_MOST_STRIPES = 64


def stripe_count(size: int) -> int:
    """The stripes depend on the rows alone, so sums over them do not depend on the threads."""
    return 1 if size <= TILE else min(_MOST_STRIPES, max(2, 1 << (size // _STRIPE_ROWS).bit_length()))


def make_rows(
    columns: Array, y: Array, weights: Array | None, offset: Array | None, loss: Loss, units: Units, rounds: int,
    cells: Array | None = None,
) -> Rows:  # fmt: skip
    """Training rows, if they have `cells`; otherwise validation rows."""
    size, partial = len(y), len(y) % STEP
    stripes = stripe_count(size)
    raw, tail = aligned((loss.outputs, row_stride(size)), np.float64), np.zeros((2, STEP))
    raw += units.first_raw
    if offset is not None:
        raw[:, :size] += offset
    tail[0], tail[0, :partial] = units.shift, y[size - partial :]
    tail[1, :partial] = 1 if weights is None else weights[size - partial :]
    if cells is not None and loss.outputs == 1:
        derivatives = cells.view(np.float32).reshape(1, whole_tiles(size) // STEP, -1)
    else:
        derivatives = aligned((loss.outputs, 0 if cells is None else row_stride(size) // STEP, 2 * STEP), np.float32)
    return Rows(
        size=size,
        stripes=np.append(np.arange(stripes) * (whole_tiles(size) // TILE) // stripes * TILE, size + -size % STEP),
        columns=columns,
        y=layout.flatten(y[:, None])[0],
        y_factor=float(1 / units.scale),
        y_shift=float(units.shift / units.scale),
        weights=np.empty(0) if weights is None else weights,
        tail=tail,
        raw=raw,
        derivatives=derivatives,
        losses=np.zeros(stripes),
        magnitudes=np.zeros((stripes, loss.outputs, 2)),
        curve=np.zeros(rounds),
    )


def make_workspace(
    data: BinnedData, directions: Array, thinning: Array, settings: Settings, size: int, cells: Array, workers: int
) -> Workspace:
    groups, stride, nodes = len(data.group_bins), row_stride(size), 2 * settings.max_leaves
    candidates = np.zeros((workers, 2, 3, groups * layout.GROUP + layout.PANEL), np.int32)
    candidates[:, :, layout.MIN_LEFT] = NEVER
    candidates[:, :, layout.MIN_LEFT, : settings.features] = settings.min_samples
    candidates[:, :, layout.DIRECTION, : len(directions)] = directions[data.edges.sources]
    candidates[:, :, layout.FEATURE] = np.arange(candidates.shape[-1])
    # Only a leaf of many rows that may yet be split keeps its histogram.
    slots = min(settings.max_leaves if settings.best_first else settings.depth + 1, size // (settings.few_rows + 1))
    sums = np.int64 if settings.count_bits and not settings.spilled_bits else np.int32
    try:
        histograms = aligned((workers + slots + 1, groups * layout.GROUP_SIZE), sums)
    except MemoryError:
        raise InputError(
            f"Trees of {settings.max_leaves} leaves on {settings.features} features do not fit in memory. "
            "Lower max_leaves."
        ) from None
    quantile_rows = size if settings.loss == layout.QUANTILE else 0
    panels, sparse = data.by_row(workers)
    # A small node's panel has room for all its drawn features, or else is filled several times.
    needed = layout.PANEL if settings.random_thresholds else max(settings.drawn_features, min(16, settings.features))
    return Workspace(
        panels=panels,
        sparse=sparse,
        group_bins=data.group_bins,
        drawn=np.zeros(stride, np.uint8),
        thinning=thinning,
        cells=cells,
        rows=np.empty((2, stride), np.uint32),
        spans=np.empty((workers, nodes, 2), np.int64),
        histograms=histograms,
        splits=np.zeros((workers, nodes), layout.SPLIT),
        nodes=np.zeros((workers, nodes), layout.NODE),
        lists=np.empty((workers, 2, nodes), np.int64),
        candidates=candidates,
        small_rows=np.empty((workers, settings.few_rows), np.uint32),
        small_cells=np.empty((workers, 2 * settings.few_rows), np.int32),
        small_terms=np.empty((workers, 2 * settings.few_rows), sums),
        small_panels=aligned((workers, settings.few_rows + layout.BINS, layout.panel_width(needed)), np.uint8),
        small_candidates=np.zeros((workers, 3, layout.PANEL), np.int32),
        small_bins=aligned((workers, layout.GROUP), np.int64),
        ranks=aligned((workers, layout.BINS, layout.panel_width(needed)), np.uint8),
        in_order=np.arange(settings.few_rows, dtype=np.uint32),
        tree=np.zeros((workers, settings.max_leaves), layout.LEAF),
        residuals=np.empty(quantile_rows),
        residual_weights=np.empty(quantile_rows, np.int64),
        signals=aligned((SIGNALS,), np.int64),
    )
