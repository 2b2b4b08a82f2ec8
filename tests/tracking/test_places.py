"""Stores that are read-only, copied, oddly placed or in an S3 bucket, and a reader that goes away."""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import mlflow
import pytest

import gbmtune
from experiments.benchmark import faults
from gbmtune.errors import StoreError
from gbmtune.tracking.store import Store
from tests.helpers import QUICK, command, free_port, houses, runs, tune

# Python itself may lie where another user cannot read, so all is first done once, and imported, as this one.
AS_A_READER = """
import os, sys, gbmtune
from gbmtune.cli.predict import predict
from gbmtune.cli.studies import studies
from pathlib import Path

def read():
    studies()
    predict(Path("houses.csv"), trial=1)
    print("models", len({gbmtune.load_best(**which).to_bytes() for which in ({}, {"version": 1}, {"trial": 0})}))

read()
os.chdir(sys.argv[1])
if os.getuid() == 0:
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
print("READ-ONLY")
read()
try:
    gbmtune.promote(version=1)
except gbmtune.GbmtuneError as error:
    print(error)
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_store_that_can_only_be_read_gives_its_models(tuned, folder):
    with tempfile.TemporaryDirectory() as home:
        shared = Path(shutil.copytree(folder, home, dirs_exist_ok=True))
        for path in [shared, *shared.rglob("*")]:
            path.chmod(0o555)
        printed = subprocess.check_output([sys.executable, "-c", AS_A_READER, shared], text=True)
    writable, read_only = printed.split("READ-ONLY\n")
    assert "v2 @best" in writable and "models 3" in writable
    assert read_only.startswith(writable)
    assert "can only be read" in read_only


def test_reading_a_copy_changes_no_byte_of_it(tuned, folder):
    before = contents(folder)
    assert gbmtune.load_best().to_bytes() == tuned.model.to_bytes()
    assert gbmtune.load_best(trial=1).options.tree_depth == 7
    assert contents(folder) == before


def test_a_database_copied_alone_leaves_the_original_untouched(reference, folder):
    before = contents(reference[0])
    shutil.copy(reference[0] / "mlflow.db", folder)
    tune(trials=13)
    assert contents(reference[0]) == before
    assert all(run.info.artifact_uri.startswith(folder.as_uri()) for run in runs()[1])
    assert gbmtune.load_best(version=2).to_bytes() == reference[1].model.to_bytes()


def test_an_odd_folder_with_an_old_file_store_reloads_as_the_summary_says(folder, monkeypatch, capsys):
    (old := folder / "R&D (old) 100%" / "mlruns" / "0").mkdir(parents=True)
    (old / "meta.yaml").write_text("experiment_id: '0'\nname: Default\n")
    monkeypatch.chdir(old.parents[1])
    result = tune(trials=1, quiet=False)
    lines = dict(line.split(":  ", 1) for line in capsys.readouterr().out.splitlines()[-2:])
    assert (
        eval(lines["Reload"], {"gbmtune": gbmtune, "table": houses()}).tolist()
        == result.model.predict(houses()).tolist()
    )
    assert [path.name for path in folder.iterdir()] == [old.parents[1].name]
    try:
        exec(lines["MLflow"], {"mlflow": mlflow})
    finally:
        mlflow.set_tracking_uri(None)


def test_a_study_outlives_the_reader_of_its_output(store):
    flags = "--target", "price", "--config", QUICK, "--trials", 2, "--study", "piped"
    with command("tune", "houses.csv", *flags) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert gbmtune.load_best("piped", version=2).scores["r2"] > 0.9


def test_the_order_of_dropped_columns_and_kinds_makes_no_new_study(store):
    kinds = {"town": "category", "area": "number"}
    first = tune(trials=1, study="order", drop=["age", "noise"], kinds=kinds)
    again = tune(trials=1, study="order", drop=["noise", "age"], kinds=dict(reversed(kinds.items())))
    assert again.run_id == first.run_id
    assert {run.info.status for run in runs()[0]} == {"FINISHED"}


def test_studies_share_an_experiment_that_is_a_path(store, monkeypatch):
    first = tune(trials=1, study="first", experiment="/Users/ann/prices")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/ann/prices")
    second = tune(houses(seed=1), trials=1, study="second")
    assert tune(trials=2, study="first").run_id == first.run_id
    with Store.current().open() as client:
        (shared,) = {client.get_run(result.run_id).info.experiment_id for result in (first, second)}
        assert client.get_experiment(shared).name == "/Users/ann/prices"
    assert gbmtune.load_best("second", trial=0).scores != gbmtune.load_best("first", trial=0).scores


def test_a_registry_elsewhere_is_honoured(tuned, folder, monkeypatch):
    shutil.copy("mlflow.db", "registry.db")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{folder}/registry.db")
    later = tune(houses(seed=1), trials=1)
    assert gbmtune.load_best("houses").to_bytes() == later.model.to_bytes()
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    assert gbmtune.load_best("houses").to_bytes() == tuned.model.to_bytes()


@pytest.fixture
def bucket(tmp_path_factory, monkeypatch):
    """The port of SeaweedFS's S3 service, which has a bucket named `models`."""
    boto3 = pytest.importorskip("boto3")
    if not (weed := shutil.which("weed")):
        pytest.skip("needs SeaweedFS")
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    made_up = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
    for name, value in (made_up | {"EC2_METADATA_DISABLED": "true", "MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    home = tmp_path_factory.mktemp("s3")
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    line = [weed, "server", "-s3", "-ip=127.0.0.1", f"-dir={home}", "-master.telemetry=false", "-s3.port.iceberg=0"]
    line += ["-master.raftHashicorp", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=16"]
    line += [f"-{name}={port}" for name, port in ports.items()]
    with faults.listening(line, ports["s3.port"], cwd=home, stderr=subprocess.DEVNULL):
        boto3.client("s3", endpoint_url=f"http://127.0.0.1:{ports['s3.port']}").create_bucket(Bucket="models")
        yield ports["s3.port"]


def test_a_failing_bucket_loses_no_trial(store, bucket, monkeypatch):
    with Store.current().open() as client:
        client.create_experiment("remote", "s3://models/remote")
    requests, is_reading_down = count(), []

    def fault_for(method, _):
        return faults.REFUSE if (is_reading_down and method != "PUT") or next(requests) % 29 == 5 else None

    tune(study="local", trials=3)
    with faults.proxy(bucket, fault_for) as address:
        monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", address)
        tune(study="remote", trials=3)
        assert faults.record_of("remote") == faults.record_of("local")

        is_reading_down.append(True)
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="kept failing"):
            patch.setattr("gbmtune.tracking.client.PATIENCE_SECONDS", 0.2)
            tune(study="remote", trials=3)
        is_reading_down.clear()
        tune(study="remote", trials=3)
        assert faults.record_of("remote") == faults.record_of("local")
