"""A small neural network: an embedding layer, two dense layers and a linear output, each WIDTH units wide.

A row is a few (token, amount) pairs, and the first layer adds up amount * the token's embedding. The weights are one
matrix [rows, WIDTH]: a row for each output, then a bias and WIDTH rows for each dense layer, then the embeddings. A
layer is one vector and every sum has a fixed order, so a row's score depends on neither its batch nor the threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.jit import inline, inner, kernel
from gbmtune.engine.kernels.sampling import random_below
from gbmtune.engine.kernels.simd import absolute, count_true, filled, load, store, total

WIDTH, DENSE_LAYERS = 64, 2
DENSE_ROWS = DENSE_LAYERS * (1 + WIDTH)
KNOTS = 64  # room for a number's knots, padded with infinity
BATCH = 64
RUN_ROWS = 32  # rows that pass one layer before the next, so that its weights stay in the nearest cache
KNOT_AMOUNT = 0.3  # less than the linear token's, so that a curve stays a line unless the rows insist


class Tokens(NamedTuple):
    ids: Array  # int32 [rows, tokens of a row]
    amounts: Array  # float32, likewise


class Inputs(NamedTuple):
    """How each of a network's inputs becomes tokens."""

    firsts: Array  # int64: its first token
    amounts: Array  # float64: its weight
    knots: Array  # float64 [inputs, KNOTS]; all infinite for a category
    starts: Array  # int64 [inputs + 1]: where its part of `tables` begins
    tables: Array  # float64: a number's standard score at each knot, or a category's token for each code


class Optimizer(NamedTuple):
    """AdamW's state, and the moving average of the weights, which is the network that is kept."""

    gradients: Array
    momentum: Array
    variance: Array
    average: Array
    transposed: Array  # [DENSE_ROWS, WIDTH]: the dense layers, for the backward pass
    dropout: Array  # a long random run of 0 and 1 / (1 - rate); a layer's mask is any WIDTH of them in a row
    decay: float


@inner
def _tokenize_number(
    values: Array, knots: Array, scores: Array, first: int, weight: float, tokens: Tokens, at: int
) -> None:
    """Fill three columns of `tokens` from `at` on: the value's standard score, and its nearness to two knots.

    The number's tokens, from `first` on, are that score, a missing value, and then the knots.
    """
    for row in range(len(values)):
        value = values[row]
        is_known = value == value
        value = min(max(value, knots[0]), knots[len(scores) - 1]) if is_known else knots[0]
        below: Any = max(0, np.int64(count_true(value > load(knots, 0, KNOTS))) - 1)
        above = (value / 2 - knots[below] / 2) / max(knots[below + 1] / 2 - knots[below] / 2, 1e-300)
        score = scores[below] + above * (scores[below + 1] - scores[below])
        tokens.ids[row, at], tokens.amounts[row, at] = (first, weight * score) if is_known else (first + 1, weight)
        for side in range(2):
            tokens.ids[row, at + 1 + side] = first + 2 + below + side
            tokens.amounts[row, at + 1 + side] = is_known * weight * KNOT_AMOUNT * (above if side else 1 - above)


@kernel
def tokenize(table: Array, places: Array, inputs: Inputs, tokens: Tokens) -> None:
    """Fill `tokens` from the features table[places]. Each row begins with token 0, as the bias."""
    for row in range(table.shape[1]):
        tokens.ids[row, 0], tokens.amounts[row, 0] = 0, 1
    at = 1
    for k in range(len(places)):
        values, own = table[places[k]], inputs.tables[inputs.starts[k] : inputs.starts[k + 1]]
        if inputs.knots[k, 0] < np.inf:
            _tokenize_number(values, inputs.knots[k], own, inputs.firsts[k], inputs.amounts[k], tokens, at)
            at += 3
            continue
        for row in range(len(values)):
            code = int(values[row]) if 0 <= values[row] < len(own) else len(own) - 1  # the last is for missing values
            tokens.ids[row, at], tokens.amounts[row, at] = inputs.firsts[k] + own[code], inputs.amounts[k]
        at += 1


@inline
def _embedded(weights: Array, first: int, tokens: Tokens, row: int) -> Any:
    """The first layer's sums. The embeddings begin at row `first` of the weights."""
    sums = filled(load(weights, 0, WIDTH), 0.0)
    for at in range(tokens.ids.shape[1]):
        sums = sums + load(weights, (first + tokens.ids[row, at]) * WIDTH, WIDTH) * tokens.amounts[row, at]
    return sums


@inline
def _activated(sums: Any) -> tuple[Any, Any]:
    """The activations and their slopes. It is like SiLU, but the gate is a softsign, which needs no exponential."""
    inverse = 1.0 / (1.0 + absolute(sums))
    gate = sums * inverse * 0.5 + 0.5
    return sums * gate, gate + sums * inverse * inverse * 0.5


@inline
def _dense(weights: Array, first: int, inputs: Array, at: int) -> Any:
    """Row `first` of the weights, plus the next WIDTH rows times inputs.flat[at:].

    Two sums keep the processor busy. One follows the other, because AVX2 has registers for only one.
    """
    even = load(weights, first * WIDTH, WIDTH)
    for unit in range(0, WIDTH, 2):
        even = even + load(weights, (first + 1 + unit) * WIDTH, WIDTH) * inputs[np.uint64(at + unit)]
    odd = filled(even, 0.0)
    for unit in range(1, WIDTH, 2):
        odd = odd + load(weights, (first + 1 + unit) * WIDTH, WIDTH) * inputs[np.uint64(at + unit)]
    return even + odd


@inline
def _add_to_row(matrix: Array, row: int, vector: Any) -> None:
    store(matrix, row * WIDTH, load(matrix, row * WIDTH, WIDTH) + vector)


@inner
def _forward(weights: Array, tokens: Tokens, row: int, units: Array, outputs: Array, dropout: Array, key: int) -> None:
    """Fill `outputs`, and leave each layer's activations and then their slopes in `units`."""
    sums = _embedded(weights, len(outputs) + DENSE_ROWS, tokens, row)
    for layer in range(1 + DENSE_LAYERS):
        if layer:
            sums = _dense(weights, len(outputs) + (layer - 1) * (1 + WIDTH), units, (layer - 1) * 2 * WIDTH)
        active, slope = _activated(sums)
        if len(dropout):
            mask = load(dropout, random_below(len(dropout) - WIDTH, key, layer), WIDTH)
            active, slope = active * mask, slope * mask
        store(units, layer * 2 * WIDTH, active)
        store(units, (layer * 2 + 1) * WIDTH, slope)
    for output in range(len(outputs)):
        outputs[output] = total(active * load(weights, output * WIDTH, WIDTH))


@kernel
def add_network_scores(networks: Array, tokens: Tokens, units: Array, scores: Array) -> None:
    """Add each network's outputs to `scores` [outputs, rows]. `units` has room for the layers of RUN_ROWS rows."""
    outputs, rows = scores.shape
    for weights in networks:
        for first in range(0, rows, RUN_ROWS):
            count = min(RUN_ROWS, rows - first)
            for row in range(count):
                store(units, row * WIDTH, _embedded(weights, outputs + DENSE_ROWS, tokens, first + row))
            for layer in range(1 + DENSE_LAYERS):
                for at in range(0, count * WIDTH if layer else 0, WIDTH):
                    store(units, at, _dense(weights, outputs + (layer - 1) * (1 + WIDTH), units, at))
                for at in range(0, count * WIDTH, WIDTH):
                    store(units, at, _activated(load(units, at, WIDTH))[0])
            for output in range(outputs):
                head = load(weights, output * WIDTH, WIDTH)
                for row in range(count):
                    scores[output, first + row] += total(load(units, row * WIDTH, WIDTH) * head)


@inline
def _to_errors(outputs: Array, y: float, prior: Array) -> None:
    """Replace the outputs by the loss's gradients: log loss if there are `prior` logits, and else squared error."""
    if len(prior) == 0:
        outputs[0] -= y
    elif len(prior) == 1:
        outputs[0] = 1 / (1 + math.exp(-outputs[0] - prior[0])) - y
    else:
        odds = 0.0
        for k in range(len(outputs)):
            outputs[k] = math.exp(min(60.0, max(-60.0, outputs[k] + prior[k])))
            odds += outputs[k]
        for k in range(len(outputs)):
            outputs[k] = outputs[k] / odds - (k == y)


@inline
def _backward(weights: Array, state: Optimizer, tokens: Tokens, row: int, units: Array, errors: Array) -> None:
    last, spare = load(units, DENSE_LAYERS * 2 * WIDTH, WIDTH), (1 + DENSE_LAYERS) * 2 * WIDTH
    error = filled(last, 0.0)
    for output in range(len(errors)):
        error = error + load(weights, output * WIDTH, WIDTH) * errors[output]
        _add_to_row(state.gradients, output, last * errors[output])
    for layer in range(DENSE_LAYERS - 1, -1, -1):
        error, first = error * load(units, (layer * 2 + 3) * WIDTH, WIDTH), len(errors) + layer * (1 + WIDTH)
        _add_to_row(state.gradients, first, error)
        for unit in range(WIDTH):
            _add_to_row(state.gradients, first + 1 + unit, error * units[layer * 2 * WIDTH + unit])
        store(units, spare, error)
        error = _dense(state.transposed, layer * (1 + WIDTH), units, spare)
    error = error * load(units, WIDTH, WIDTH)
    for at in range(tokens.ids.shape[1]):
        _add_to_row(state.gradients, len(errors) + DENSE_ROWS + tokens.ids[row, at], error * tokens.amounts[row, at])


@inner
def _adam_step(weights: Array, state: Optimizer, rate: float, step: int) -> None:
    size = np.float32(rate * math.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    kept, averaging = np.float32(1 - rate * state.decay), np.float32(max(0.004, 2 / (step + 1)))
    gradients, momentum, variance, average = state.gradients, state.momentum, state.variance, state.average
    for at in range(len(weights)):
        gradient = gradients[at] + np.float32(1e-12)  # a rare token's moments must not decay to slow subnormals
        gradients[at] = 0
        momentum[at] += np.float32(0.1) * (gradient - momentum[at])
        variance[at] += np.float32(0.01) * (gradient * gradient - variance[at])
        weights[at] = weights[at] * kept - size * momentum[at] / (np.sqrt(variance[at]) + np.float32(0.01))
        average[at] += averaging * (weights[at] - average[at])


@kernel
def train_batches(
    weights: Array, state: Optimizer, tokens: Tokens, y: Array, row_weights: Array, prior: Array, rows: Array,
    units: Array, outputs: Array, rate: float, steps: int,
) -> None:  # fmt: skip
    """One step of the optimizer for each BATCH of `rows`. `steps` were taken before."""
    for first in range(0, len(rows), BATCH):
        for layer in range(0, DENSE_ROWS, 1 + WIDTH):
            for a in range(WIDTH):
                for b in range(WIDTH):
                    state.transposed[layer + 1 + a, b] = weights[(len(outputs) + layer + 1 + b) * WIDTH + a]
        steps += 1
        for at in range(first, min(len(rows), first + BATCH)):
            row = rows[at]
            _forward(weights, tokens, row, units, outputs, state.dropout, steps * BATCH + at - first)
            _to_errors(outputs, y[row], prior)
            for output in range(len(outputs)):
                outputs[output] *= row_weights[row]
            _backward(weights, state, tokens, row, units, outputs)
        _adam_step(weights, state, rate, steps)
