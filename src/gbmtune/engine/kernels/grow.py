"""Growing one tree. All workers take the same decisions, and share the work on each node's rows and features."""

from typing import Any

from gbmtune.engine.kernels.histogram import accumulate, clear, combine
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import GROUP, GROUP_SIZE, PANEL, QUANTILE, Array, Settings, Workspace
from gbmtune.engine.kernels.partition import partition
from gbmtune.engine.kernels.sampling import draw_features, mix
from gbmtune.engine.kernels.split import Rules, finish_split, search_group, try_random_thresholds
from gbmtune.engine.kernels.team import meet, share

_PANEL_GROUPS = PANEL // GROUP
_MANY_ROWS = 1024  # for each worker: from here on, sharing out rows pays for merging the partial histograms


@inline
def _can_split(node: Any, depth: int, rules: Rules) -> bool:
    rows, hessian = node.tally & rules.count_mask, node.tally >> rules.count_bits
    return node.depth < depth and rows >= 2 * rules.min_samples and hessian >= 2 * rules.min_hessian


@inline
def _search(
    space: Workspace, settings: Settings, rules: Rules, small: int, large: int, key: int, worker: int, workers: int
) -> None:
    """Propose splits for two siblings. The small one's histogram comes from its rows, and the large one's (none for
    the root) from taking that away from their parent's, whose slot it has."""
    nodes, splits, group_bins = space.nodes[worker], space.splits[worker], space.group_bins
    groups, partials = len(group_bins), space.histograms[len(space.histograms) - workers :]
    own, rest = space.histograms[nodes[small].slot], space.histograms[nodes[large].slot]
    rows = space.rows[nodes[small].depth % 2]
    by_rows = workers > 1 and (nodes[small].tally & rules.count_mask) * min(groups, workers) > _MANY_ROWS * workers * (
        groups >= workers
    )
    siblings = 1 if large == small else 2
    if by_rows:
        clear(partials[worker], group_bins, 0, groups)
        mine = rows[space.spans[worker, small, 0] : space.spans[worker, small, 1]]
        for panel in range(len(space.panels)):
            features = min(PANEL, settings.features - panel * PANEL)
            accumulate(
                partials[worker][panel * _PANEL_GROUPS * GROUP_SIZE :],
                space.panels[panel],
                0,
                features,
                mine,
                space.cells,
            )
    meet(space.signals, workers)

    for side in range(siblings):
        node = large if side else small
        splits[node].score = 0.0
        if settings.drawn_features < settings.features or settings.random_thresholds:
            spare = max(0, (nodes[node].tally & rules.count_mask) - 2 * rules.min_samples) * settings.random_thresholds
            least_rows = space.least_rows[worker, side]
            draw_features(
                least_rows, settings.features, settings.drawn_features, rules.min_samples, spare, mix(key, node)
            )
    first, stop = share(groups, worker, workers)
    while first < stop:  # one panel at a time, while its histograms are in the cache
        panel = first // _PANEL_GROUPS
        last = min(stop, (panel + 1) * _PANEL_GROUPS)
        if not by_rows:
            clear(own, group_bins, first, last)
            features = min(last * GROUP, settings.features) - first * GROUP
            for owner in range(workers):
                theirs = rows[space.spans[owner, small, 0] : space.spans[owner, small, 1]]
                accumulate(
                    own[first * GROUP_SIZE :], space.panels[panel], first * GROUP % PANEL, features, theirs, space.cells
                )
        for group in range(first, last):
            bins = group_bins[group]
            for owner in range(1, workers if by_rows else 0):
                combine(own, own if owner > 1 else partials[0], partials[owner], False, group, bins)
            for side in range(siblings):
                node, histogram = (large, rest) if side else (small, own)
                if _can_split(nodes[node], settings.depth, rules):
                    if side:
                        combine(rest, rest, own, True, group, bins)
                    least_rows, signs, split = space.least_rows[worker, side], space.directions, splits[node]
                    if settings.random_thresholds:
                        try_random_thresholds(histogram, group, bins, nodes[node], rules, least_rows, signs, split)
                    else:
                        search_group(histogram, group, bins, nodes[node], rules, least_rows, signs, split)
        first = last
    for side in range(siblings):
        node = large if side else small
        finish_split(rest if side else own, group_bins, nodes[node], rules, splits[node])
    meet(space.signals, workers)


@inner
def grow(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, key: int, worker: int, workers: int
) -> tuple[int, float]:
    """Split the root, whose sums and rows are set, until no leaf may be. Gives the leaves and the work it took."""
    nodes, tree, spans = space.nodes[worker], space.tree[worker], space.spans[worker]
    waiting, free = space.lists[worker, 0], space.lists[worker, 1]
    n_waiting = n_free = 0
    leaves = slots_used = 1
    small = large = 0
    nodes[0].depth = nodes[0].leaf = nodes[0].children = nodes[0].slot = 0
    work, search_work = 0.0, 0.0
    for bins in space.group_bins:
        search_work += 5.0 * bins

    searching = _can_split(nodes[0], settings.depth, rules)
    while True:
        if searching:
            _search(space, settings, rules, small, large, key, worker, workers)
            work += search_work + (nodes[small].tally & rules.count_mask) * (1.0 + 0.3 * settings.features)
            for side in range(1 if large == small else 2):
                index = small if side else large  # the small one last, to be split first, while it is in the cache
                node, node.finder = nodes[index], 0
                for other in range(1, workers):
                    if space.splits[other, index].score > space.splits[node.finder, index].score:
                        node.finder = other
                node.gain = space.splits[node.finder, index].gain
                if node.gain > 0.0:
                    waiting[n_waiting] = index
                    n_waiting += 1
                else:
                    free[n_free] = node.slot
                    n_free += 1
        if n_waiting == 0 or leaves == settings.max_leaves:
            return leaves, work

        n_waiting -= 1
        for k in range(n_waiting if settings.best_first else 0):
            if nodes[waiting[k]].gain > nodes[waiting[n_waiting]].gain:
                waiting[k], waiting[n_waiting] = waiting[n_waiting], waiting[k]
        index = waiting[n_waiting]
        parent = nodes[index]
        split = space.splits[parent.finder, index]
        parent.children = 2 * leaves - 1
        left, right = nodes[parent.children], nodes[parent.children + 1]
        left.tally, right.tally = split.tally, parent.tally - split.tally
        left.gradient, right.gradient = split.gradient, parent.gradient - split.gradient
        left.leaf, right.leaf = parent.leaf, leaves
        left.depth = right.depth = parent.depth + 1
        left.children = right.children = 0
        leaf = tree[leaves]
        leaf.parent, leaf.feature = parent.leaf, split.feature
        leaf.threshold, leaf.missing_right = split.threshold, split.missing_right
        leaves += 1

        searching = _can_split(left, settings.depth, rules) or _can_split(right, settings.depth, rules)
        searching = searching and leaves < settings.max_leaves
        if searching or settings.loss == QUANTILE:  # otherwise the leaves' sums are all that is needed
            start, stop = spans[index, 0], spans[index, 1]
            rows, children = space.rows[parent.depth % 2, start:stop], space.rows[left.depth % 2, start:stop]
            middle = start + partition(rows, columns[split.feature], split.threshold, split.missing_right, children)
            spans[parent.children, 0], spans[parent.children, 1] = start, middle
            spans[parent.children + 1, 0], spans[parent.children + 1, 1] = middle, stop
            work += 0.4 * (parent.tally & rules.count_mask)
        if searching:
            right_is_small = (right.tally & rules.count_mask) < (left.tally & rules.count_mask)
            small, large = parent.children + right_is_small, parent.children + 1 - right_is_small
            nodes[large].slot = parent.slot
            if n_free:
                n_free -= 1
                nodes[small].slot = free[n_free]
            else:
                nodes[small].slot = slots_used
                slots_used += 1
        else:
            free[n_free] = parent.slot
            n_free += 1
