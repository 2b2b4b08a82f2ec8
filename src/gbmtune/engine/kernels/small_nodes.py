"""The split search in a node that keeps no histogram, because its rows are quicker to read again.

The node's rows of the drawn features are copied to a panel of their own, 32 features at a time, which stays in the
cache. Random thresholds then need no histogram at all. Otherwise one is built in scratch memory; where bins far
outnumber rows, each is first replaced by its rank within the node. The split is the one that a kept histogram gives.
"""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels import simd
from gbmtune.engine.kernels.cells import row_cell, unpack
from gbmtune.engine.kernels.histogram import accumulate, clear
from gbmtune.engine.kernels.jit import inline, inner
from gbmtune.engine.kernels.layout import BINS, FEATURE, GROUP, GROUP_SIZE, MIN_LEFT, PANEL, Rules, Settings, Workspace
from gbmtune.engine.kernels.random_cuts import try_random_cuts
from gbmtune.engine.kernels.sampling import NEVER
from gbmtune.engine.kernels.simd import filled, lane_numbers, load, store, where
from gbmtune.engine.kernels.split import finish_split, try_all_thresholds

BINS_PER_RANK = 3  # ranking pays when there are more bins than this for each row
_RANK_LANES = 128  # bins that are ranked at once
_PIECE = 16  # one instruction picks any of so many bytes


@inline
def _copy_drawn(
    panels: Array, rows: Array, candidates: Array, start: int, stop: int, panel: Array, chosen: Array, order: Array
) -> tuple[int, int]:
    """Copy the next drawn features from `start` on, up to PANEL of them. Returns how many, and where to go on.

    `chosen` gets their candidates, and `order` is scratch.
    """
    width, size, room, count = panels.shape[2], panels.shape[1] * panels.shape[2], panel.shape[1], 0
    chosen[MIN_LEFT] = NEVER
    while start < stop and count < PANEL:
        piece, before, target = start & -_PIECE, count, min(count, max(0, room - _PIECE))
        end = min(stop, piece + _PIECE)
        in_range = (1 << end - piece) - (1 << start - piece)
        drawn = np.int64(simd.bits_of(load(candidates, piece, _PIECE) < NEVER)) & in_range
        while drawn and count < PANEL:
            place = simd.lowest_bit(np.uint64(drawn))
            order.flat[count - target] = place
            for field in range(3):
                chosen[field, count] = candidates[field, piece + place]
            count, drawn = count + 1, drawn & drawn - 1
        start = piece + simd.lowest_bit(np.uint64(drawn)) if drawn else end
        first = piece // PANEL * size + piece % PANEL
        is_new = lane_numbers(load(panel, 0, _PIECE)) >= before - target
        for k in range(len(rows) if count > before else 0):
            at = first + np.int64(rows[k]) * width
            simd.prefetch(panels, at + size)
            # LLVM makes one instruction of `pick` only if its places are loaded here, and not before the loop.
            picked = simd.pick(load(panels, at, _PIECE), load(order, 0, _PIECE) & _PIECE - 1)
            store(panel, k * room + target, where(is_new, picked, load(panel, k * room + target, _PIECE)))
    return count, start


@inline
def _rank_bins(bins: Array, rows: int, features: int, ranks: Array) -> None:
    """For the first features, a row's rank is 1 + how many rows have a lower bin, or 0 for a missing value."""
    width, size = bins.shape[1], rows * bins.shape[1]
    # With a second copy after the first, a load shifted by whole rows pairs each lane with every other row's bin.
    for at in range(0, size, PANEL):
        store(bins, size + at, load(bins, at, PANEL))
    for at in range(0, size, _RANK_LANES):
        current = load(bins, at, _RANK_LANES)
        rank = where(current > 0, 1, filled(current, 0))
        for other in range(at + width, at + size, width):
            rank = where(load(bins, other, _RANK_LANES) < current, rank + 1, rank)
        store(ranks, at, where((lane_numbers(rank) & width - 1) < features, rank, current))


@inline
def _most_bins(group_bins: Array, chosen: Array, start: int, stop: int) -> int:
    most = 0
    for feature in chosen[FEATURE, start:stop]:
        most = max(most, group_bins[np.uint64(feature) // np.uint64(GROUP)])
    return most


@inner
def search_small_node(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, index: int, candidates: Array,
    start: int, stop: int, worker: int, workers: int,
) -> None:  # fmt: skip
    """Write the node's best split on the features `start` to `stop` to `space.splits`."""
    node, split, group_bins = space.nodes[worker, index], space.splits[worker, index], space.group_bins
    scratch, cells, chosen = space.histograms[worker], space.small_cells[worker], space.small_candidates[worker]
    rows, panel, count = space.small_rows[worker, : node.tally & rules.count_mask], space.small_panels[worker], 0
    terms = space.small_terms[worker]
    for owner in range(workers):
        for row in space.rows[node.depth % 2, space.spans[owner, index, 0] : space.spans[owner, index, 1]]:
            rows[np.uint64(count)] = row
            if settings.random_thresholds:
                tally, gradient = simd.unzip(row_cell(space.cells, row, scratch, rules.count_bits))
                _, hessian, gradient = unpack(tally, gradient, rules)
                store(terms, 2 * count, simd.interleave(hessian, gradient))
            else:
                store(cells, 2 * count, load(space.cells, 2 * np.int64(row), 2))
            count += 1

    while start < stop:
        features, start = _copy_drawn(space.panels, rows, candidates, start, stop, panel, chosen, space.ranks[worker])
        if features and settings.random_thresholds:
            bins = _most_bins(group_bins, chosen, 0, features)
            try_random_cuts(panel, terms, bins, node, rules, chosen, features, scratch, split)
        elif features:
            ranked, sizes = 0, space.small_bins[worker]
            for group in range((features + GROUP - 1) // GROUP):
                sizes[group] = _most_bins(group_bins, chosen, group * GROUP, min(features, (group + 1) * GROUP))
                if ranked == group and sizes[group] > BINS_PER_RANK * count:
                    ranked, sizes[group] = ranked + 1, count + 2 & -2  # an even number, as in group_bins
                clear(scratch, group, sizes[group])
            if ranked:
                _rank_bins(panel, count, ranked * GROUP, space.ranks[worker])
            bins_by_row = space.ranks[worker] if ranked else panel
            accumulate(scratch, bins_by_row, 0, features, space.in_order[:count], cells, rules.count_bits, False)
            for at in range(0, features, GROUP):
                histogram = scratch[at // GROUP * GROUP_SIZE :]
                try_all_thresholds(histogram, sizes[at // GROUP], node, rules, chosen, at, split)

    if split.score > 0.0:  # the threshold is still unknown, or a rank: find the bin that has as many rows to its left
        counts, column = scratch[:BINS], columns[split.feature]
        bins = group_bins[split.feature // GROUP]
        counts[:bins] = 0
        for row in rows:
            counts[column[row]] += 1
        threshold, lacking = 0, (split.tally & rules.count_mask) - (0 if split.missing_right else counts[0])
        while lacking > 0:
            threshold += 1
            lacking -= counts[np.uint64(threshold)]
        split.threshold = threshold
        finish_split(counts, 1, bins, node, rules, split)
