"""The network of engine/kernels/network.py.

Its float32 sums are repeated term by term. MatMul would add them in another order, and be off by a millionth of the
target's spread, which is much for a prediction near 0.
"""

from collections.abc import Iterator

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.network import DENSE_LAYERS, DENSE_ROWS, KNOT_AMOUNT, WIDTH
from gbmtune.features.families.network import CATEGORY_WEIGHT, Network
from gbmtune.model.onnx.graph import Tensor, constant, fold, stack, take, where
from gbmtune.model.onnx.trees import search_sorted


def network_values(network: Network, columns: list[Tensor]) -> Tensor:
    """[rows, outputs]. The layers' activations are [WIDTH, networks, rows]."""
    count, outputs = len(network.weights), len(network.prior)
    weights = network.weights.astype(np.float32).reshape(count, -1, WIDTH).transpose(1, 2, 0)  # [rows, WIDTH, networks]
    last, dense, embeddings = np.split(weights, [outputs, outputs + DENSE_ROWS])

    ids, amounts = zip(*_tokens(network, columns), strict=True)
    table = constant(embeddings.reshape(len(embeddings), -1))
    sums = fold(
        lambda sums, token, amount: sums + take(table, token) * amount.reshape(-1, 1),
        take(embeddings[:1].reshape(1, -1), ids[0] * 0),
        stack(ids),
        stack(amounts).astype(np.float32),
    )
    active = _activated(sums.transpose(1, 0).reshape(WIDTH, count, -1))
    for layer in np.split(dense, DENSE_LAYERS):
        active = _activated(_dense(layer, active))

    if outputs > 1:  # logits are small, so their order does not matter, and there may be many
        scores = constant(last.transpose(2, 0, 1)).then("MatMul", active.transpose(1, 0, 2))
    else:
        scores = active * last[0, :, :, None]
        for half in WIDTH >> np.arange(1, WIDTH.bit_length()):
            scores = scores[0:half] + scores[half : 2 * half]
    summed = scores.astype(float).reshape(count, outputs, -1).then("ReduceSum", [0], keepdims=0)
    return (summed / count * network.scale).transpose(1, 0)


def _tokens(network: Network, columns: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """The id and the amount of each of a row's tokens, but for the bias."""
    inputs = zip(columns, network.knots, network.tables, network.amounts.tolist(), network.firsts, strict=False)
    for value, knots, table, weight, first in inputs:
        is_missing = value.isnan()
        if not len(knots):
            code = where(is_missing, -1, value)
            yield take(table.astype(np.int64) + first, code), code * 0 + weight * CATEGORY_WEIGHT
            continue
        value = where(is_missing, knots[0], value).then("Clip", knots[0], knots[-1])
        below = search_sorted(knots[1:-1], value)
        above = (value / 2 - take(knots / 2, below)) / take(np.maximum(np.diff(knots / 2), 1e-300), below)
        score = take(table, below) + above * take(np.diff(table), below)
        yield is_missing.astype(np.int64) + first, where(is_missing, weight, score * weight)
        for side, nearness in enumerate([constant(1.0) - above, above]):
            yield below + (first + 2 + side), where(is_missing, 0, nearness * (weight * KNOT_AMOUNT))


def _dense(layer: Array, inputs: Tensor) -> Tensor:
    """The even units are added to the bias, and the odd ones to 0."""
    count = layer.shape[-1]
    pairs = inputs.reshape(WIDTH // 2, 2, 1, count, -1)
    shape = pairs[0:1].then("Shape", dtype=np.int64, start=1)
    first = constant(np.array([layer[0], np.zeros_like(layer[0])])[..., None]).then("Expand", shape)
    weights = constant(layer[1:].reshape(WIDTH // 2, 2, WIDTH, count, 1))
    sums = fold(lambda sums, weight, unit: sums + weight * unit, first, weights, pairs)
    return (sums[0:1] + sums[1:2]).reshape(WIDTH, count, -1)


def _activated(sums: Tensor) -> Tensor:
    # Halving is exact wherever it is done. A numerator of 1 would let a runtime fold the product into the quotient.
    return sums * (sums * (constant(0.5, np.float32) / (abs(sums) + 1)) + 0.5)
