"""The search and the final model, with no record."""

import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune import Config
from gbmtune.config.settings import Cost, Pruning
from gbmtune.errors import GbmtuneError
from gbmtune.model.metrics import METRICS
from gbmtune.options import GBMOptions
from gbmtune.study.result import verdict_in_words
from gbmtune.tuning import policy, trial
from gbmtune.tuning import trial as trial_module
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.problem import load_problem
from gbmtune.tuning.records import CONSTANT, UNTUNED, Trial
from tests.helpers import QUICK, essence, houses, problem, searched


@pytest.fixture(scope="module")
def search():
    return searched(problem(trials=30, threads=1))


def rmse(model, table):
    return np.sqrt(np.mean((model.predict(table) - table["price"].to_numpy()) ** 2))


def test_threads_change_neither_trials_nor_model(search):
    other = searched(problem(trials=30, threads=4))
    assert essence(other.trials.values()) == essence(search.trials.values())
    assert make_final_model(other, 4).model.to_bytes() == make_final_model(search, 1).model.to_bytes()


def test_a_search_with_gaps_continues_to_the_same_trials(search):
    known = [each for each in search.trials.values() if each.number < 13 or each.number == 14]
    assert essence(searched(search.problem, known).trials.values()) == essence(search.trials.values())


def test_the_default_options_come_first_then_the_starting_points_then_the_space(search):
    assert search.options(search.trials[0]) == GBMOptions()
    assert search.options(search.trials[1]).tree_depth == 7
    drawn = [search.trials[number].changes for number in range(2, 30)]
    assert all(1 <= changes["tree_depth"] <= 5 for changes in drawn)
    assert len({changes["learning_rate"] for changes in drawn}) == len(drawn)


def test_the_sampler_learns(search):
    scores = [search.trials[number].score for number in range(30)]
    blind = searched(problem(trials=30, search={"random_trials": 100}))
    assert np.median(scores[15:]) < np.median([blind.trials[number].score for number in range(15, 30)])


def test_every_fold_can_prune_and_a_pruned_trial_never_leads(search):
    pruned = [each for each in search.trials.values() if each.state == "pruned"]
    assert {len(each.fold_scores) for each in pruned} == {1, 2}
    assert min(each.score for each in pruned) > search.candidates[0].score
    assert all(each.number >= 2 for each in pruned)


def test_only_the_candidates_results_are_held(search):
    best = sorted((each for each in search.trials.values() if each.state == "complete"), key=lambda each: each.score)
    assert search.fits.keys() == {0, 1, *(each.number for each in best[:3])}


def test_a_trials_options_alone_reproduce_it_under_a_work_limit():
    limit = {"least": 1e5, "per_cell": 0, "start_factor": 1}
    search = searched(problem(trials=4, search={"work_limit": limit}))
    best, study = search.candidates[0], search.problem
    assert best.rounds < 150
    for fold, score in zip(study.folds, best.fold_scores, strict=True):
        train, valid = houses()[fold.train.rows], houses()[fold.valid.rows]
        model = gbmtune.train(train, "price", valid=valid, options=search.options(best))
        assert rmse(model, valid) == pytest.approx(score, rel=1e-9)


def test_pruning_follows_the_earlier_trials_but_spare_the_leader():
    scores = [[1.0, 5.0, 6.0], [4.0, 1.0, 1.0], [2.0], [3.0, 9.0]]
    seen = [Trial(n, "complete" if len(s) == 3 else "pruned", {}, fold_scores=s) for n, s in enumerate(scores)]
    found = policy.pruning_thresholds(seen, METRICS["rmse"], Pruning(keep=[0.5], after=3))
    assert found == {1: policy.PruningThreshold(4.0, np.inf), 2: policy.PruningThreshold(3.0, np.inf)}
    assert policy.leader_shifts(seen, METRICS["rmse"]) == {1: -2.0, 2: -0.5}
    assert not policy.pruning_thresholds(seen, METRICS["rmse"], Pruning(keep=[0.5], after=5))


def test_twice_the_work_must_buy_its_share():
    cost = Cost(weight=0.01, free_work=1)
    assert policy.sampler_value(5, 2e9, cost) / policy.sampler_value(5, 1e9, cost) == pytest.approx(1.01, abs=1e-4)


def test_the_test_rows_influence_nothing_and_score_the_final_model(search):
    study, final = search.problem, make_final_model(search, 1)
    assert sorted([*study.dataset.rows, *study.test.rows]) == list(range(400))
    rows, test_rows = houses()[study.dataset.rows], houses()[study.test.rows]
    assert final.verdict.score == pytest.approx(rmse(final.scored, test_rows))
    assert final.verdict.low < final.verdict.score < final.verdict.high
    constant = np.sqrt(((test_rows["price"] - rows["price"].mean()) ** 2).mean())
    assert final.verdict.baselines[CONSTANT].score == pytest.approx(constant)
    assert UNTUNED in final.verdict.baselines

    other = searched(load_problem(study.config, rows, houses(50, seed=9)))
    np.testing.assert_array_equal(make_final_model(other, 1).model.predict(houses()), final.scored.predict(houses()))


def test_the_final_model_is_a_blend_or_one_trial_on_request(search):
    assert len(make_final_model(search, 1).model.members) > 1
    single = make_final_model(searched(problem(trials=30, single=True), search.trials.values(), search.fits), 1)
    assert single.blend == {search.candidates[0].number: 1}


def test_with_no_time_left_the_best_trials_own_model_is_scored(search):
    final = make_final_model(search, 1, seconds_left=0)
    own = search.fits[search.candidates[0].number].model
    assert not final.refitted
    assert final.verdict.score == pytest.approx(rmse(own, houses()[search.problem.test.rows]))


def test_pure_noise_shows_no_skill_and_no_gain():
    random = np.random.default_rng(1)
    noise = houses(1500).with_columns(price=random.normal(size=1500), shop=random.integers(400, size=1500).astype(str))
    words = verdict_in_words(make_final_model(searched(problem(noise)), 1).verdict)
    assert "no skill" in words
    assert "no gain" in words


def test_a_metric_to_maximise_is_maximised():
    sold = houses().with_columns(price=pl.when(pl.col("price") > 450).then(pl.lit("dear")).otherwise(pl.lit("cheap")))
    search = searched(problem(sold, metric="f1"))
    assert search.candidates[0].score == max(each.score for each in search.trials.values())
    model = make_final_model(search, 1).model
    assert model.threshold is not None
    assert set(model.predict(sold)) == {"dear", "cheap"}


def test_groups_stay_together_and_time_runs_forward():
    table = houses().with_columns(street=np.arange(400) // 10, day=np.arange(400))
    study = problem(table, group="street")
    splits = [(study.dataset, study.test), *((fold.train, fold.valid) for fold in study.folds)]
    assert not any(set(a.rows // 10) & set(b.rows // 10) for a, b in splits)
    own_test = load_problem(Config.load(QUICK, target="price", group="street"), table[:300], table[300:])
    assert len(set(own_test.test.groups)) == 10
    study = problem(table, time="day")
    splits = [(study.dataset, study.test), *((fold.train, fold.valid) for fold in study.folds)]
    assert all(a.rows.max() < b.rows.min() for a, b in splits)
    assert np.isfinite(make_final_model(searched(study), 1).verdict.score)


def test_a_tiny_table_with_a_class_of_one_row_works():
    table = houses(12).with_columns(price=pl.Series(["a"] * 6 + ["b"] * 5 + ["c"]))
    assert make_final_model(searched(problem(table, trials=5)), 1).model.classes.tolist() == ["a", "b", "c"]


def test_the_key_follows_what_decides_the_trials():
    same = [{}, {"trials": 99}, {"threads": 1}, {"single": True}, {"time_budget": 5}, {"task": "regression"}]
    assert len({problem(**settings).key for settings in same}) == 1
    other = [{}, {"seed": 1}, {"target": "area"}, {"drop": "age"}, {"folds": 2}, {"test_fraction": 0.3}, {"l2": 1}]
    other += [{"metric": "mae"}, {"lag": 2}, {"search": {"space": {"l2": [1, 2]}}}, {"table": houses(seed=1)}]
    assert len({problem(**settings).key for settings in other}) == len(other)


def test_a_search_outlives_one_failure_but_not_many(monkeypatch):
    def fit(fold, options, real=trial.fit, **more):
        if options.tree_depth >= deepest:
            raise MemoryError("no room")
        return real(fold, options, **more)

    monkeypatch.setattr(trial, "fit", fit)
    deepest = 7
    search = searched(problem())
    assert [(each.number, each.error) for each in search.trials.values() if each.error] == [(1, "MemoryError: no room")]
    deepest = 0
    with pytest.raises(GbmtuneError, match="5 of 5 trials failed, the last with MemoryError: no room"):
        searched(problem())


def test_importance_takes_a_sample_of_the_rows_only_where_all_would_cost_more_than_the_fit(monkeypatch):
    shuffled, importance = [], trial_module.column_importance
    monkeypatch.setattr(
        trial_module, "column_importance", lambda *given: shuffled.append(len(given[1].y)) or importance(*given)
    )
    monkeypatch.setattr(trial_module, "_LEAST_SHUFFLED_ROWS", 16)
    for repeats in (1, 1000):
        search = searched(problem(trials=1, importance_repeats=repeats))
        assert search.fits[0].importance.table()["column"][0] == "area"
    assert shuffled == [len(search.problem.folds[0].valid.y), 16]
