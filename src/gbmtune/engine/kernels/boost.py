"""The boosting loop, for every loss. Each worker runs all of it, on its own stripes of rows."""

from gbmtune.arrays import Array
from gbmtune.engine.kernels.barrier import barrier, worker_range
from gbmtune.engine.kernels.cells import fixed_point_scales, is_wide, pack_cells
from gbmtune.engine.kernels.gradients import loss_and_gradients
from gbmtune.engine.kernels.grow import grow
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.layout import BLOCK, SQUARED, Replay, Rows, Rules, Settings, Workspace
from gbmtune.engine.kernels.leaves import set_leaves
from gbmtune.engine.kernels.predict import replay_forest
from gbmtune.engine.kernels.sampling import draw_rows, mix


@inner
def _rescore(
    rows: Rows, settings: Settings, forest: Array, starts: Array, replay: Replay, worker: int, workers: int
) -> None:
    """Add a round's trees to this worker's scores, and compute the loss and the gradients."""
    first, last = worker_range(len(rows.losses), worker, workers)
    for stripe in range(first, last):
        rows.losses[stripe] = 0.0
        for k in range(len(rows.raw)):
            rows.magnitudes[stripe, k, 0] = rows.magnitudes[stripe, k, 1] = 0.0
        for start in range(rows.stripes[stripe], rows.stripes[stripe + 1], BLOCK):
            stop = min(start + BLOCK, rows.stripes[stripe + 1])
            replay_forest(forest, starts, rows.columns, rows.raw, replay, start, stop)
            loss_and_gradients(rows, settings.loss, settings.loss_parameter, stripe, start, stop)


@inline
def _sum_in_order(values: Array) -> float:
    result = 0.0
    for value in values:
        result += value
    return result


@kernel
def boost(
    train: Rows, valid: Rows, space: Workspace, settings: Settings, progress: Array, forest: Array, starts: Array,
    replay: Replay, slice_work: float, worker: int, workers: int,
) -> None:  # fmt: skip
    """Add trees to `forest` until the fit is finished, the array is full, or `slice_work` is spent.

    Tree t is forest[starts[t] : starts[t + 1]], and belongs to output t % outputs.
    """
    trees, best_round, work = progress[0].trees, progress[0].best_round, progress[0].work
    filled, pause_at, finished = starts[trees], work + slice_work, False
    if not barrier(space.signals, workers):
        return
    outputs, tree = len(train.raw), space.tree[worker]
    first, last = worker_range(len(train.losses), worker, workers)
    if trees == 0:  # a round of no trees yields the first gradients
        _rescore(train, settings, forest, starts[:1], replay, worker, workers)
        barrier(space.signals, workers)

    while not finished and work < pause_at and filled + len(tree) <= len(forest):
        round_, output = divmod(trees, outputs)
        for stripe in range(first, last if output == 0 and (trees == 0 or settings.row_sample < 1) else 0):
            start, stop = train.stripes[stripe], min(train.size, train.stripes[stripe + 1])
            draw_rows(space.drawn, start, stop, train.size, settings.row_sample, settings.seed, round_)

        key = mix(mix(settings.seed, -1), trees)
        scales = fixed_point_scales(train, output, space.thinning[output], settings, is_wide(space.histograms))
        start, stop = train.stripes[first], train.stripes[last]
        end, tally, gradient = pack_cells(
            train.derivatives[output], scales, settings.count_bits, settings.spilled_bits, key, space.drawn,
            space.cells, space.histograms, space.rows[0], start, stop,
        )  # fmt: skip
        space.spans[worker, 0, 0], space.spans[worker, 0, 1] = start, end
        # The last node is spare: it carries this worker's sums to the others.
        sums, root = space.nodes[:, space.nodes.shape[1] - 1], space.nodes[worker, 0]
        sums[worker].tally, sums[worker].gradient = tally, gradient
        barrier(space.signals, workers)
        root.tally = root.gradient = 0
        for other in range(workers):
            root.tally += sums[other].tally
            root.gradient += sums[other].gradient
        barrier(space.signals, workers)

        count_mask = (1 << settings.count_bits) - 1 if settings.count_bits else -1
        # A leaf's Hessian must stand clear of its rows' rounding errors.
        least = 256 if is_wide(space.histograms) else 8 if settings.count_bits else 1
        min_hessian = max(least, int(min(settings.min_hessian * scales.hessian, 2.0**60)))
        l2 = settings.l2 * scales.hessian
        rules = Rules(settings.count_bits, settings.spilled_bits, count_mask, settings.min_samples, min_hessian, l2)
        leaves, tree_work = grow(space, train.columns, settings, rules, key, worker, workers)
        set_leaves(space, train, settings, rules, scales, leaves, worker, workers)

        if worker == 0:
            for k in range(leaves):
                forest[filled + k] = tree[k]
            starts[trees + 1] = filled + leaves
        trees, filled = trees + 1, filled + leaves
        row_work = (1.0 if settings.loss == SQUARED else 2.0) + 0.007 * leaves  # about nanoseconds, as in Costs
        work += 1000 + tree_work + (train.size + valid.size) * row_work
        if output == outputs - 1:
            barrier(space.signals, workers)
            _rescore(train, settings, forest, starts[trees - outputs : trees + 1], replay, worker, workers)
            _rescore(valid, settings, forest, starts[trees - outputs : trees + 1], replay, worker, workers)
            barrier(space.signals, workers)
            loss = _sum_in_order(valid.losses)
            if round_ == 0 or valid.size == 0 or loss < valid.curve[best_round - 1]:
                best_round = round_ + 1
            if worker == 0:
                train.curve[round_], valid.curve[round_] = _sum_in_order(train.losses), loss
            out_of_patience = round_ + 1 - best_round >= settings.patience
            finished = out_of_patience or round_ + 1 == settings.rounds or work >= settings.work_limit
    if worker == 0:
        state = progress[0]
        state.trees, state.best_round, state.work, state.finished = trees, best_round, work, finished
