"""The values of a grown tree's leaves."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.barrier import barrier
from gbmtune.engine.kernels.cells import row_cell
from gbmtune.engine.kernels.jit import inner
from gbmtune.engine.kernels.layout import DIRECTION, QUANTILE, Rows, Rules, Scales, Settings, Workspace
from gbmtune.engine.kernels.sampling import random_below
from gbmtune.engine.kernels.simd import lane


@inner
def _quickselect(values: Array, weights: Array, wanted: float) -> float:
    """The value with a total weight of `wanted` below it, by quickselect. Between two values, their mean."""
    start, stop, before, above = 0, len(values), 0, np.inf
    while True:
        pivot = values[start + random_below(stop - start, start, stop)]
        ends, weight = (start, start), (0, 0)
        for inclusive in range(2):  # move the smaller values to the front, then the equal ones
            end, moved = ends[1], weight[1]
            for k in range(end, stop):
                value, row_weight = values[k], weights[k]
                values[k], weights[k], values[end], weights[end] = values[end], weights[end], value, row_weight
                passes = (value < pivot) | ((inclusive == 1) & (value == pivot))
                end, moved = end + passes, moved + row_weight * passes
            ends, weight = (ends[1], end), (weight[1], moved)
            if end > start and before + moved >= wanted:
                break
        if not inclusive:
            stop, above = ends[1], pivot
        elif before + weight[1] < wanted and ends[1] < stop:
            start, before = ends[1], before + weight[1]
        elif before + weight[1] == wanted:
            for k in range(ends[1], stop):
                above = min(above, values[k])
            return pivot / 2 + above / 2 if above < np.inf else pivot
        else:
            return pivot


@inner
def set_leaves(
    space: Workspace, train: Rows, settings: Settings, rules: Rules, scales: Scales, leaves: int,
    worker: int, workers: int,
) -> None:  # fmt: skip
    """Give each leaf Newton's step, or a quantile of its residuals, within the monotone constraints."""
    nodes, tree, n_nodes = space.nodes[worker], space.tree[worker], 2 * leaves - 1
    if settings.loss == QUANTILE:
        barrier(space.signals, workers)
        end = 0
        for index in range(n_nodes):
            node = nodes[index]
            start, end = end, end + (0 if node.children else node.tally & rules.count_mask)
            if node.children or node.leaf % workers != worker:
                continue
            at = start
            for owner in range(workers):
                for row in space.rows[node.depth % 2, space.spans[owner, index, 0] : space.spans[owner, index, 1]]:
                    space.residuals[at] = train.y[row] * train.y_factor - train.y_shift - train.raw[0, row]
                    cell = row_cell(space.cells, row, space.histograms, rules.count_bits)
                    space.residual_weights[at] = lane(cell, 0) >> rules.count_bits
                    at += 1
            wanted = settings.loss_parameter * (node.tally >> rules.count_bits)
            value = _quickselect(space.residuals[start:end], space.residual_weights[start:end], wanted)
            for owner in range(workers):
                space.nodes[owner, index].value = value
        barrier(space.signals, workers)

    for index in range(n_nodes - 1, -1, -1):
        node = nodes[index]
        hessian = max(1, node.tally >> rules.count_bits)
        if node.children:
            left, right = nodes[node.children], nodes[node.children + 1]
            node.value = right.value + (left.value - right.value) * (left.tally >> rules.count_bits) / hessian
        elif settings.loss != QUANTILE:
            node.value = node.gradient / scales.gradient / ((hessian + rules.l2) / scales.hessian)

    # Below a constrained split, no leaf on one side may pass the midpoint of the two sides' values.
    nodes[0].high = settings.max_value / settings.learning_rate
    nodes[0].low = -nodes[0].high
    for index in range(n_nodes):
        node = nodes[index]
        if not node.children:
            tree[node.leaf].value = settings.learning_rate * min(max(node.value, node.low), node.high)
            tree[node.leaf].cover = node.tally & rules.count_mask
            continue
        left, right = nodes[node.children], nodes[node.children + 1]
        left.low = right.low = node.low
        left.high = right.high = node.high
        direction = space.candidates[worker, 0, DIRECTION, tree[right.leaf].feature]
        middle = min(max((left.value + right.value) / 2, node.low), node.high)
        if direction > 0:
            left.high = right.low = middle
        elif direction < 0:
            left.low = right.high = middle
