"""The split search in a node of few rows. Its histogram would be nearly empty, so it keeps none.

The histogram is built one panel at a time in scratch memory, which stays in the cache. Where bins far outnumber rows,
each bin is first replaced by its rank within the node, which shortens the search and finds the same split.
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.histogram import accumulate, clear
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BINS, GROUP, GROUP_SIZE, PANEL, PANEL_GROUPS, Rules, Settings, Workspace
from gbmtune.engine.kernels.simd import filled, load, store, where
from gbmtune.engine.kernels.split import finish_split, search_group

BINS_PER_RANK = 3  # ranking pays when there are more bins than this for each row
_RANK_LANES = 128  # bins that are ranked at once


@inline
def _rank_bins(panel: Array, rows: Array, bins: Array, ranks: Array) -> None:
    """ranks[k, feature] is 1 + how many of the rows have a lower bin than rows[k], or 0 for a missing value."""
    width = panel.shape[1]
    size = len(rows) * width
    for k in range(len(rows)):
        store(bins, k * width, load(panel, np.int64(rows[k]) * width, PANEL))
    # With a second copy after the first, a load shifted by whole rows pairs each lane with every other row's bin.
    for at in range(0, size, _RANK_LANES):
        store(bins, size + at, load(bins, at, _RANK_LANES))
    for at in range(0, size, _RANK_LANES):
        current = load(bins, at, _RANK_LANES)
        rank = where(current > 0, 1, filled(current, 0))
        for other in range(at + width, at + size, width):
            rank = where(load(bins, other, _RANK_LANES) < current, rank + 1, rank)
        store(ranks, at, rank)


@inner
def search_small_node(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, index: int, min_left: Array,
    first: int, stop: int, worker: int, workers: int,
) -> None:  # fmt: skip
    """Write the node's best split on the groups `first` to `stop` to `space.splits`."""
    node, split, group_bins = space.nodes[worker, index], space.splits[worker, index], space.group_bins
    scratch, ranks, cells = space.histograms[worker], space.ranks[worker], space.small_cells[worker]
    rows, count = space.small_rows[worker, : node.tally & rules.count_mask], 0
    for owner in range(workers):
        for row in space.rows[node.depth % 2, space.spans[owner, index, 0] : space.spans[owner, index, 1]]:
            rows[count] = row
            store(cells, 2 * count, load(space.cells, 2 * np.int64(row), 2))
            count += 1

    while first < stop:
        ranked, last = group_bins[first] > BINS_PER_RANK * count, first + 1
        while last < stop and last % PANEL_GROUPS and (group_bins[last] > BINS_PER_RANK * count) == ranked:
            last += 1
        for group in range(first, last):
            clear(scratch, group - first, count + 2 if ranked else group_bins[group])
        panel, features = space.panels[first // PANEL_GROUPS], min(last * GROUP, settings.features) - first * GROUP
        if ranked:
            _rank_bins(panel, rows, ranks[0], ranks[1])
            accumulate(scratch, ranks[1], first * GROUP % PANEL, features, space.rank_rows[:count], cells, False)
        else:
            accumulate(scratch, panel, first * GROUP % PANEL, features, rows, space.cells, False)
        for group in range(first, last):
            histogram, bins = scratch[(group - first) * GROUP_SIZE :], count + 1 if ranked else group_bins[group]
            search_group(histogram, group, bins, node, settings, rules, min_left, space.directions, split)
        first = last

    if split.score > 0.0:  # the threshold may be a rank: find the bin that has as many rows to its left
        counts, column = scratch[:BINS], columns[split.feature]
        counts[:] = 0
        for row in rows:
            counts[column[row]] += 1
        threshold, lacking = 0, (split.tally & rules.count_mask) - (0 if split.missing_right else counts[0])
        while lacking > 0:
            threshold += 1
            lacking -= counts[threshold]
        split.threshold = threshold
        finish_split(counts, 1, group_bins[split.feature // GROUP], node, rules, split)
