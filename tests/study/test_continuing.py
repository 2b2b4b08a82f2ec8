"""A study is stopped, extended, changed, damaged, deleted and moved, and loses nothing."""

import errno
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest

import gbmtune
from experiments.benchmark import kills
from gbmtune.errors import ModelFileError, StoreError
from gbmtune.study.recorder import Recorder
from gbmtune.tracking import internals
from gbmtune.tracking.store import Store
from gbmtune.tuning import trial
from tests.helpers import QUICK, command, houses, recorded_trials, runs, statuses, tune, wait_until


def assert_ends_as(reference, result):
    assert recorded_trials() == reference[2]
    assert result.model.to_bytes() == gbmtune.load_best().to_bytes() == reference[1].model.to_bytes()
    assert [run.info.status for run in runs()[0]] == ["FINISHED"]
    assert "RUNNING" not in statuses()


def break_at(patch, owner, name, call, error):
    """Make the function raise on that call, and on every later one."""
    real, calls = getattr(owner, name), iter(range(1, 10**6))

    def broken(*arguments, **keywords):
        if next(calls) >= call:
            raise error
        return real(*arguments, **keywords)

    patch.setattr(owner, name, broken)


def test_five_trials_then_seven_more_equal_twelve(reference, folder):
    first = tune(trials=5, threads=1)
    assert_ends_as(reference, tune())
    assert mlflow.pyfunc.load_model(first.model_uri).get_raw_model().to_bytes() == first.model.to_bytes()
    with Store.current().open() as client:
        chart = client.get_metric_history(first.run_id, "trial_score")
    assert sorted(point.step for point in chart) == list(range(12))


def test_a_finished_study_runs_no_trial_again(reference, tuned):
    before = {run.info.run_id for run in runs()[1]}
    again = tune(trials=3)
    assert_ends_as(reference, again)
    assert (again.version, {run.info.run_id for run in runs()[1]}) == (tuned.version, before)


def test_an_interrupt_keeps_the_finished_trials(reference, folder, capsys):
    tune(trials=1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        break_at(patch, Recorder, "add_trial", 6, KeyboardInterrupt)
        tune(quiet=False)
    assert "run the same command again" in capsys.readouterr().out
    assert_ends_as(reference, tune())


def test_a_full_disk_says_so_and_loses_nothing(reference, folder, capsys):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StoreError, match="disk is full"):
        break_at(patch, internals, "upload_folder", 11, OSError(errno.ENOSPC, "No space left on device"))
        tune(quiet=False)
    assert len(recorded_trials()) == 4
    assert "4 finished trials are kept" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="best so far"):
        assert gbmtune.load_best().scores["rmse"] < 50
    assert_ends_as(reference, tune())


def test_a_failed_trial_is_reported_and_tried_again(reference, folder, capsys):
    with pytest.MonkeyPatch.context() as patch:
        real = trial._cross_validate
        patch.setattr(
            trial, "_cross_validate", lambda b, plan, *more: real(b, plan, *more) if plan.number < 11 else 1 / 0
        )
        assert tune(quiet=False).trials["state"][11] == "failed"
    assert "Trial 11 failed: ZeroDivisionError" in capsys.readouterr().out
    assert "FAILED" in statuses()
    assert_ends_as(reference, tune())


def test_damaged_model_files_are_named_and_rebuilt(reference, tuned, folder):
    for path in folder.rglob("model.gbm"):
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ModelFileError, match=r"Version 2 of 'houses'.*damaged.*again"):
        gbmtune.load_best()
    assert_ends_as(reference, tune())


def test_changed_data_starts_a_new_study_and_the_old_one_stays(tuned, capsys):
    changed = tune(houses(seed=1), trials=2, quiet=False)
    assert "this is a new study" in capsys.readouterr().out
    assert (changed.run_id != tuned.run_id, changed.trials.height, changed.version) == (True, 2, "4")
    assert gbmtune.load_best().to_bytes() == changed.model.to_bytes()
    assert mlflow.pyfunc.load_model(tuned.model_uri).get_raw_model().to_bytes() == tuned.model.to_bytes()
    assert (tune().version, gbmtune.load_best().to_bytes()) == ("2", tuned.model.to_bytes())


@pytest.mark.parametrize("what", ["run", "experiment"])
def test_a_deleted_study_starts_anew(tuned, capsys, what):
    with Store.current().open() as client:
        parent = client.get_run(tuned.run_id).info
        client.delete_run(parent.run_id) if what == "run" else client.delete_experiment(parent.experiment_id)
    assert gbmtune.load_best().to_bytes() == tuned.model.to_bytes()
    assert tune(trials=2, quiet=False).run_id != tuned.run_id
    assert "was deleted in MLflow" in capsys.readouterr().out


def test_deleting_a_running_study_stops_it(tuned, monkeypatch):
    def delete_first(recorder, *arguments, real=Recorder._write_trial):
        recorder._study.client.delete_experiment(recorder._study.run.info.experiment_id)
        real(recorder, *arguments)

    monkeypatch.setattr(Recorder, "_write_trial", delete_first)
    with pytest.raises(StoreError, match="has been deleted in MLflow"):
        tune(trials=20)


def test_deleted_trials_still_count(tuned):
    with Store.current().open() as client:
        for run in runs()[1]:
            client.delete_run(run.info.run_id)
    assert (tune().model.to_bytes(), runs()[1]) == (tuned.model.to_bytes(), [])


def test_a_moved_folder_works_and_the_old_place_stays_empty(reference, folder, monkeypatch):
    old, new = folder / "old", folder / "new é 100%"
    shutil.copytree(reference[0], old)
    monkeypatch.chdir(old)
    gbmtune.load_best()
    monkeypatch.chdir(old.rename(new))
    assert gbmtune.load_best().to_bytes() == reference[1].model.to_bytes()
    extended = tune(trials=13)
    assert mlflow.pyfunc.load_model("models:/houses@best").get_raw_model().to_bytes() == extended.model.to_bytes()
    assert all(run.info.artifact_uri.startswith(new.as_uri()) for run in runs()[1])
    assert [path.name for path in folder.iterdir()] == [new.name]


def test_a_deleted_store_is_made_again_in_the_same_process(tuned):
    gbmtune.load_best()
    Path("mlflow.db").unlink()
    shutil.rmtree("mlruns")
    assert tune(trials=1).version == "2"
    assert len(runs()[1]) == 1


def finished_runs():
    with closing(sqlite3.connect("mlflow.db")) as database:
        return database.execute("SELECT count(*) FROM runs WHERE status = 'FINISHED'").fetchone()[0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_running_study_shares_its_folder_refuses_a_twin_and_stops(tuned, stop):
    arguments = "--data", "houses.csv", "--target", "price", "--config", QUICK, "--study", "long", "--trials", 50_000
    with command("tune", *arguments) as process:
        try:
            wait_until(lambda: finished_runs() > 13 + 3)
            if stop == signal.SIGINT:
                with pytest.raises(StoreError, match="'long' is already running"):
                    tune(study="long")
                tune(study="beside", trials=2)
                assert [run.info.status for run in runs()[0] if run.info.run_name == "long"] == ["RUNNING"]
        finally:
            process.send_signal(stop)
        printed, complaints = process.communicate()
    if stop == signal.SIGKILL:
        tune(study="another", trials=1)  # any next run tidies up
    else:
        assert (process.returncode, complaints) == (128 + stop, "")
        assert "run the same command again" in printed
    assert statuses() <= {"FINISHED", "KILLED"}
    assert gbmtune.load_best("long", alias="so-far").scores["rmse"] < 50


@pytest.mark.filterwarnings("ignore:.*best so far")
def test_studies_killed_at_random_end_as_the_uninterrupted_one(reference):
    arguments = [
        "--data",
        str(reference[0] / "houses.csv"),
        "--target",
        "price",
        "--config",
        str(QUICK),
        "--trials",
        "30",
    ]
    assert kills.check(arguments, kills=3, seed=1) >= 1


def test_a_budget_leaves_no_trace_on_a_continued_study(reference, folder, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("gbmtune.tuning.search._BUDGET_SHARE", 1e-10)  # the trials are cut short, but time never runs out
        tune(trials=6, time_budget=1e6)
    assert any(trial["budget_limit"] for trial in recorded_trials())
    assert_ends_as(reference, tune(quiet=False))
    assert "A tighter time budget shaped" in capsys.readouterr().out
