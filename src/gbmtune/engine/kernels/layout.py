"""The arrays that kernels share, and how to allocate them. docs/architecture.md has worked examples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gbmtune.arrays import Array

BINS = 256  # bin 0 holds missing values; values fall in bins 1 to 255
EDGE_SLOTS = BINS + 16  # a feature's edges, padded with infinity, and then every sixteenth of them
TILE = 512  # rows to which a tree is applied at once; arrays of rows are padded to whole tiles
STEP = 32  # rows in one vector of gradients
GROUP = 8  # features whose histograms lie side by side, and are searched together
PANEL = 32  # features whose bins lie side by side for one row, and are added up together
BIN_SIZE = 2 * GROUP  # a histogram is [group][bin][feature of the group][tally, gradient]
GROUP_SIZE = (BINS + 5) * BIN_SIZE  # padded, because groups a power of two apart would share cache sets
PANEL_GROUPS = PANEL // GROUP
NO_SLOT = -1  # the slot of a node that keeps no histogram
_CACHE_LINE = 64

# A tree is a list of leaves. All rows start in leaf 0, and leaf k takes from leaf `parent` the rows that go right.
LEAF = np.dtype(
    [
        ("value", np.float32),
        ("cover", np.uint32),  # the sampled training rows in this leaf; with thinning, all its training rows
        ("feature", np.uint32),
        ("parent", np.uint16),
        ("threshold", np.uint8),  # bins above it go right
        ("missing_right", np.uint8),
    ],
    align=True,
)

# The best way that one worker found to split a node. Sums are those of the left side.
SPLIT = np.dtype(
    [(name, np.float64) for name in ("score", "gain")]
    + [(name, np.int64) for name in ("feature", "threshold", "missing_right", "tally", "gradient")],
    align=True,
)

# A node of the tree being grown. `children` is the left child's index, or 0; `low` and `high` bound `value`.
NODE = np.dtype(
    [(name, np.int64) for name in ("depth", "leaf", "children", "slot", "best_worker", "tally", "gradient")]
    + [(name, np.float64) for name in ("gain", "value", "low", "high")],
    align=True,
)

# Where a fit stands between two calls of the compiled loop.
PROGRESS = np.dtype(
    [(name, np.int64) for name in ("trees", "best_round", "finished")] + [("work", np.float64)], align=True
)

SQUARED, QUANTILE, HUBER, TWEEDIE, LOGISTIC, SOFTMAX = range(6)


class Settings(NamedTuple):
    """The options of one fit, in the engine's units."""

    loss: int
    loss_parameter: float  # the quantile, Huber's delta or Tweedie's power
    rounds: int
    patience: int
    work_limit: float
    learning_rate: float
    max_value: float  # no leaf moves a raw score further
    row_sample: float
    seed: int
    depth: int
    max_leaves: int
    best_first: bool
    min_samples: int
    few_rows: int  # a node with at most this many rows keeps no histogram
    min_hessian: float
    l2: float
    features: int
    drawn_features: int  # how many features each node may split on
    random_thresholds: bool
    count_bits: int  # the low bits of a wide cell's tally, which count rows; 0 for narrow cells (see histogram.py)


class Scales(NamedTuple):
    """One tree's factors from floats to fixed point."""

    gradient: float
    hessian: float
    thinning_threshold: float  # rows with a smaller absolute gradient are thinned; 0 for no thinning


class Rules(NamedTuple):
    """What limits a split, in one tree's fixed-point units."""

    count_bits: int
    count_mask: int
    min_samples: int
    min_hessian: float
    l2: float


class Rows(NamedTuple):
    """The training or the validation rows. Floats are summed stripe by stripe, so threads change no sum."""

    size: int
    stripes: Array  # int64 [stripes + 1]: where each begins, at a whole tile; the last ends at a whole STEP
    columns: Array  # uint8 [features, padded rows]
    y: Array  # float64 [rows]: the caller's own array, so it is neither padded nor scaled
    y_factor: float  # the loop's target is y * y_factor - y_shift
    y_shift: float
    weights: Array  # float64 [rows], or empty
    tail: Array  # float64 [2, STEP]: the targets and weights of the last, partial step, padded with rows of no weight
    raw: Array  # float64 [outputs, padded rows]
    # float32 [outputs, steps, STEP negated gradients and then STEP Hessians]; no steps for validation rows.
    # With one output it lies in the memory of Workspace.cells, and pack_cells overwrites it step by step.
    derivatives: Array
    losses: Array  # float64 [stripes]
    magnitudes: Array  # float64 [stripes, outputs, 2]: the sums of |gradient| and of the Hessian
    curve: Array  # float64 [rounds]: summed loss


class Sparse(NamedTuple):
    """For each training row, its non-default bins among the features from `first` on: see sparse.py."""

    first: int
    defaults: Array  # uint8: each sparse feature's most frequent bin
    starts: Array  # uint64 [rows + 1]: where each row's places begin; empty if no feature is sparse
    places: Array  # uint32: the index of each non-default bin's cell in a histogram


class Workspace(NamedTuple):
    """The inputs and scratch memory for growing a tree. A `workers` axis gives each thread a separate part."""

    panels: Array  # uint8 [panels, rows + slack, up to PANEL]: the bins again, by row
    sparse: Sparse
    group_bins: Array  # int64 [groups]: bins in use
    directions: Array  # float32 [padded features]: monotone constraints
    drawn: Array  # uint8 [padded rows]: 1 for the rows in this round's sample
    thinning: Array  # float64 [outputs]: the thinning threshold, as a multiple of the mean absolute gradient
    cells: Array  # int32 (narrow) or int64 (wide) [padded rows * 2]: each row's tally and fixed-point gradient
    rows: Array  # uint32 [2, padded rows + slack]: each node's row numbers; a node uses rows[depth % 2]
    spans: Array  # int64 [workers, nodes, 2]: where in `rows` a worker's part of a node starts and stops
    histograms: Array  # as cells, [workers + slots, groups * GROUP_SIZE]; the first ones are each worker's scratch
    splits: Array  # SPLIT [workers, nodes]
    nodes: Array  # NODE [workers, nodes]: each worker has an identical copy of the tree
    lists: Array  # int64 [workers, 2, nodes]: the nodes that can be split, and the free histogram slots
    min_left: Array  # int32 [workers, 2, padded features]: the fewest rows left of a split, in each sibling
    small_rows: Array  # uint32 [workers, few_rows]: all rows of a node that keeps no histogram
    small_cells: Array  # as cells, [workers, 2 * few_rows]: the cell of each row in `small_rows`
    ranks: Array  # uint8 [workers, 2, BINS, the panels' width]: a small node's bins in one panel, and their ranks
    rank_rows: Array  # uint32 [BINS]: 0, 1, 2, ...: the row numbers in `ranks`
    tree: Array  # LEAF [workers, max_leaves]
    leaf_ids: Array  # uint16 [workers, TILE]
    residuals: Array  # float64 [rows] for quantile leaves, otherwise empty
    residual_weights: Array  # int64, likewise
    signals: Array  # int64: see barrier.py


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two. Pages that stay untouched cost nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _CACHE_LINE)


def whole_tiles(rows: int) -> int:
    return -(-rows // TILE) * TILE


def row_stride(rows: int) -> int:
    """Room for whole tiles, and a little more: arrays a power of two apart would fight for the same cache sets."""
    return whole_tiles(rows) + _CACHE_LINE


def flatten(matrix: Array) -> tuple[Array, int, int]:
    """A matrix's values, and the strides of its rows and of its columns.

    Kernels take this form because numba would compile them again for each memory order, and for writable arrays.
    """
    by_row = not matrix.flags.f_contiguous
    values = matrix.ravel("C" if by_row else "F")
    values.flags.writeable = False
    return (values, matrix.shape[1], 1) if by_row else (values, 1, len(matrix))
