"""Building the histograms of two sibling nodes and finding their best splits, on all workers together."""

from typing import Any

from gbmtune.arrays import Array
from gbmtune.engine.kernels import layout
from gbmtune.engine.kernels.barrier import barrier, worker_range
from gbmtune.engine.kernels.histogram import accumulate, clear, combine
from gbmtune.engine.kernels.jit import inline
from gbmtune.engine.kernels.layout import GROUP, GROUP_SIZE, MIN_LEFT, NO_SLOT, PANEL, Rules, Settings, Workspace
from gbmtune.engine.kernels.sampling import draw_features, mix
from gbmtune.engine.kernels.small_nodes import search_small_node
from gbmtune.engine.kernels.sparse import accumulate_sparse, fill_default_bins
from gbmtune.engine.kernels.split import finish_split, try_all_thresholds, try_random_thresholds

_MANY_ROWS = 1024  # above this, dividing a node's rows among workers repays merging their histograms


@inline
def can_split(node: Any, depth: int, rules: Rules) -> bool:
    rows, hessian = node.tally & rules.count_mask, node.tally >> rules.count_bits
    return node.depth < depth and rows >= 2 * rules.min_samples and hessian >= 2 * rules.min_hessian


@inline
def _build_histogram(space: Workspace, histogram: Array, rows: Array, count_bits: int) -> None:
    """The histogram of one worker's rows, for all features, but without the sparse features' default bins."""
    for group in range(len(space.group_bins)):
        clear(histogram, group, space.group_bins[group])
    for feature in range(0, space.sparse.first, PANEL):
        target, count = histogram[feature // GROUP * GROUP_SIZE :], min(PANEL, space.sparse.first - feature)
        accumulate(target, space.panels[feature // PANEL], 0, count, rows, space.cells, count_bits, False)
    if len(space.sparse.defaults):
        accumulate_sparse(histogram, space.sparse, rows, space.cells, count_bits)


@inline
def _accumulate_node(
    space: Workspace, histogram: Array, rows: Array, index: int, first: int, stop: int, count_bits: int,
    subtract: bool, workers: int,
) -> None:  # fmt: skip
    """Add or subtract every worker's rows of a node, for these features of one panel."""
    target, panel = histogram[first // GROUP * GROUP_SIZE :], space.panels[first // PANEL]
    for owner in range(workers):
        owner_rows = rows[space.spans[owner, index, 0] : space.spans[owner, index, 1]]
        accumulate(target, panel, first % PANEL, stop - first, owner_rows, space.cells, count_bits, subtract)


@inline
def search_siblings(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, small: int, large: int, key: int,
    worker: int, workers: int,
) -> None:  # fmt: skip
    """Write this worker's best split of each sibling to `space.splits`. For the root, `small` equals `large`.

    The smaller child's histogram is built from its rows. The larger child's is the parent's minus the smaller child's.
    If the smaller child keeps none, its rows are subtracted one by one.
    """
    nodes, splits, group_bins = space.nodes[worker], space.splits[worker], space.group_bins
    small_hist, large_hist = space.histograms[max(0, nodes[small].slot)], space.histograms[max(0, nodes[large].slot)]
    groups, partials, has_slot = len(group_bins), space.histograms[:workers], nodes[small].slot != NO_SLOT
    rows, siblings = space.rows[nodes[small].depth % 2], 1 if large == small else 2
    sparse, enough_rows = space.sparse, (nodes[small].tally & rules.count_mask) > _MANY_ROWS or groups < workers
    by_rows = has_slot and (len(sparse.defaults) > 0 or (workers > 1 and enough_rows))  # or divide the features
    if by_rows:
        worker_rows = rows[space.spans[worker, small, 0] : space.spans[worker, small, 1]]
        _build_histogram(space, partials[worker] if workers > 1 else small_hist, worker_rows, rules.count_bits)
    barrier(space.signals, workers)

    first, stop = worker_range(groups, worker, workers)
    for side in range(siblings):
        node, candidates = large if side else small, space.candidates[worker, side]
        splits[node].score = splits[node].gain = 0.0
        if not can_split(nodes[node], settings.depth, rules):
            continue
        if settings.drawn_features < settings.features or settings.random_thresholds:
            spare = ((nodes[node].tally & rules.count_mask) - 2 * rules.min_samples) * settings.random_thresholds
            min_left = candidates[MIN_LEFT, : settings.features]
            draw_features(min_left, settings.drawn_features, rules.min_samples, spare, mix(key, node))
        if nodes[node].slot == NO_SLOT:
            end = min(stop * GROUP, settings.features)
            search_small_node(space, columns, settings, rules, node, candidates, first * GROUP, end, worker, workers)

    while first < stop and nodes[large].slot != NO_SLOT:  # one panel at a time, while its histograms are in the cache
        last = min(stop, (first // layout.PANEL_GROUPS + 1) * layout.PANEL_GROUPS)
        if not by_rows:
            for group in range(first, last if has_slot else first):
                clear(small_hist, group, group_bins[group])
            target, end = small_hist if has_slot else large_hist, min(last * GROUP, settings.features)
            _accumulate_node(space, target, rows, small, first * GROUP, end, rules.count_bits, not has_slot, workers)
        for group in range(first, last):
            bins = group_bins[group]
            for owner in range(1, workers if by_rows else 0):
                combine(small_hist, small_hist if owner > 1 else partials[0], partials[owner], False, group, bins)
            if by_rows and min((group + 1) * GROUP, settings.features) > sparse.first:
                fill_default_bins(small_hist, sparse, group, bins, nodes[small])
            for side in range(0 if has_slot else 1, siblings):
                node, histogram = (large, large_hist) if side else (small, small_hist)
                if can_split(nodes[node], settings.depth, rules):
                    if side and has_slot:
                        combine(large_hist, large_hist, small_hist, True, group, bins)
                    histogram, candidates = histogram[group * GROUP_SIZE :], space.candidates[worker, side]
                    if settings.random_thresholds:
                        try_random_thresholds(
                            histogram, bins, nodes[node], rules, candidates, group * GROUP, splits[node]
                        )
                    else:
                        try_all_thresholds(histogram, bins, nodes[node], rules, candidates, group * GROUP, splits[node])
        first = last
    for side in range(siblings):
        node = large if side else small
        if nodes[node].slot != NO_SLOT and splits[node].score > 0.0:
            group, member = divmod(splits[node].feature, GROUP)
            tallies = (large_hist if side else small_hist)[group * GROUP_SIZE + 2 * member :]
            finish_split(tallies, layout.BIN_SIZE, group_bins[group], nodes[node], rules, splits[node])
    barrier(space.signals, workers)
