"""The arrays that kernels share, and how to allocate them. docs/architecture.md has worked examples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gbmtune.arrays import Array

BINS = 256  # bin 0 holds missing values; values fall in bins 1 to 255
EDGE_SLOTS = BINS + 16  # a feature's edges, padded with infinity, and then every sixteenth of them
TILE = 512  # rows to which a tree is applied at once; arrays of rows are padded to whole tiles
BLOCK = 2 * TILE  # rows that stay in the cache from applying a round's trees to taking their gradients
MASK = TILE // 8  # the bytes in a bit mask of a tile's rows
TABLE_MASKS = 34  # the masks from which any split of a feature can be put together: see masks.py
STEP = 16  # rows in one vector of gradients
GROUP = 8  # features whose histograms lie side by side, and are searched together
PANEL = 32  # features whose bins lie side by side for one row, and are added up together
BIN_SIZE = 2 * GROUP  # a histogram is [group][bin][feature of the group][tally, gradient]
GROUP_SIZE = (BINS + 5) * BIN_SIZE  # padded, because groups a power of two apart would share cache sets
PANEL_GROUPS = PANEL // GROUP
MIN_LEFT, DIRECTION, FEATURE = range(3)  # the fields of Workspace.candidates
NO_SLOT = -1  # the slot of a node that keeps no histogram
_CACHE_LINE = 64
_SPLITS_PER_TABLE = 12  # so many splits of a feature repay making its table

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


class Costs(NamedTuple):
    """The work of searching a node, in about nanoseconds: for each of its rows, and once. See engine/costs.py."""

    few_rows: int  # up to here, a node is quicker without a kept histogram
    kept_row: float
    kept_node: float
    small_row: float
    small_node: float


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
    count_bits: int  # the low bits of a tally, which count rows; 0 if it holds no Hessian (see cells.py)
    spilled_bits: int  # those of a narrow cell's tally beyond 32
    costs: Costs  # on one thread, so that counted work does not depend on the threads


class Scales(NamedTuple):
    """One tree's factors from floats to fixed point."""

    gradient: float
    hessian: float
    thinning_threshold: float  # rows with a smaller absolute gradient are thinned; 0 for no thinning


class Rules(NamedTuple):
    """What limits a split, in one tree's fixed-point units."""

    count_bits: int
    spilled_bits: int
    count_mask: int
    min_samples: int
    min_hessian: int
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


class Replay(NamedTuple):
    """One thread's scratch memory for applying trees to a tile."""

    members: Array  # uint8 [leaves + 8, MASK]: each leaf's rows
    ids: Array  # uint8 [3 * TILE]: each row's leaf number
    values: Array  # float32 [leaves, or at least TILE]
    tables: Array  # uint8 [features, TABLE_MASKS, MASK], or empty if the splits are too few to repay them


class Workspace(NamedTuple):
    """The inputs and scratch memory for growing a tree. A `workers` axis gives each thread a separate part."""

    panels: Array  # uint8 [panels, rows + slack, up to PANEL]: the bins again, by row
    sparse: Sparse
    group_bins: Array  # int64 [groups]: bins in use
    drawn: Array  # uint8 [padded rows]: 1 for the rows in this round's sample
    thinning: Array  # float64 [outputs]: the thinning threshold, as a multiple of the mean absolute gradient
    cells: Array  # int32 [padded rows * 2]: each row's cell, or the floats that make it (see cells.py)
    rows: Array  # uint32 [2, padded rows + slack]: each node's row numbers; a node uses rows[depth % 2]
    spans: Array  # int64 [workers, nodes, 2]: where in `rows` a worker's part of a node starts and stops
    # int32 (narrow) or int64 (wide) [workers + slots, groups * GROUP_SIZE]; the first ones are the workers' scratch.
    histograms: Array
    splits: Array  # SPLIT [workers, nodes]
    nodes: Array  # NODE [workers, nodes]: each worker has an identical copy of the tree
    lists: Array  # int64 [workers, 2, nodes]: the nodes that can be split, and the free histogram slots
    # int32 [workers, 2 siblings, 3, padded features]: each feature's MIN_LEFT, the fewest rows left of a split; its
    # DIRECTION, the monotone constraint; and its number, FEATURE.
    candidates: Array
    small_rows: Array  # uint32 [workers, few_rows]: all rows of a node that keeps no histogram
    small_cells: Array  # as cells, [workers, 2 * few_rows]: the cell of each row in `small_rows`
    small_terms: Array  # as histograms, likewise: for random thresholds, each one's Hessian and gradient instead
    small_panels: Array  # uint8 [workers, few_rows + slack, up to PANEL]: their bins of some of the drawn features
    small_candidates: Array  # int32 [workers, 3, PANEL]: those features
    small_bins: Array  # int64 [workers, GROUP]: the bins in use in each group of them
    ranks: Array  # uint8 [workers, BINS, as wide]: `small_panels`, with ranks in place of bins
    in_order: Array  # uint32 [few_rows]: 0, 1, 2, ...
    tree: Array  # LEAF [workers, max_leaves]
    residuals: Array  # float64 [rows] for quantile leaves, otherwise empty
    residual_weights: Array  # int64, likewise
    signals: Array  # int64: see barrier.py


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two. Pages that stay untouched cost nothing."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _CACHE_LINE)


def make_replay(leaves: int, features: int, splits: int) -> Replay:
    """For trees of up to so many leaves, which together have so many splits."""
    tables = aligned((features if splits > _SPLITS_PER_TABLE * features else 0, TABLE_MASKS, MASK), np.uint8)
    members, ids = aligned((leaves + 8, MASK), np.uint8), aligned((3 * TILE,), np.uint8)
    return Replay(members, ids, aligned((max(leaves, TILE),), np.float32), tables)


def panel_width(features: int) -> int:
    return next(width for width in (GROUP, 2 * GROUP, PANEL) if width >= min(PANEL, features))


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
