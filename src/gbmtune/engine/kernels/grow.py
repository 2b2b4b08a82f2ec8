"""Growing one tree. Every worker runs this loop and takes the same decisions, but partitions only its own rows."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.cells import POSITIONS
from gbmtune.engine.kernels.jit import inner
from gbmtune.engine.kernels.layout import NO_SLOT, QUANTILE, Rules, Settings, Workspace
from gbmtune.engine.kernels.siblings import can_split, search_siblings
from gbmtune.engine.kernels.simd import bits_of, convert, count_true, gather, load, pick, store


@inner
def _partition(rows: Array, column: Array, threshold: int, missing_right: int, children: Array) -> int:
    """Copy `rows` to `children`: left rows from the front, right rows from the back. Returns the left count."""
    shift, limit = np.uint8(missing_right), np.uint8(threshold - missing_right)  # bin 0 wraps round to 255
    left, last = np.uint64(0), np.uint64(len(rows) - 1)
    whole = max(0, len(rows) - 8) & -8  # the vectors written to the front and to the back must not meet
    for k in range(0, whole, 8):
        is_left = convert(gather(column, rows, k, 8) - shift, np.int32) <= limit
        ordered = pick(load(rows, k, 8), convert(load(POSITIONS, bits_of(is_left) * np.uint64(8), 8), np.int32))
        store(children, left, ordered)
        store(children, last + left - np.uint64(k + 7), ordered)
        left += count_true(is_left)
    for k in range(whole, len(rows)):
        row = rows[k]
        children[left] = children[last + left - np.uint64(k)] = row  # writing both spares a branch
        left += np.uint64(np.uint8(column[row] - shift) <= limit)
    return np.int64(left)  # type: ignore[return-value]


@inner
def grow(
    space: Workspace, columns: Array, settings: Settings, rules: Rules, key: int, worker: int, workers: int
) -> tuple[int, float]:
    """Grow a tree from the root, whose sums and rows are already set. Returns the number of leaves and the work."""
    nodes, tree, spans = space.nodes[worker], space.tree[worker], space.spans[worker]
    waiting, free = space.lists[worker, 0], space.lists[worker, 1]
    n_waiting = n_free = 0
    leaves, next_slot = 1, workers + 1  # the first histograms are the workers' scratch, and the next the root's
    small = large = 0
    nodes[0].depth = nodes[0].leaf = nodes[0].children = 0
    nodes[0].slot = workers if (nodes[0].tally & rules.count_mask) > settings.few_rows else NO_SLOT
    work, costs = 0.0, settings.costs

    searching = can_split(nodes[0], settings.depth, rules)
    while True:
        if searching:
            search_siblings(space, columns, settings, rules, small, large, key, worker, workers)
            if (nodes[large].tally & rules.count_mask) > costs.few_rows:
                work += (nodes[small].tally & rules.count_mask) * costs.kept_row
            for side in range(1 if large == small else 2):
                index = small if side else large  # the small child is queued last, so it is split while cached
                node, node.best_worker = nodes[index], 0
                count = node.tally & rules.count_mask
                small_work = count * costs.small_row + min(costs.small_node, 200 + 3 * count * costs.small_row)
                work += costs.kept_node if count > costs.few_rows else small_work
                for other in range(1, workers):
                    if space.splits[other, index].score > space.splits[node.best_worker, index].score:
                        node.best_worker = other
                node.gain = space.splits[node.best_worker, index].gain
                if node.gain > 0.0:
                    waiting[n_waiting] = index
                    n_waiting += 1
                else:
                    free[n_free] = node.slot
                    n_free += node.slot != NO_SLOT
        if n_waiting == 0 or leaves == settings.max_leaves:
            return leaves, work

        n_waiting -= 1
        for k in range(n_waiting if settings.best_first else 0):
            if nodes[waiting[k]].gain > nodes[waiting[n_waiting]].gain:
                waiting[k], waiting[n_waiting] = waiting[n_waiting], waiting[k]
        index = waiting[n_waiting]
        parent = nodes[index]
        split = space.splits[parent.best_worker, index]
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

        searching = can_split(left, settings.depth, rules) or can_split(right, settings.depth, rules)
        searching = searching and leaves < settings.max_leaves
        if searching or settings.loss == QUANTILE:  # otherwise the leaves' sums are all that is needed
            start, stop = spans[index, 0], spans[index, 1]
            rows, children = space.rows[parent.depth % 2, start:stop], space.rows[left.depth % 2, start:stop]
            middle = start + _partition(rows, columns[split.feature], split.threshold, split.missing_right, children)
            spans[parent.children, 0], spans[parent.children, 1] = start, middle
            spans[parent.children + 1, 0], spans[parent.children + 1, 1] = middle, stop
            work += 0.3 * (parent.tally & rules.count_mask)

        # The larger child takes its parent's slot and the smaller a free slot. A child with few rows takes none.
        right_is_small = (right.tally & rules.count_mask) < (left.tally & rules.count_mask)
        small, large = parent.children + right_is_small, parent.children + 1 - right_is_small
        left.slot = right.slot = NO_SLOT
        if searching and (nodes[large].tally & rules.count_mask) > settings.few_rows:
            nodes[large].slot = parent.slot
        else:
            free[n_free] = parent.slot
            n_free += parent.slot != NO_SLOT
        if searching and (nodes[small].tally & rules.count_mask) > settings.few_rows:
            nodes[small].slot = free[n_free - 1] if n_free else next_slot
            next_slot, n_free = next_slot + (n_free == 0), max(0, n_free - 1)
