"""One fit: set up the compiled loop, call it in short slices, and collect the forest and the curves."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.binning import BinnedData
from gbmtune.engine.costs import node_costs
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.boost import boost
from gbmtune.engine.kernels.layout import Rows, Settings
from gbmtune.engine.losses import LogLoss, Loss, Units
from gbmtune.engine.threads import Team
from gbmtune.engine.workspace import make_rows, make_workspace, stripe_count
from gbmtune.options import GBMOptions

_WORKER_VALUES = 40_000  # each thread needs this many rows x features to repay its waits at barriers
_SEARCH_ROWS = 1000  # searching a feature's bins costs about as much as this many rows
# The rows for which log loss takes narrow cells. Fewer are cheap to fit exactly, and more would leave too few bits.
_NARROW_LOG_LOSS = range(2**10, 2**20)


@dataclass(frozen=True)
class FitHistory:
    """The loss after every round that ran. Rounds count from 1, so the best loss is `valid[best_round - 1]`."""

    train: list[float]
    valid: list[float]  # empty without validation rows
    best_round: int
    best_valid: float | None
    metric: str  # what the curves measure, such as "rmse" or "log_loss"


@dataclass(frozen=True)
class Labels:
    y: Array
    weights: Array | None = None  # only their ratios matter
    offset: Array | None = None  # [outputs, rows]: raw scores to start from, to which the forest's are added


@dataclass(frozen=True)
class Boosted:
    forest: Forest
    history: FitHistory
    valid_raw: Array  # [outputs, validation rows]; unlike `forest.raw`, it includes their offset
    work: float  # counted, not timed; about nanoseconds of one core


def fit_forest(
    data: BinnedData,
    train: Labels,
    valid: Labels | None,
    loss: Loss,
    options: GBMOptions,
    directions: Array,
    threads: int = 1,
    callback: Callable[[int], object] | None = None,
    work_limit: float | None = None,
) -> Boosted:
    """`directions` is each column's monotone constraint.

    `callback` gets the rounds done. It may raise, or return True to end the fit with the round that is under way.
    """
    if valid and (valid.offset is None) != (train.offset is None):
        raise ValueError("the training and validation rows must both have an offset, or neither")
    valid_offset = valid.offset if valid else None
    train, valid = _for_loop(train, loss), _for_loop(valid, loss) if valid else Labels(np.empty(0))
    units = loss.units(train.y, train.weights, train.offset)
    useful = (len(train.y) + _SEARCH_ROWS) * len(data.train) // _WORKER_VALUES
    workers = max(1, min(threads, stripe_count(len(train.y)), useful))
    settings = _settings(options, loss, units, data, train, work_limit, workers)
    cells = layout.aligned((2 * layout.whole_tiles(len(train.y)),), np.int32)
    train_rows = make_rows(data.train, train.y, train.weights, train.offset, loss, units, options.rounds, cells)
    valid_rows = make_rows(data.valid, valid.y, valid.weights, valid.offset, loss, units, options.rounds)
    thinning = options.thinning * loss.thinning_unit(train.y)
    space = make_workspace(data, directions, thinning, settings, train_rows.size, cells, workers)

    progress = np.zeros(1, layout.PROGRESS)
    starts = np.zeros(options.rounds * loss.outputs + 1, np.int64)
    leaves = np.empty(min(len(starts) * settings.max_leaves, 2**18), layout.LEAF)
    splits = loss.outputs * (settings.max_leaves - 1)
    replays = [layout.make_replay(settings.max_leaves, settings.features, splits) for _ in range(workers)]

    def run(work: float, worker: int, workers: int) -> None:
        boost(train_rows, valid_rows, space, settings, progress, leaves, starts, replays[worker], work, worker, workers)

    with closing(Team(workers, space.signals)) as team:
        while not progress["finished"][0]:
            if starts[progress["trees"][0]] + settings.max_leaves > len(leaves):
                leaves = np.concatenate([leaves, leaves])
            team.run(run)
            rounds = int(progress["trees"][0]) // loss.outputs
            if callback and callback(rounds) is True:
                settings = settings._replace(work_limit=0.0)

    def curve(rows: Rows, labels: Labels) -> list[float]:
        total_weight = rows.weights.sum() if rows.weights.size else rows.size
        with np.errstate(over="ignore"):  # Huber's loss is in the target's units squared, so it may be infinite
            return loss.curve(rows.curve[:rounds] / total_weight, labels.y, labels.weights, units).tolist()

    valid_curve = curve(valid_rows, valid) if valid_rows.size else []
    best = int(progress["best_round"][0])
    history = FitHistory(curve(train_rows, train), valid_curve, best, min(valid_curve, default=None), loss.metric)
    starts = starts[: best * loss.outputs + 1].copy()
    forest = Forest(data.edges, leaves[: starts[-1]].copy(), starts, units.start, units.step)
    if thinning.any():  # SHAP values need covers from a fair sample, and the thinned rows are not one
        forest.recount(data.train, train_rows.size, threads)
    valid_raw = forest.to_raw(forest.sums(data.valid, valid_rows.size, threads))
    if valid_offset is not None:
        valid_raw += valid_offset
    return Boosted(forest.pruned(), history, valid_raw, float(progress["work"][0]))


def _for_loop(labels: Labels, loss: Loss) -> Labels:
    """With normalized weights. If the loss depends on y - raw alone, the offset is subtracted from the targets."""
    y, weights, offset = labels.y, _normalized(labels.weights), labels.offset
    if offset is not None and (offset.shape != (loss.outputs, len(y)) or not np.isfinite(offset).all()):
        raise ValueError(f"an offset must be {loss.outputs} x {len(y)} finite numbers")
    if offset is not None and loss.identity_link:
        return Labels(y - offset[0], weights)
    return Labels(y, weights, offset)


def _normalized(weights: Array | None) -> Array | None:
    """The weights divided by their median, or None if all are equal."""
    if weights is None:
        return None
    weights = weights / weights.max()
    weights /= max(np.median(weights[weights > 0]), 1e-20)
    # Gradients are float32 anyway. Rounding now drops the last bits, in which two scalings of the same weights differ.
    weights = weights.astype(np.float32).astype(np.float64)
    return None if weights.min() == weights.max() else weights


def _cell_bits(loss: Loss, train: Labels, units: Units) -> tuple[int, int]:
    """`count_bits` and `spilled_bits` of the quickest cells that are precise enough: see kernels/cells.py."""
    count_bits = len(train.y).bit_length()
    if train.weights is not None:
        return count_bits, 0
    if isinstance(loss, LogLoss) and len(train.y) in _NARROW_LOG_LOSS:
        return count_bits, (count_bits - 1) // 2  # the Hessian and the signed gradient share the other bits evenly
    return 0 if _plain_cells_suffice(loss, train.y, units) else count_bits, 0


def _plain_cells_suffice(loss: Loss, y: Array, units: Units) -> bool:
    """Whether a narrow cell needs no Hessian, and its 31 bits are enough for the sum of all gradients."""
    if not loss.unit_hessian or len(y) > 2**24:
        return False
    # With outliers, or groups of very unlike size, the target's fine detail would be rounded away.
    sample = np.sort(y[:: max(1, len(y) // 997)]) / units.scale
    gaps = np.diff(sample[np.arange(1, 10) * len(sample) // 10])
    resolution = 2 * len(y) / 2**31  # the targets' mean size is below 2
    return loss.kind == layout.QUANTILE or not np.any((gaps > 0) & (gaps < 20 * resolution))


def _settings(
    options: GBMOptions, loss: Loss, units: Units, data: BinnedData, train: Labels,
    work_limit: float | None, workers: int,
) -> Settings:  # fmt: skip
    features, full_tree = len(data.train), 2**options.tree_depth
    count_bits, spilled_bits = _cell_bits(loss, train, units)
    drawn, wide = max(1, round(options.column_sample * features)), count_bits > 0 and not spilled_bits
    costs = partial(node_costs, data, drawn, options.random_thresholds, wide)
    # The penalty and the least Hessian count in rows of the mean weight, so scaling all weights changes nothing.
    mean_weight = 1.0 if train.weights is None else float(train.weights.sum() / np.count_nonzero(train.weights))
    return Settings(
        loss=loss.kind,
        loss_parameter=float(loss.loop_parameter(units)),
        rounds=options.rounds,
        patience=options.early_stopping_rounds or options.rounds,
        work_limit=math.inf if work_limit is None else float(work_limit),
        learning_rate=options.learning_rate,
        max_value=loss.max_value,
        row_sample=options.row_sample,
        seed=options.seed,
        depth=options.tree_depth,
        max_leaves=min(options.max_leaves, full_tree, len(train.y)),
        best_first=options.max_leaves < full_tree,
        min_samples=options.min_samples,
        few_rows=costs(workers).few_rows,
        min_hessian=loss.min_hessian * mean_weight,
        l2=min(1e30, options.l2 * mean_weight / loss.hessian_unit(units)),
        features=features,
        drawn_features=drawn,
        random_thresholds=options.random_thresholds,
        count_bits=count_bits,
        spilled_bits=spilled_bits,
        costs=costs(),
    )
