"""ONNX's TreeEnsemble operator: for a forest, and as the binary search that ONNX otherwise lacks."""

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.forest import Forest
from gbmtune.model.onnx.graph import Tensor


def forest_scores(forest: Forest, matrix: Tensor, columns: Array) -> Tensor:
    """Raw scores [rows, outputs]. The forest's feature f is column columns[f] of the matrix."""
    leaves, sizes = forest.leaves, np.diff(forest.starts)
    first, own = np.repeat(forest.starts[:-1], sizes), np.arange(len(leaves))
    is_split = own > first
    is_node = is_split | np.repeat(sizes == 1, sizes)  # a tree of one leaf still needs a node, with it on both sides
    node_of = np.cumsum(is_node) - 1
    ends = np.column_stack([first + leaves["parent"] * is_split, own])  # where each side ends, unless it is split again
    children = np.where(forest.links > 0, node_of[first[:, None] + forest.links], ~ends)

    # Bin b holds the values above b - 1 edges. Below bin 1 there are only missing values, and nothing is at most NaN.
    thresholds, features = np.full(len(leaves), np.nan), np.zeros(len(leaves), np.int64)
    features[is_split] = columns[leaves["feature"][is_split]]
    has_edge = is_split & (leaves["threshold"] > 0)
    thresholds[has_edge] = forest.edges.table[leaves["feature"][has_edge], leaves["threshold"][has_edge] - 1]

    nodes = (each[is_node] for each in (children, features, thresholds, 1 - leaves["missing_right"]))
    outputs = np.repeat(np.arange(forest.trees) % len(forest.start), sizes)
    roots = node_of[forest.starts[:-1] + (sizes > 1)]
    return _ensemble(matrix, roots, leaves["value"], outputs, *nodes) * forest.step + forest.start


def search_sorted(edges: Array, values: Tensor) -> Tensor:
    """As numpy's: how many edges are below each value, and all of them for NaN."""
    depth = max(1, len(edges).bit_length())
    count = 2**depth - 1
    # A full tree, laid out as a heap. Each level's nodes are evenly spaced among the edges.
    order = np.concatenate([np.arange(2**below - 1, count, 2 ** (below + 1)) for below in reversed(range(depth))])
    thresholds = np.append(edges, np.full(count - len(edges), np.inf))[order]
    children = np.arange(1, 2 * count + 1).reshape(count, 2)
    children = np.where(children < count, children, ~(children - count))
    places, zeros = np.arange(count + 1).clip(max=len(edges)), np.zeros(count + 1, np.int64)
    found = _ensemble(values.reshape(-1, 1), zeros[:1], places, zeros, children, zeros[1:], thresholds, zeros[1:])
    return found.reshape(-1).astype(np.int64)


def _ensemble(
    matrix: Tensor, roots: Array, values: Array, outputs: Array,
    children: Array, features: Array, thresholds: Array, missing_left: Array,
) -> Tensor:  # fmt: skip
    """`values` and `outputs` are by leaf, and the rest by node. Of `children` [nodes, 2], ~k stands for leaf k."""
    is_leaf = (children < 0).astype(np.int64)
    (left, right), (left_is_leaf, right_is_leaf) = np.where(is_leaf, ~children, children).T.tolist(), is_leaf.T.tolist()
    return matrix.then(
        "TreeEnsemble",
        n_targets=int(outputs.max()) + 1,
        tree_roots=roots.tolist(),
        leaf_weights=values.astype(np.float64),
        leaf_targetids=outputs.tolist(),
        nodes_featureids=features.tolist(),
        nodes_splits=thresholds,
        nodes_modes=np.zeros(len(thresholds), np.uint8),  # true if the value is at most the threshold
        nodes_missing_value_tracks_true=missing_left.tolist(),
        nodes_truenodeids=left,
        nodes_trueleafs=left_is_leaf,
        nodes_falsenodeids=right,
        nodes_falseleafs=right_is_leaf,
    )
