"""Optuna's and MLflow's own objects, and a study's result in a later process."""

import json
import sys
from dataclasses import fields, replace
from pathlib import Path

import distributed
import mlflow
import optuna
import polars as pl
import pytest
from optuna.trial import TrialState
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.main import COMMANDS, application
from gbmtune.errors import InputError, StoreError
from gbmtune.study.tune import start_workers
from gbmtune.tuning.problem import load_problem
from gbmtune.tuning.search import Search, needed
from gbmtune.tuning.space import distributions
from gbmtune.tuning.supplied import Supplied
from tests.helpers import command, essence, houses, problem, runs, searched, tune


def with_objects(trials=12, **objects):
    return replace(problem(trials=trials, metric="r2", rounds=30), supplied=Supplied(**objects))


def test_the_optuna_study_holds_every_trial_and_optunas_plots_work(reference):
    result = reference[1]
    study = result.optuna_study
    assert isinstance(study, optuna.Study) and study.best_trial.number == result.best_trial.number
    assert [trial.value for trial in study.trials] == result.trials["score"].to_list()
    assert [trial.state.name.lower() for trial in study.trials] == result.trials["state"].to_list()
    assert [trial.params["tree_depth"] for trial in study.trials] == result.trials["tree_depth"].to_list()
    assert {len(trial.intermediate_values) for trial in study.get_trials(states=[TrialState.PRUNED])} <= {1, 2}
    assert study.best_trial.intermediate_values[3] == study.best_value
    pytest.importorskip("plotly")
    for plot in (
        "optimization_history",
        "intermediate_values",
        "param_importances",
        "parallel_coordinate",
        "slice",
        "timeline",
    ):
        assert getattr(optuna.visualization, f"plot_{plot}")(study).data


def test_load_study_gives_the_result_again(tuned):
    loaded = gbmtune.load_study("houses")
    for field in fields(tuned):
        ours, theirs = getattr(loaded, field.name), getattr(tuned, field.name)
        if isinstance(ours, gbmtune.Model):
            assert ours.to_bytes() == theirs.to_bytes()
        else:
            assert ours.equals(theirs) if isinstance(ours, pl.DataFrame) else ours == theirs, field.name
    assert (
        repr(gbmtune.load_study()) == repr(tuned) and loaded.optuna_study.best_params == tuned.optuna_study.best_params
    )
    with pytest.raises(StoreError, match="no finished study named 'other'"):
        gbmtune.load_study("other")
    next(Path("mlruns").rglob("result.json")).write_text("{")
    with pytest.raises(StoreError, match="Run the study's command again"):
        gbmtune.load_study()


def test_the_sampler_draws_and_the_pruner_prunes():
    sampler, pruner = optuna.samplers.RandomSampler(seed=3), optuna.pruners.ThresholdPruner(lower=2.0, n_warmup_steps=2)
    search = searched(study := with_objects(8, sampler=sampler, pruner=pruner))
    alone = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=3))
    for number in range(2, 8):
        assert search.trials[number].changes == alone.ask(distributions(study.config)).params
    # The first trials are planned before any has ended, and one must be left to win.
    assert [len(search.trials[number].fold_scores) for number in range(8)] == [3, 3, 3, 2, 2, 2, 2, 2]


@pytest.mark.parametrize("pruner", [optuna.pruners.MedianPruner(2), optuna.pruners.HyperbandPruner(1, 3, 2)])
def test_a_seeded_sampler_and_a_pruner_continue_as_if_never_stopped(pruner):
    def study(trials):
        return with_objects(trials, sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4), pruner=pruner)

    whole, part = searched(study(12)), searched(study(7))
    fits = {trial.number: part.fits[trial.number] for trial in needed(part.trials.values(), part.problem)}
    assert essence(searched(study(12), part.trials.values(), fits).trials.values()) == essence(whole.trials.values())
    assert "pruned" in {trial.state for trial in whole.trials.values()}


def test_a_sampler_that_has_run_out_ends_the_search():
    grid = optuna.samplers.GridSampler({"tree_depth": [1, 2, 3]}, seed=0)
    study = problem(trials=50, rounds=5, lag=1, search={"space": {"tree_depth": [1, 2, 3]}, "default_first": False})
    search = searched(replace(study, supplied=Supplied(sampler=grid)))
    assert sorted(trial.changes["tree_depth"] for trial in search.trials.values()) == [1, 2, 3]


def test_a_cluster_takes_a_scorer_folds_and_a_pruner():
    class Odd(optuna.pruners.BasePruner):
        def prune(self, study, trial):
            return trial.number % 2 == 1

    supplied = Supplied(make_scorer(lambda y, predicted: -abs(y - predicted).max()), KFold(2), pruner=Odd())
    study = load_problem(problem(trials=6, rounds=10).config, houses(), supplied=supplied)
    search = Search(study)
    local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with distributed.Client(n_workers=1, **local) as client, start_workers(study, client) as submit:
        list(search.run(submit))
    assert essence(search.trials.values()) == essence(searched(study).trials.values())
    assert [trial.number for trial in search.trials.values() if trial.state == "pruned"] == [3, 5]


def test_callbacks_tags_and_the_active_run(store, folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    heard = []
    callbacks = [
        lambda study, trial: heard.append((trial.number, trial.value, len(study.trials))),
        optuna.study.MaxTrialsCallback(3, states=None),
    ]
    with mlflow.start_run(experiment_id=mlflow.create_experiment("mine", f"{folder.as_uri()}/mine")) as mine:
        result = tune(study="linked", trials=50, lag=1, callbacks=callbacks, tags={"team": "pricing", "try": 2})
        assert mlflow.active_run().info.run_id == mine.info.run_id
    assert (
        heard == [(number, score, number + 1) for number, score in enumerate(result.trials["score"])]
        and len(heard) == 3
    )
    assert mlflow.get_parent_run(result.run_id).info.run_id == mine.info.run_id
    assert {"team": "pricing", "try": "2"}.items() <= mlflow.get_run(result.run_id).data.tags.items()


def test_a_scorer_never_meets_a_half_imported_pandas(store):
    body = "assert sys.modules['pandas'].DataFrame; return -abs(model.predict(X) - y).sum()"
    Path("mine.py").write_text(f"import sys\ndef fit(model, X, y): {body}")
    process = command("tune", "houses.csv", "--target=price", "--metric=mine:fit", "--trials=1", "--option=rounds=5")
    printed, errors = process.communicate()
    assert (process.returncode, "maximising fit" in printed, "failed" in printed) == (0, True, False), errors


def test_the_shell_imports_a_metric_and_no_stored_file_does(store):
    Path("my_costs.py").write_text("def hits(estimator, X, y):\n    return (estimator.predict(X) == y).mean()\n")
    table = houses().with_columns(price=pl.col("price") + 50 * pl.col("noise") > 400, part=pl.int_range(400) % 2)
    table.drop("noise").write_csv("dear.csv")

    def run(line):
        return CliRunner().invoke(application(*COMMANDS), line.split(), catch_exceptions=False).output

    flags = "--fold-column part --threshold false_positive=1,false_negative=9 --tag team=a --trials 1"
    assert "maximising hits" in run(f"tune dear.csv --target price --metric my_costs:hits {flags}")
    del sys.modules["my_costs"]
    loaded = gbmtune.load_study("dear-price")
    assert (
        loaded.model.metric == gbmtune.load_best("dear-price", trial=0).metric == "hits"
        and loaded.model.threshold < 0.4
    )
    assert [parent.data.tags.get("team") for parent in runs()[0]].count("a") == 1
    with pytest.raises(InputError, match="A config never imports code"):
        gbmtune.tune(config=next(Path("mlruns").glob("dear-price*/*/artifacts/config.yaml")), quiet=True)
    for recipe in Path("mlruns").glob("dear-price*/**/recipe.json"):
        stored = json.loads(recipe.read_text())
        recipe.write_text(json.dumps(stored | {"config": stored["config"] | {"metric": "my_costs:hits"}}))
    with pytest.raises(InputError, match="Pass it again with --metric"):
        gbmtune.refit("dear-price")
    assert "my_costs" not in sys.modules
    assert gbmtune.refit("dear-price", metric="my_costs:hits", quiet=True).threshold == loaded.model.threshold
