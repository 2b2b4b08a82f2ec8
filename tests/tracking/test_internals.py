"""What gbmtune takes from beyond MLflow's public API, each against that API. A failure means that MLflow changed."""

import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow.pyfunc
import psutil

from gbmtune.tracking import internals, tags
from gbmtune.tracking.store import Store
from tests.helpers import houses, runs


def test_sql_finds_the_study_and_the_model_that_mlflow_finds(tuned):
    database, (parent,) = Store.current().database, runs()[0]
    assert internals.has_study_key(database, parent.data.tags[tags.KEY])
    assert not internals.has_study_key(database, "another")
    with Store.current().open() as client:
        best = client.get_model_version_by_alias("houses", "best")
    name, version, location = internals.find_version(database, None, "best")
    assert (name, str(version), location) == (best.name, str(best.version), best.source)


def test_a_renamed_table_never_passes_for_a_new_study(tuned):
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute("ALTER TABLE tags RENAME TO run_tags")
    assert Store.current().may_hold("any key")


def test_a_move_leaves_no_old_path_in_any_table(reference, tuned):
    store = Store.current()
    internals.relocate(store.database, store.moves())
    old = (reference[0] / "mlruns" / store.file_name("houses")).as_uri()
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert [line for line in database.iterdump() if old in line] == []


def test_uploads_arrive_and_no_connection_stays_open(tuned):
    with Store.current().open() as client:
        location = client.get_run(tuned.run_id).info.artifact_uri
        client.upload(location, {"note.txt": b"kept"})
        assert "note.txt" in [file.path for file in client.list_artifacts(tuned.run_id)]
        assert client.download(location, "note.txt") == b"kept"
        client.get_registered_model("houses")
    assert not [file for file in psutil.Process().open_files() if Path(file.path).parent == Path.cwd()]


def test_the_signature_check_lets_polars_through(tuned):
    with Store.current().open() as client:
        served = mlflow.pyfunc.load_model(client.get_model_version_by_alias("houses", "best").source)
    assert served.metadata.signature is not None
    assert served.predict(houses()).tolist() == tuned.model.predict(houses()).tolist()
