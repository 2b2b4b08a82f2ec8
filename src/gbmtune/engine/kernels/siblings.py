"""Proposing splits for two siblings. All workers share the work on their rows and features."""

from typing import Any

from gbmtune.arrays import Array
from gbmtune.engine.kernels.barrier import barrier, share
from gbmtune.engine.kernels.histogram import accumulate, clear, combine
from gbmtune.engine.kernels.jit import inline
from gbmtune.engine.kernels.layout import BIN_SIZE, GROUP, GROUP_SIZE, NO_SLOT, PANEL, PANEL_GROUPS, Settings, Workspace
from gbmtune.engine.kernels.sampling import draw_features, mix
from gbmtune.engine.kernels.small_nodes import search_small_node
from gbmtune.engine.kernels.sparse import accumulate_sparse, fill_usual_bins
from gbmtune.engine.kernels.split import Rules, finish_split, search_group

_MANY_ROWS = 1024  # for each worker: from here on, sharing out rows pays for merging the partial histograms


@inline
def can_split(node: Any, depth: int, rules: Rules) -> bool:
    rows, hessian = node.tally & rules.count_mask, node.tally >> rules.count_bits
    return node.depth < depth and rows >= 2 * rules.min_samples and hessian >= 2 * rules.min_hessian


@inline
def _add_own_rows(space: Workspace, histogram: Array, rows: Array) -> None:
    """The histogram of one worker's rows, for all features, but without the sparse ones' usual bins."""
    for group in range(len(space.group_bins)):
        clear(histogram, group, space.group_bins[group])
    for feature in range(0, space.sparse.first, PANEL):
        target, count = histogram[feature // GROUP * GROUP_SIZE :], min(PANEL, space.sparse.first - feature)
        accumulate(target, space.panels[feature // PANEL], 0, count, rows, space.cells, False)
    if len(space.sparse.usual):
        accumulate_sparse(histogram, space.sparse, rows, space.cells)


@inline
def _add_all_rows(
    space: Workspace, histogram: Array, rows: Array, index: int, first: int, stop: int, subtract: bool, workers: int
) -> None:
    """Add or subtract every worker's rows of a node, for these features of one panel."""
    target, panel = histogram[first // GROUP * GROUP_SIZE :], space.panels[first // PANEL]
    for owner in range(workers):
        theirs = rows[space.spans[owner, index, 0] : space.spans[owner, index, 1]]
        accumulate(target, panel, first % PANEL, stop - first, theirs, space.cells, subtract)


@inline
def search_siblings(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, small: int, large: int, key: int,
    worker: int, workers: int,
) -> None:  # fmt: skip
    """The small one's histogram comes from its rows. The large one has their parent's slot, and takes the small one's
    histogram away from it or, if that keeps none, its rows. The root is both."""
    nodes, splits, group_bins = space.nodes[worker], space.splits[worker], space.group_bins
    own, rest = space.histograms[max(0, nodes[small].slot)], space.histograms[max(0, nodes[large].slot)]
    groups, partials, has_own = len(group_bins), space.histograms[:workers], nodes[small].slot != NO_SLOT
    rows, siblings = space.rows[nodes[small].depth % 2], 1 if large == small else 2
    sparse, enough_rows = space.sparse, (nodes[small].tally & rules.count_mask) > _MANY_ROWS or groups < workers
    by_rows = has_own and (len(sparse.usual) > 0 or (workers > 1 and enough_rows))  # or else by features
    if by_rows:
        mine = rows[space.spans[worker, small, 0] : space.spans[worker, small, 1]]
        _add_own_rows(space, partials[worker] if workers > 1 else own, mine)
    barrier(space.signals, workers)

    first, stop = share(groups, worker, workers)
    for side in range(siblings):
        node, least_rows = large if side else small, space.least_rows[worker, side]
        splits[node].score = splits[node].gain = 0.0
        if not can_split(nodes[node], settings.depth, rules):
            continue
        if settings.drawn_features < settings.features or settings.random_thresholds:
            spare = ((nodes[node].tally & rules.count_mask) - 2 * rules.min_samples) * settings.random_thresholds
            draw_features(
                least_rows, settings.features, settings.drawn_features, rules.min_samples, spare, mix(key, node)
            )
        if nodes[node].slot == NO_SLOT:
            search_small_node(space, columns, settings, rules, node, least_rows, first, stop, worker, workers)

    while first < stop and nodes[large].slot != NO_SLOT:  # one panel at a time, while its histograms are in the cache
        last = min(stop, (first // PANEL_GROUPS + 1) * PANEL_GROUPS)
        if not by_rows:
            for group in range(first, last if has_own else first):
                clear(own, group, group_bins[group])
            target, end = own if has_own else rest, min(last * GROUP, settings.features)
            _add_all_rows(space, target, rows, small, first * GROUP, end, not has_own, workers)
        for group in range(first, last):
            bins = group_bins[group]
            for owner in range(1, workers if by_rows else 0):
                combine(own, own if owner > 1 else partials[0], partials[owner], False, group, bins)
            if by_rows and min((group + 1) * GROUP, settings.features) > sparse.first:
                fill_usual_bins(own, sparse, group, bins, nodes[small])
            for side in range(0 if has_own else 1, siblings):
                node, histogram = (large, rest) if side else (small, own)
                if can_split(nodes[node], settings.depth, rules):
                    if side and has_own:
                        combine(rest, rest, own, True, group, bins)
                    histogram, least_rows = histogram[group * GROUP_SIZE :], space.least_rows[worker, side]
                    search_group(
                        histogram, group, bins, nodes[node], settings, rules, least_rows, space.directions, splits[node]
                    )
        first = last
    for side in range(siblings):
        node = large if side else small
        if nodes[node].slot != NO_SLOT and splits[node].score > 0.0:
            group, member = divmod(splits[node].feature, GROUP)
            tallies = (rest if side else own)[group * GROUP_SIZE + 2 * member :]
            finish_split(tallies, BIN_SIZE, group_bins[group], nodes[node], rules, splits[node])
    barrier(space.signals, workers)
