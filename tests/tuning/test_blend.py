"""Choosing a blend, and a search that aims at it."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss

from gbmtune import GBMOptions
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.features.fold import Fold
from gbmtune.model.metrics import METRICS
from gbmtune.model.training import fit
from gbmtune.tuning.blend import Blender
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.payoff import features_found, search_payoff
from tests.helpers import essence, houses, problem, searched

SPACE = {"tree_depth": {"low": 1, "high": 3}, "pair_features": [0, 6], "network_share": [0.0, 1.0]}
AIMED = {"reward": "blend", "space": SPACE, "starts": [{"tree_depth": 5}, {"tree_depth": 2}], "lag": 2}


@pytest.fixture(scope="module")
def blender():
    held_out = make_dataset(houses(), Roles("price"))
    return Blender(fit(Fold(held_out), GBMOptions(rounds=1)).model, held_out, METRICS["rmse"])


def test_a_blend_takes_what_helps_and_no_more(blender):
    errors = np.random.default_rng(0).normal(size=(3, 1, 400)) * np.array([1, 30, 1])[:, None, None]
    oofs = dict(zip([4, 5, 6], blender.held_out.y + errors, strict=True))
    assert blender.choose(oofs, most=3) == pytest.approx({4: 0.5, 6: 0.5}, abs=0.1)
    assert list(blender.choose(oofs, most=1).values()) == [1.0]


def test_a_worse_trial_that_errs_elsewhere_gains_more_than_a_twin(blender):
    y, (own, other) = blender.held_out.y, np.random.default_rng(0).normal(size=(2, 1, 400))
    assert blender.gain(y + own, y + own) == 0
    mixed = 2 / 3 * own + 1.2 * other / 3
    assert blender.gain(y + own, y + 1.2 * other) == pytest.approx(1 - np.linalg.norm(mixed) / np.linalg.norm(own))


@pytest.fixture(scope="module")
def search():
    table = houses().with_columns(price=pl.col("area") * pl.col("noise") + pl.col("age"))
    return searched(problem(table, trials=16, threads=1, search=AIMED))


def test_the_search_finds_the_family_that_the_table_needs_and_says_so(search):
    final = make_final_model(search, 1)
    assert final.verdict.score < 0.8 * final.verdict.baselines["untuned"].score
    assert any("network" in words or words in ("area × noise", "noise × area") for words in features_found(final.model))
    assert search_payoff(search).startswith("The search cut the validation error by")
    assert "Only starting points" in search_payoff(searched(problem(trials=2)))


def test_threads_and_stops_change_nothing(search):
    earlier = searched(problem_with(search, trials=5))
    other = searched(problem_with(search, threads=3), earlier.trials.values(), earlier.fits)
    assert essence(other.trials.values()) == essence(search.trials.values())
    assert make_final_model(other, 3).model.to_bytes() == make_final_model(search, 1).model.to_bytes()


def problem_with(search, **settings):
    table = houses().with_columns(price=pl.col("area") * pl.col("noise") + pl.col("age"))
    return problem(table, **{"trials": search.total, "search": AIMED} | settings)


@pytest.mark.parametrize("target", ["town", "dear"])
def test_a_blend_of_classifiers_averages_their_probabilities(target):
    table = houses().with_columns(dear=pl.col("price") + 60 * pl.col("noise") > 300).drop("noise")
    search = searched(problem(table.drop("price") if target == "dear" else table, target=target, trials=6))
    blend, data = {0: 0.75, 1: 0.25}, search.problem.held_out
    link = search.fits[0].model.link
    mean = 0.75 * link(search.fits[0].oof) + 0.25 * link(search.fits[1].oof)
    np.testing.assert_allclose(link(search.blended(blend)), mean * 319 / 320 + 1 / 320 / mean.shape[1])
    assert Blender(search.fits[0].model, data, search.problem.metric).loss(mean) == pytest.approx(
        log_loss(data.y, mean)
    )


def test_luck_and_another_link_are_no_payoff():
    noise = houses().with_columns(price=np.random.default_rng(0).normal(size=400))
    assert "unlikely to help" in search_payoff(searched(problem(noise)))
    losses = {"space": {"loss": ["poisson", "squared"], "learning_rate": [0.1, 0.3]}}
    counts = houses().with_columns(price=(pl.col("area") / 50 + pl.col("age") / 40).exp())
    assert "100.0%" not in search_payoff(searched(problem(counts, search=losses)))


def test_a_network_that_the_budget_dropped_stays_out_of_the_final_model():
    search = searched(problem(trials=2, network_share=1, time_budget=5))
    assert not any(member.network for member in make_final_model(search, 1).model.members)
