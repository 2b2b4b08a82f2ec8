"""Large, wide and many-class tables. A small `search.rows` stands for the default's."""

import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune.config.settings import Config
from gbmtune.data import limits
from gbmtune.data.inference import make_dataset
from gbmtune.data.roles import Roles
from gbmtune.data.study_table import load_study_table
from gbmtune.errors import InputError
from gbmtune.features import blocks
from gbmtune.features.fold import Fold
from gbmtune.model.training import fit
from gbmtune.options import GBMOptions
from gbmtune.tuning import full_size
from gbmtune.tuning.final_model import make_final_model
from gbmtune.tuning.problem import load_problem
from tests.helpers import houses, problem, searched, tune

TABLE, FRESH = houses(6000), houses(2000, seed=1)
SAMPLED = {"folds": 1, "trials": 4, "search": {"rows": 500}}


def rmse(model, rows=FRESH):
    return float(np.sqrt(np.mean((model.predict(rows) - rows["price"].to_numpy()) ** 2)))


@pytest.fixture(scope="module")
def search():
    return searched(problem(TABLE, **SAMPLED))


def test_trials_train_on_a_sample_and_the_final_model_on_every_row(search):
    study, final = search.problem, make_final_model(search, 1)
    (fold,) = study.folds
    assert (len(fold.train), len(fold.valid), len(study.test)) == (500, 250, 1200)
    assert set(fold.train.rows) < set(study.full_train.rows) and not set(study.full_train.rows) & {
        *fold.valid.rows,
        *study.test.rows,
    }
    assert (final.rows, final.scored_rows) == (6000, 4550)
    assert rmse(final.model) < 0.85 * rmse(search.fits[search.candidates[0].number].model)
    assert final.verdict.score == pytest.approx(rmse(final.scored, TABLE[study.test.rows]))
    assert final.oof[0] == pytest.approx(final.scored.predict(TABLE[fold.valid.rows]))
    assert make_final_model(search, 3).model.to_bytes() == final.model.to_bytes()


def test_time_buys_rows_and_then_rounds(search, monkeypatch):
    def final(work):
        """With a clock so slow that only the plan counts."""
        monkeypatch.setattr(full_size, "work_speed", lambda *_: work / 1e6)
        return make_final_model(search, 1, seconds_left=1e6)

    none, some, hurried, ample = map(final, (1e5, 4e6, 1e8, 1e12))
    assert not none.refitted and none.scored_rows == 500 < some.scored_rows < hurried.scored_rows == 4550
    assert some.scored.options.learning_rate > ample.scored.options.learning_rate
    assert rmse(none.scored) > rmse(some.scored) > rmse(ample.scored)


def test_a_hurried_fit_that_ends_behind_the_samples_model_gives_way_to_it(search, monkeypatch):
    monkeypatch.setattr(full_size, "work_speed", lambda *_: 100.0)
    monkeypatch.setattr(full_size, "hurried_rate", lambda *_: 1e-6)  # so that the fit gets nowhere
    final = make_final_model(search, 1, seconds_left=1e6)
    assert not final.refitted and rmse(final.model) == rmse(search.fits[search.candidates[0].number].model)


def test_large_starts_run_first_on_a_sample_unless_the_user_names_the_starts():
    def starts(**search):
        config = Config.load(target="price", folds=1, search=search)
        return [changes for _, changes in load_problem(config, TABLE).config.starts[1:]]

    default = Config.load().search
    assert starts(rows=500) == [*default.large_starts, *default.starts] and starts() == default.starts
    assert starts(rows=500, starts=[{"l2": 3.0}]) == [{"l2": 3.0}]


def test_a_fit_ends_at_its_deadline_with_the_trees_so_far():
    fold = Fold(make_dataset(TABLE, Roles("price")))
    assert 1 <= fit(fold, GBMOptions(rounds=10**5), callback=lambda _: True).model.history.best_round < 10**5


@pytest.mark.parametrize("settings", [{"time": "age"}, {"test_fraction": 0}, {"group": "age"}, {"target": "town"}])
def test_a_sampled_study_ends_on_all_rows_whatever_the_split(settings):
    found = make_final_model(searched(study := problem(TABLE, **SAMPLED | {"trials": 2} | settings)), 1)
    assert study.is_sampled and found.rows == 6000


def test_a_rare_class_or_several_folds_keep_every_row():
    assert not problem(TABLE.with_columns(price=pl.col("price") > 500), **SAMPLED).is_sampled
    assert not problem(TABLE, **SAMPLED | {"folds": 2}).is_sampled


def test_a_sampled_study_is_recorded_and_refitted(store):
    result = tune(TABLE, study="large", **SAMPLED)
    assert result.rows == 6000 and len(result.out_of_fold) == 250
    assert rmse(gbmtune.refit("large", TABLE, quiet=True)) < 1.1 * rmse(result.model)


def test_binning_by_blocks_changes_no_model(monkeypatch):
    data = make_dataset(TABLE.with_columns(many=(pl.col("area") // 2).cast(pl.String) + "x"), Roles("price"))
    options = GBMOptions(rounds=20, pair_features=4, cross_features=4, grid_features=2)

    def model():
        return fit(Fold(data.take(np.arange(5000)), data.take(np.arange(5000, 6000))), options).model.to_bytes()

    whole = model()
    monkeypatch.setattr(blocks, "edge_rows", np.arange)
    monkeypatch.setattr("gbmtune.engine.binning._CHUNK_VALUES", 500)
    assert model() == whole


def test_features_from_a_sample_tell_no_row_its_own_target():
    random = np.random.default_rng(0)
    noise = pl.DataFrame({name: random.integers(0, 25, 3000) for name in "abc"} | {"y": random.normal(size=3000)})
    data = make_dataset(noise, Roles("y"))
    fold = Fold(data, None, Fold(data.take(np.arange(0, 3000, 2))))
    model = fit(fold, GBMOptions(rounds=30, tree_depth=1, learning_rate=0.3, cross_features=8)).model
    assert model.history.train[-1] > 0.97  # with its own target in a cross, a row's error would fall to about 0.85


def test_leading_columns_hides_the_others_and_wide_studies_use_it():
    random = np.random.default_rng(0)
    X = random.random((200, 1100))
    y = 5 * X[:, 700] + 3 * X[:, 3] + random.normal(0, 0.1, 200)
    assert gbmtune.train(X, y, leading_columns=2, rounds=20).members[0].forest.edges.sources.max() == 1
    assert gbmtune.train(X, y, leading_columns=2, rounds=20).members[0].features.plain == (3, 700)
    study = problem(pl.DataFrame(X).with_columns(price=y), folds=1)
    assert [
        study.options(changes, "start").leading_columns for changes in ({}, {"pair_features": 5, "max_leaves": 20})
    ] == [None, 40]


def test_a_fit_that_the_budget_cuts_short_gets_a_higher_rate_that_reproduces_it():
    search = searched(study := problem(trials=2, time_budget=0.02))
    trial, (fold, *_) = search.trials[1], study.folds
    assert trial.hurried["learning_rate"] > 0.1
    again = gbmtune.train(
        houses()[fold.train.rows], "price", valid=houses()[fold.valid.rows], options=search.options(trial)
    )
    assert again.scores["rmse"] == pytest.approx(trial.fold_scores[0])
    assert not any(
        each.hurried for each in searched(problem(trials=2, time_budget=0.02, learning_rate=0.1)).trials.values()
    )


def test_a_large_table_is_held_as_float32_unless_that_merges_values(monkeypatch):
    monkeypatch.setattr("gbmtune.data.study_table._MOST_FLOAT64_CELLS", 100)
    tables = [TABLE, TABLE.with_columns(pl.col("age") + 2**40), TABLE.with_columns(pl.col("area") * 1e60)]
    assert [load_study_table(each, Roles("price")).dataset.encoded.itemsize for each in tables] == [4, 8, 8]


def test_a_study_that_would_outgrow_the_memory_is_refused_at_its_start(monkeypatch):
    monkeypatch.setattr(limits, "_ulimit_room", lambda: [2e8])
    with pytest.raises(InputError, match=r"This study needs about 0\.3\d GB"):
        problem(TABLE)


def test_with_a_test_file_the_baseline_learns_from_the_same_rows():
    table = TABLE.with_row_index("day").with_columns(price=pl.col("price") + 2000 * (pl.col("day") >= 5400))
    config = Config.load(**SAMPLED | {"trials": 1, "target": "price", "time": "day", "horizon": 0})
    verdict = make_final_model(searched(load_problem(config, table[:5500], table[5500:])), 1).verdict
    assert verdict.baselines["untuned"].score == verdict.score


def test_a_number_that_tells_the_time_never_drifts():
    table = TABLE.with_row_index("day").with_columns(pl.col("day") // 7)
    model = make_final_model(searched(problem(table[:3000], trials=1, time="day", horizon=0)), 1).model
    assert model.evaluate(table[3000:]).drift.is_empty()
