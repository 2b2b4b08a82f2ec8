"""Against a real Dask cluster and a real MLflow server, both on loopback."""

import os
import re
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress

import mlflow
import pytest
from distributed import LocalCluster, WorkerPlugin

import gbmtune
from experiments.benchmark import faults
from gbmtune.errors import GbmtuneError, InputError, StoreError
from gbmtune.study.recorder import Recorder
from gbmtune.tracking import tags
from gbmtune.tracking.listing import list_studies
from gbmtune.tracking.store import Store, redacted
from gbmtune.tuning.cluster import _ObjectivePlugin, cluster_workers
from gbmtune.tuning.search import Search
from tests.helpers import free_port, problem, recorded_trials, runs, tune


def test_a_cluster_that_loses_a_worker_in_mid_trial_gives_the_same_study(reference, folder):
    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            with suppress(FileExistsError):
                if finish == "executing" and "run_on_worker" in str(key):
                    (folder / "died").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, cluster.get_client() as client:
        client.register_plugin(DieOnce(), name="die")
        tune(scheduler=cluster.scheduler_address, trials=8)
        client.wait_for_workers(2)  # the one that took the dead one's place
        result = tune(scheduler=client)
        held = client.run(lambda dask_worker: [name for name in dask_worker.plugins if name.startswith("gbmtune")])
    assert (folder / "died").exists()
    assert list(held.values()) == [[], []]
    assert recorded_trials() == reference[2]
    assert result.model.to_bytes() == reference[1].model.to_bytes()


def test_an_absent_scheduler_is_named_before_anything_is_written(folder, monkeypatch):
    monkeypatch.setattr("gbmtune.tuning.cluster._CONNECT_SECONDS", 0.2)
    with pytest.raises(InputError, match="No Dask scheduler answers at"):
        tune(scheduler=f"tcp://127.0.0.1:{free_port()}")
    assert not list(folder.iterdir())


def test_twin_studies_share_a_cluster_that_refuses_other_releases_and_keeps_no_table(folder):
    def tables():
        held = client.run(lambda dask_worker: [name for name in dask_worker.plugins if name.startswith("gbmtune")])
        return sum(map(len, held.values()))

    def search_with(submit):
        return [result.trial.state for result in Search(study).run(submit) if result]

    study = problem(trials=5)
    cluster = LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, cluster.get_client() as client:
        client.register_plugin(_ObjectivePlugin(study.objective), name="gbmtune Client-killed 0")
        with cluster_workers(client, study.objective) as first:
            with cluster_workers(client, study.objective) as second:
                assert tables() == 2
                states = search_with(second)
            assert search_with(first) == states
            assert "failed" not in states

            # From now on the worker finds another release, as one that joins late may.
            (other := folder / "gbmtune-0.0.1.dist-info").mkdir()
            (other / "METADATA").write_text("Name: gbmtune\nVersion: 0.0.1\n")
            client.run(lambda: sys.path.insert(0, str(folder)))
            with pytest.raises(GbmtuneError, match=r"^A worker has gbmtune 0\.0\.1"):
                search_with(first)
        with (
            pytest.raises(GbmtuneError, match=r"cannot take the study.*0\.0\.1"),
            cluster_workers(client, study.objective),
        ):
            pass
        assert tables() == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """GBMTUNE_TEST_POSTGRES names an empty PostgreSQL database for it."""
    home = tmp_path_factory.mktemp("server")
    with faults.mlflow_server(home, os.environ.get("GBMTUNE_TEST_POSTGRES", "sqlite:///server.db")) as port:
        yield f"127.0.0.1:{port}", home, port


def test_a_shared_server_records_continues_and_reloads_from_any_folder(reference, server, folder, monkeypatch, capsys):
    address, home, _ = server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@{address}")
    tune(trials=5, quiet=False)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    tune()
    expected = reference[1].model.to_bytes()
    assert recorded_trials() == reference[2]
    assert gbmtune.load_best().to_bytes() == expected
    assert mlflow.pyfunc.load_model("models:/houses@best").get_raw_model().to_bytes() == expected
    assert [path.name for path in folder.rglob("*")] == ["elsewhere"]

    printed = "".join(capsys.readouterr())
    assert f"Browse:  http://{address}/#/experiments/" in printed
    assert "hunter2" not in printed + repr(runs())
    assert not any(b"hunter2" in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_a_study_that_another_job_is_running_is_refused_until_it_falls_silent(server, folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server[0]}")
    run_id = tune(study="shared", trials=1).run_id
    with Store.current().open() as client:
        client.update_run(run_id, status="RUNNING")
        monkeypatch.setattr("tempfile.tempdir", str(folder))  # the same user and host, but out of sight of the lock
        assert list_studies()[0].state == "running"
        with pytest.raises(StoreError, match="is being run by"):
            tune(study="shared", trials=2)
        assert client.get_run(run_id).info.status == "RUNNING"
        client.set_tag(run_id, tags.HEARTBEAT, time.time() - 61)
        assert tune(study="shared", trials=2).run_id == run_id
        client.delete_experiment(client.get_run(run_id).info.experiment_id)


def test_every_kind_of_request_may_fail_and_nothing_is_doubled(server, folder, monkeypatch, capsys):
    seen = Counter()

    def fault_for(method, path):
        seen[kind := (method, re.sub(r"\?.*|/m-.*|/artifacts/.*", "", path))] += 1
        return {1: faults.FAIL_AFTER, 3: faults.DROP_AFTER, 5: faults.REFUSE}.get(seen[kind])

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # so that every fault reaches gbmtune
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server[0]}")
    tune(study="calm", trials=3)
    with faults.proxy(server[2], fault_for) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        tune(study="spoiled", trials=3)
        assert faults.record_of("spoiled") == faults.record_of("calm")


def test_trials_go_on_through_an_outage_and_none_is_deleted_for_it(server, folder, monkeypatch, capsys):
    made, add_trial, down = [], Recorder.add_trial, {"path": "/runs/create"}

    def fault_for(method, path):
        is_parent = not made  # no trial starts before the parent run exists
        return faults.REFUSE if down["path"] in path and not is_parent and len(made) != 8 else None

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr("gbmtune.tracking.writer._MOST_WAITING", 1)
    monkeypatch.setattr(Recorder, "add_trial", lambda *given: made.append(1) or add_trial(*given))
    with faults.proxy(server[2], fault_for) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        tune(study="outage", trials=8)  # no trial can be recorded until all have run
        before = faults.record_of("outage")

        down["path"] = "/mlflow-artifacts/"
        made.append(1)
        monkeypatch.setattr("gbmtune.tracking.client.PATIENCE_SECONDS", 1)
        monkeypatch.setattr("gbmtune.tracking.client._QUIET_SECONDS", 0)
        with pytest.raises(StoreError, match="kept failing"):
            tune(study="outage", trials=8, quiet=False)
        assert "Trying again, for a few minutes" in capsys.readouterr().out
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server[0]}")
    after = faults.record_of("outage")
    assert (after["trials"], after["runs"]["FINISHED", "active"]) == (before["trials"], 8)


def test_a_server_as_the_registry_alone_gives_its_model(server, tuned, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://{server[0]}")
        published = tune(study="published", trials=1)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://{server[0]}")
    assert gbmtune.load_best("published").to_bytes() == published.model.to_bytes()
    with pytest.raises(StoreError, match="Set MLFLOW_TRACKING_URI to that server too"):
        tune()


def test_an_unreachable_server_is_named_without_its_password(folder, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@127.0.0.1:{free_port()}")
    with pytest.raises(StoreError, match=r"server at http://\*\*\*@127.0.0.1:\d+ does not answer") as raised:
        tune(quiet=False)
    assert "hunter2" not in "".join([*traceback.format_exception(raised.value), *capsys.readouterr()])


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://ann:hunter2@db/x",
        "postgresql://ann:p@ss/hunter2@db/x",
        "postgresql://db/x?user=ann&password=hunter2",
        "https://hunter2@host",
        "https://host?token=hunter2",
        "Max retries exceeded with url: /?token=hunter2/api/2.0",
    ],
)
def test_secrets_are_cut_from_addresses(address):
    assert "hunter2" not in redacted(f"failed at {address} today")
    assert redacted(f"failed at {address} today").endswith(" today")
