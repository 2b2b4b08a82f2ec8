"""Training and running the small neural network of kernels/network.py."""

import math

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.kernels.layout import aligned
from gbmtune.engine.kernels.network import (
    BATCH,
    DENSE_LAYERS,
    DENSE_ROWS,
    RUN_ROWS,
    WIDTH,
    Optimizer,
    Tokens,
    add_network_scores,
    train_batches,
)
from gbmtune.engine.losses import LogLoss

_RATE, _DECAY = 0.01, 0.03
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 20, 3000, 40_000
_CHECKS, _PATIENCE = 60, 8  # times that the validation loss is looked at; those without a new best that end the fit
_MOST_VALID_ROWS = 10_000


def _scratch(outputs: int) -> tuple[Array, Array]:
    return aligned(((2 * DENSE_LAYERS + 3) * WIDTH,), np.float32), np.empty(outputs, np.float32)


def planned_steps(rows: int) -> int:
    return int(np.clip(_EPOCHS * rows // BATCH, _FEWEST_STEPS, _MOST_STEPS))


def network_scores(networks: Array, tokens: Tokens, outputs: int) -> Array:
    """The mean outputs [outputs, rows] of these networks, each a flat float32 array of weights."""
    scores = np.zeros((outputs, len(tokens.ids)))
    add_network_scores(networks, tokens, aligned((RUN_ROWS * WIDTH,), np.float32), scores)
    return scores / len(networks)


def fit_network(
    tokens: Tokens, y: Array, row_weights: Array, prior: Array, train: Array, valid: Array, spreads: Array, seed: int
) -> Array:
    """The weights, as float16, at the lowest loss on the `valid` rows.

    `prior` holds the logits that a classifier's outputs are added to; it is empty for a standardised number.
    `spreads` is the deviation with which each token's embedding starts.
    """
    random, outputs = np.random.default_rng(seed), max(1, len(prior))
    spreads = np.concatenate([np.full(outputs, 0.02), np.full(DENSE_ROWS, 0.175), spreads])
    weights, gradients, momentum, variance, average = (aligned((len(spreads) * WIDTH,), np.float32) for _ in range(5))
    weights[:] = (random.normal(size=(len(spreads), WIDTH)) * spreads[:, None]).ravel()
    drop = 0.15 if len(train) < 3000 else 0.05
    dropout = ((random.random(4096) > drop) / (1 - drop)).astype(np.float32)
    state = Optimizer(gradients, momentum, variance, average, aligned((DENSE_ROWS, WIDTH), np.float32), dropout, _DECAY)

    valid = random.permutation(valid)[:_MOST_VALID_ROWS]
    valid_tokens, scratch = Tokens(tokens.ids[valid], tokens.amounts[valid]), _scratch(outputs)

    def valid_loss(weights: Array) -> float:
        raw = network_scores(weights[None], valid_tokens, outputs)
        if not len(prior):
            return float(np.sum(row_weights[valid] * (raw[0] - y[valid]) ** 2))
        chances = LogLoss(max(2, outputs)).link(raw + prior[:, None])[np.arange(len(valid)), y[valid].astype(np.intp)]
        return float(np.sum(row_weights[valid] * -np.log(chances + 1e-15)))

    steps, taken, waiting = planned_steps(len(train)) // _CHECKS, 0, train[:0]
    best, best_loss, best_check = np.zeros_like(weights), math.inf, 0
    for check in range(_CHECKS):
        count = steps if check > 2 else steps // (8 >> check)  # a small, noisy table is learned within a few steps
        while len(waiting) < count * BATCH:
            waiting = np.concatenate([waiting, random.permutation(train)])
        rows, waiting = np.split(waiting, [count * BATCH])
        rate = _RATE * min(1, 2 * (1 - check / _CHECKS))
        train_batches(weights, state, tokens, y, row_weights, prior, rows, *scratch, rate, taken)
        taken += count
        if (loss := valid_loss(average)) < best_loss:
            best, best_loss, best_check = average.copy(), loss, check
        elif check >= max(best_check + _PATIENCE, 1.5 * best_check):
            break
    return best.astype(np.float16)
