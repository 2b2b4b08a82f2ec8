"""The arrays and records that kernels share. docs/architecture.md draws them."""

from typing import NamedTuple

import numpy as np

from gbmtune.arrays import Array

BINS = 256  # bin 0 holds missing values; values fall in bins 1 to 255
EDGE_SLOTS = BINS + 16  # a feature's edges, padded with infinity, and then every sixteenth of them
TILE = 512  # rows that one replay step moves; arrays of rows are padded to whole tiles
STEP = 32  # rows that other kernels take at once
GROUP = 8  # features whose histograms lie side by side, and are searched together
PANEL = 32  # features whose bins lie side by side for one row, and are added up together
BIN_SIZE = 2 * GROUP  # a histogram is [group][bin][feature of the group][tally, gradient]
GROUP_SIZE = (BINS + 5) * BIN_SIZE  # a power of two apart, all groups' first bins would share a few cache sets
PANEL_GROUPS = PANEL // GROUP
BINS_PER_RANK = 3  # with more bins than this for each of a node's rows, ranking the rows pays
RANK_LANES = 128  # bins that are ranked at once
NO_SLOT = -1  # the slot of a node that keeps no histogram

# A tree is a list of leaves. All rows start in leaf 0, and leaf k takes from leaf `parent` the rows that go right.
LEAF = np.dtype(
    [
        ("value", np.float32),
        ("cover", np.uint32),  # drawn training rows that ended here; with thinning, all that did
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

# A node of the tree being grown. `children` is 0 for a leaf; `finder` is the worker whose SPLIT is the best.
NODE = np.dtype(
    [(name, np.int64) for name in ("depth", "leaf", "children", "slot", "finder", "tally", "gradient")]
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
    few_rows: int  # a node of no more rows keeps no histogram
    min_hessian: float
    l2: float
    features: int
    drawn_features: int  # in each node
    random_thresholds: bool
    count_bits: int  # a wide cell's tally is (hessian << count_bits) + 1; a narrow one's is 1, and this is 0


class Rows(NamedTuple):
    """The training rows, or the validation rows. Each stripe of rows is summed by itself, whoever works on it."""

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
    # With one output it lies in the memory of Workspace.cells, and each step is turned into cells in its place.
    derivatives: Array
    losses: Array  # float64 [stripes]
    magnitudes: Array  # float64 [stripes, outputs, 2]: the sums of |gradient| and of the Hessian
    curve: Array  # float64 [rounds]: summed loss


class Sparse(NamedTuple):
    """The training rows' bins once more, for the features from `first` on: see sparse.py."""

    first: int
    usual: Array  # uint8: the commonest bin of each
    starts: Array  # uint64 [rows + 1]: where each row's places begin; empty if no feature is sparse
    places: Array  # uint32: positions in a histogram


class Workspace(NamedTuple):
    """What growing a tree reads and scribbles on. An axis named `workers` gives each thread a part of its own."""

    panels: Array  # uint8 [panels, rows + slack, up to PANEL]: the bins again, by row
    sparse: Sparse
    group_bins: Array  # int64 [groups]: bins in use
    directions: Array  # float32 [padded features]: monotone constraints
    drawn: Array  # uint8 [padded rows]
    thinning: Array  # float64 [outputs]: rows are thinned below this many times the mean size of a gradient
    cells: Array  # int32 (narrow) or int64 (wide) [padded rows * 2]: each row's tally and fixed-point gradient
    rows: Array  # uint32 [2, padded rows + slack]: row numbers; nodes of even and odd depth take turns
    spans: Array  # int64 [workers, nodes, 2]: a worker's share of a node, in `rows`
    histograms: Array  # as cells, [workers + slots, groups * GROUP_SIZE]; the first ones are each worker's scratch
    splits: Array  # SPLIT [workers, nodes]
    nodes: Array  # NODE [workers, nodes]: every worker keeps its own, equal copy of the tree
    lists: Array  # int64 [workers, 2, nodes]: the nodes that can be split, and the free histogram slots
    least_rows: Array  # int32 [workers, 2, padded features]: fewest rows to the left, for two sibling nodes
    small_rows: Array  # uint32 [workers, few_rows]: all rows of a node that keeps no histogram
    small_cells: Array  # as cells, [workers, 2 * few_rows]: theirs
    ranks: Array  # uint8 [workers, 2, BINS, the panels' width]: their bins in one panel, and the ranks of those
    counting: Array  # uint32 [BINS]: 0, 1, 2, ...
    tree: Array  # LEAF [workers, max_leaves]
    leaf_ids: Array  # uint16 [workers, TILE]
    residuals: Array  # float64 [rows] for quantile leaves, otherwise empty
    residual_weights: Array  # int64, likewise
    signals: Array  # int64: see team.py
