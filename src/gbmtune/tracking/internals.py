"""What the record needs of MLflow beyond its public API: its SQLite tables, and two private hooks.

Each is here because MLflow has no call for it, or takes over a second to import. tests/tracking/test_internals.py
fails when MLflow changes one.
"""

import os
import sqlite3
import time
import uuid
from contextlib import closing, suppress
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlparse
from urllib.request import url2pathname

from filelock import FileLock

from gbmtune.data.io.write import replacing
from gbmtune.tracking import tags

# Every column in which MLflow stores where artifacts are.
LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
]


def sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(database.as_posix(), safe='/: ')}"


def local_path(location: str) -> Path | None:
    return Path(url2pathname(urlparse(location).path)) if location.startswith("file:") else None


def is_writable(database: Path) -> bool:
    return os.access(database, os.W_OK) and os.access(database.parent, os.W_OK)


def _connect(database: Path) -> closing[sqlite3.Connection]:
    # Even a reader makes SQLite's log files, unless told that nothing will change. With no log, nobody is writing.
    mode = "rw" if is_writable(database) else "ro" if Path(f"{database}-wal").exists() else "ro&immutable=1"
    return closing(sqlite3.connect(f"{database.as_uri()}?mode={mode}", timeout=20, uri=True))


def copy_database(database: Path, copy: Path) -> None:
    with _connect(database) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def create_database(database: Path, artifacts: Path) -> None:
    """Build the database under another name, since a half-built one cannot be opened again."""
    with FileLock(artifacts / ".locks" / ".database"):
        if database.exists():
            return
        # A killed build leaves a draft; a log left by a deleted database would corrupt the new one.
        for leftover in [*artifacts.glob(".draft-*"), Path(f"{database}-wal"), Path(f"{database}-shm")]:
            leftover.unlink(missing_ok=True)
        draft = artifacts / f".draft-{uuid.uuid4().hex}.db"
        _write_empty_database(draft, artifacts)
        with _connect(draft) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # readers and writers no longer wait for each other
        draft.replace(database)


def _write_empty_database(database: Path, artifacts: Path) -> None:
    """MLflow's migrations take a second, so their result is kept in the user's cache folder."""
    cached = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gbmtune", f"mlflow-{version('mlflow')}.db")
    try:
        copy_database(cached.expanduser(), database)
        with _connect(database) as connection, connection:
            default = f"{artifacts.as_uri()}/0", int(1000 * time.time())
            connection.execute(
                "UPDATE experiments SET artifact_location = ?1, creation_time = ?2, last_update_time = ?2", default
            )
    except sqlite3.Error, ValueError, RuntimeError:  # none yet, a damaged one, or no home
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        database.unlink(missing_ok=True)
        SqlAlchemyStore(sqlite_uri(database), artifacts.as_uri()).engine.dispose()
        with suppress(OSError, RuntimeError):
            (cached := cached.expanduser()).parent.mkdir(parents=True, exist_ok=True)
            cached.unlink(missing_ok=True)
            with replacing(cached) as file:
                file.write(database.read_bytes())


def has_study_key(database: Path, key: str) -> bool:
    with _connect(database) as connection:
        return bool(connection.execute("SELECT 1 FROM tags WHERE key = ? AND value = ?", (tags.KEY, key)).fetchone())


def find_version(database: Path, study: str | None, which: str | int) -> tuple[str, int, str] | None:
    """The name, number and location of a version, by alias or number. No study means the one that finished last."""
    query = f"""
        SELECT name, version, source FROM model_versions LEFT JOIN registered_model_aliases USING (name, version)
        WHERE {"version" if isinstance(which, int) else "alias"} = :which AND name = coalesce(:study, (
            SELECT name FROM registered_model_tags JOIN registered_model_aliases USING (name)
            WHERE key = :finished AND alias = :best ORDER BY CAST(value AS REAL) DESC, name DESC
        ))"""
    with _connect(database) as connection:
        given = {"study": study or None, "which": which, "finished": tags.FINISHED, "best": tags.BEST}
        return connection.execute(query, given).fetchone()


def experiment_locations(database: Path) -> list[str]:
    ours = "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?"
    with _connect(database) as connection:
        return [location for (location,) in connection.execute(ours, (tags.FORMAT,))]


def relocate(database: Path, moves: dict[str, str]) -> None:
    """Rewrite every artifact location that lies under one of the old ones."""
    with _connect(database) as connection, connection:
        for (old, new), (table, column) in product(moves.items(), LOCATIONS):
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": new},
            )


def close_connections(client: Any) -> None:
    """MLflow never closes them. Doing so folds SQLite's log into the database, and lets a notebook's user move it."""
    client._tracking_client.store.engine.dispose()
    # The registry's client exists only once it has been used, and that of a server has no engine.
    if (registry := getattr(client, "_registry_client_lazy", None)) and hasattr(registry.store, "engine"):
        registry.store.engine.dispose()


def upload_folder(client: Any, location: str, folder: str) -> None:
    """The public calls query the location of each run or model, and keep using it after the store has moved."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(location, tracking_uri=client.tracking_uri).log_artifacts(folder)
