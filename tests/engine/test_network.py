"""The network's kernels against plain numpy."""

import numpy as np
import pytest

from gbmtune.engine.kernels.network import DENSE_ROWS, KNOTS, WIDTH, Inputs, Optimizer, Tokens, tokenize, train_batches
from gbmtune.engine.network import fit_network, network_scores

TOKENS = 7


def naive_scores(weights, tokens, outputs):
    def activation(z):
        return z * (0.5 + 0.5 * z / (1 + np.abs(z)))

    heads, dense, embeddings = np.split(weights.reshape(-1, WIDTH).astype(float), [outputs, outputs + DENSE_ROWS])
    units = activation((embeddings[tokens.ids] * tokens.amounts[..., None]).sum(axis=1))
    for layer in dense.reshape(-1, 1 + WIDTH, WIDTH):
        units = activation(layer[0] + units @ layer[1:])
    return heads @ units.T


def example(outputs, rows=20):
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.2, (outputs + DENSE_ROWS + TOKENS) * WIDTH).astype(np.float32)
    return weights, Tokens(random.integers(0, TOKENS, (rows, 3), np.int32), random.random((rows, 3), np.float32))


def test_the_scores_are_those_of_the_plain_formulas():
    weights, tokens = example(3)
    np.testing.assert_allclose(network_scores(weights[None], tokens, 3), naive_scores(weights, tokens, 3), atol=1e-5)


@pytest.mark.parametrize("prior", [[], [0.3], [0.1, -0.5, 0.2]], ids=["number", "two", "three"])
def test_the_gradients_are_the_numeric_ones(prior):
    outputs, prior, rows = max(1, len(prior)), np.array(prior), np.arange(20)
    (weights, tokens), y, row_weights = example(outputs), rows % max(2, outputs) * 1.0, 1.0 + rows % 3

    def loss(weights):
        raw = naive_scores(weights, tokens, outputs)
        if not len(prior):
            return row_weights @ (raw[0] - y) ** 2 / 2
        raw = raw + prior[:, None] if outputs > 1 else np.vstack([0 * raw, raw + prior[0]])
        return row_weights @ (np.log(np.exp(raw).sum(axis=0)) - raw[y.astype(int), rows])

    zeros = np.zeros((4, len(weights)), np.float32)
    state = Optimizer(*zeros, np.zeros((DENSE_ROWS, WIDTH), np.float32), np.empty(0, np.float32), 0.0)
    scratch = np.zeros(7 * WIDTH, np.float32), np.zeros(outputs, np.float32)
    train_batches(weights.copy(), state, tokens, y, row_weights, prior, rows, *scratch, 0.01, 0)
    for at in range(0, len(weights), 211):  # after one step, the momentum is a tenth of the gradient
        nudge = 1e-4 * (np.arange(len(weights)) == at)
        assert 10 * state.momentum[at] == pytest.approx(
            (loss(weights + nudge) - loss(weights - nudge)) / 2e-4, abs=1e-4
        )


def test_a_number_lies_between_two_knots_and_is_flat_beyond_them():
    values, scores = np.array([-np.inf, 1, 2.5, 4, 1e308, np.nan]), np.array([-1.0, 0, 2])
    ids, amounts, knots = np.ones((6, 4), np.int32), np.zeros((6, 4), np.float32), [1, 2, 4] + [np.inf] * (KNOTS - 3)
    inputs = Inputs(np.array([10]), np.ones(1), np.array([knots]), np.array([0, 3]), scores)
    tokenize(values[None], np.array([0]), inputs, Tokens(ids, amounts))
    assert (ids[:, 0] == 0).all() and (amounts[:, 0] == 1).all()
    tokens = Tokens(ids[:, 1:], amounts[:, 1:])
    assert tokens.ids.tolist() == [[10, 12, 13]] * 2 + [[10, 13, 14]] * 3 + [[11, 12, 13]]
    np.testing.assert_allclose(tokens.amounts[:, 0], [*np.interp(values[:5], [1, 2, 4], scores), 1])
    np.testing.assert_allclose(tokens.amounts[2:, 1:] / 0.3, [[0.75, 0.25], [0, 1], [0, 1], [0, 0]], atol=1e-6)


def test_it_learns_a_product():
    amounts = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    amounts[:, 0] = 1
    tokens, y = Tokens(np.tile(np.arange(3, dtype=np.int32), (1000, 1)), amounts), amounts.prod(axis=1, dtype=float)
    weights = fit_network(tokens, y, np.ones(1000), np.empty(0), np.arange(800), np.arange(800, 1000), np.ones(3), 0)
    assert np.std(network_scores(weights.astype(np.float32)[None], tokens, 1)[0, 800:] - y[800:]) < 0.2
