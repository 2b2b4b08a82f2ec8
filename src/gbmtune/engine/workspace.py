"""Allocating what one fit works in."""

import numpy as np

from gbmtune.engine.arrays import aligned, row_stride, whole_tiles
from gbmtune.engine.binning import BinnedData
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.layout import GROUP, GROUP_SIZE, STEP, TILE, Array, Rows, Settings, Workspace
from gbmtune.engine.kernels.team import SIGNALS
from gbmtune.engine.losses import Loss, Units
from gbmtune.errors import InputError

_STRIPE_ROWS = 4096  # at most, until there are as many stripes as threads could use
_MOST_STRIPES = 64


def make_rows(
    columns: Array, y: Array, weights: Array | None, loss: Loss, units: Units, rounds: int, training: bool
) -> Rows:
    size, stride = len(y), row_stride(len(y))
    # The stripes depend on the rows alone, so sums over them do not depend on the threads.
    stripes = 1 if size <= TILE else min(_MOST_STRIPES, max(2, 1 << (size // _STRIPE_ROWS).bit_length()))
    scaled, raw = aligned((stride,), np.float64), aligned((loss.outputs, stride), np.float64)
    np.divide(y, units.scale, out=scaled[:size])
    scaled[:size] -= units.shift / units.scale
    raw += units.first_raw
    has_hessians = training and not (loss.plain_hessian and weights is None)
    return Rows(
        size=size,
        stripes=np.append(np.arange(stripes) * (whole_tiles(size) // TILE) // stripes * TILE, size + -size % STEP),
        columns=columns,
        y=scaled,
        weights=np.empty(0) if weights is None else np.concatenate([weights, np.zeros(stride - size)]),
        raw=raw,
        gradients=aligned((loss.outputs, stride if training else 0), np.float32),
        hessians=aligned((loss.outputs, stride if has_hessians else 0), np.float32),
        losses=np.zeros(stripes),
        magnitudes=np.zeros((stripes, loss.outputs, 2)),
        curve=np.zeros(rounds),
    )


def make_workspace(data: BinnedData, directions: Array, settings: Settings, size: int, workers: int) -> Workspace:
    groups, stride = -(-settings.features // GROUP), row_stride(size)
    bins, padded_directions = np.full(groups * GROUP, 2), np.zeros(groups * GROUP, np.float32)
    bins[: len(directions)] += data.edges.counts + data.edges.counts % 2  # the search takes bins in twos
    padded_directions[: len(directions)] = directions[data.edges.sources]
    cell = np.int64 if settings.count_bits else np.int32
    nodes = 2 * settings.max_leaves
    # Only a leaf that may yet be split keeps its histogram.
    slots = min(settings.max_leaves, size // settings.min_samples + 1) if settings.best_first else settings.depth + 1
    try:
        histograms = aligned((slots + 1 + workers, groups * GROUP_SIZE), cell)
    except MemoryError:
        raise InputError(
            f"Trees of {settings.max_leaves} leaves on {settings.features} features do not fit in memory. "
            "Lower max_leaves."
        ) from None
    quantile_rows = size if settings.loss == layout.QUANTILE else 0
    return Workspace(
        panels=data.panels,
        group_bins=bins.reshape(groups, GROUP).max(axis=1),
        directions=padded_directions,
        drawn=np.zeros(stride, np.uint8),
        cells=aligned((2 * stride,), cell),
        rows=np.empty((2, stride), np.uint32),
        spans=np.empty((workers, nodes, 2), np.int64),
        histograms=histograms,
        splits=np.zeros((workers, nodes), layout.SPLIT),
        nodes=np.zeros((workers, nodes), layout.NODE),
        lists=np.empty((workers, 2, nodes), np.int64),
        least_rows=np.full((workers, 2, groups * GROUP), settings.min_samples, np.int32),
        tree=np.zeros((workers, settings.max_leaves), layout.LEAF),
        leaf_ids=aligned((workers, TILE), np.uint16),
        residuals=np.empty(quantile_rows),
        residual_weights=np.empty(quantile_rows, np.int64),
        signals=aligned((SIGNALS,), np.int64),
    )
