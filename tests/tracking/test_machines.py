"""Against a real Dask cluster and a real MLflow server, both on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import suppress

import mlflow
import pytest
from distributed import LocalCluster, WorkerPlugin

import gbmtune
from gbmtune.errors import InputError, StoreError
from gbmtune.tracking import tags
from gbmtune.tracking.store import Store, redacted
from tests.helpers import free_port, recorded_trials, runs, tune, wait_until


def test_a_cluster_that_loses_a_worker_in_mid_trial_gives_the_same_study(reference, folder):
    class DieOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            with suppress(FileExistsError):
                if finish == "executing" and "_run_on_worker" in str(key):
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


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """An MLflow server that proxies artifacts. GBMTUNE_TEST_POSTGRES names an empty PostgreSQL database for it."""
    home, port = tmp_path_factory.mktemp("server"), free_port()
    backend = os.environ.get("GBMTUNE_TEST_POSTGRES", "sqlite:///server.db")
    line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    line += ["--backend-store-uri", backend, "--artifacts-destination", str(home / "artifacts")]
    with subprocess.Popen(line, cwd=home, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as process:
        try:
            wait_until(lambda: listens(port) or process.poll() is not None)
            yield f"127.0.0.1:{port}", home
        finally:
            process.terminate()


def test_a_shared_server_records_continues_and_reloads_from_any_folder(reference, server, folder, monkeypatch, capsys):
    address, home = server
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


def test_a_study_that_another_machine_is_running_is_refused_until_it_falls_silent(server, folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{server[0]}")
    run_id = tune(study="shared", trials=1).run_id
    with Store.current().open() as client:
        client.update_run(run_id, status="RUNNING")
        client.set_tag(run_id, tags.OWNER, "bo@far")
        with pytest.raises(StoreError, match="being run by bo@far"):
            tune(study="shared", trials=2)
        assert client.get_run(run_id).info.status == "RUNNING"
        client.set_tag(run_id, tags.HEARTBEAT, time.time() - 61)
        assert tune(study="shared", trials=2).run_id == run_id
        client.delete_experiment(client.get_run(run_id).info.experiment_id)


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
