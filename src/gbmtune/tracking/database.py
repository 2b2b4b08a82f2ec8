"""The care of a local SQLite database, where MLflow has no call for it or would take long to import."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlparse
from urllib.request import url2pathname

from filelock import FileLock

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


def _connect(database: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database, timeout=20))


def create(database: Path, artifacts: Path) -> None:
    """Build the database under another name, since a half-built one cannot be opened again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with FileLock(artifacts / ".locks" / ".database"):
        if database.exists():
            return
        # A killed build leaves a draft; a log left by a deleted database would corrupt the new one.
        for leftover in [*artifacts.glob(".draft-*"), Path(f"{database}-wal"), Path(f"{database}-shm")]:
            leftover.unlink(missing_ok=True)
        draft = artifacts / f".draft-{uuid.uuid4().hex}.db"
        SqlAlchemyStore(sqlite_uri(draft), artifacts.as_uri()).engine.dispose()
        with _connect(draft) as connection:
            connection.execute("PRAGMA journal_mode = WAL")  # readers and writers no longer wait for each other
        draft.replace(database)


def holds(database: Path, key: str) -> bool:
    """Whether some run has this study key: an answer that does not wait for MLflow to be imported."""
    with _connect(database) as connection:
        if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'tags'").fetchone():
            return False
        return bool(connection.execute("SELECT 1 FROM tags WHERE key = ? AND value = ?", (tags.KEY, key)).fetchone())


def aliased(database: Path, study: str | None, alias: str) -> tuple[str, int, Path] | None:
    """The name, version and local folder of that model of the study or, with no name, of the one that finished last."""
    query = """
        SELECT name, version, source FROM registered_model_aliases JOIN model_versions USING (name, version)
        WHERE alias = :alias AND source LIKE 'file:%' AND name = coalesce(:study, (
            SELECT name FROM registered_model_tags JOIN registered_model_aliases USING (name)
            WHERE key = :finished AND alias = :best ORDER BY CAST(value AS REAL) DESC, name DESC
        ))"""
    with _connect(database) as connection:
        given = {"study": study or None, "alias": alias, "finished": tags.FINISHED, "best": tags.BEST}
        found = connection.execute(query, given).fetchone()
    return found and (found[0], found[1], Path(url2pathname(urlparse(found[2]).path)))


def relocate(database: Path, artifacts: Path) -> None:
    """Point our experiments at the artifacts beside the database, as MLflow's paths are absolute and folders move."""
    ours = "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?"
    with _connect(database) as connection, connection:
        for (old,) in connection.execute(ours, (tags.FORMAT,)).fetchall():
            here = artifacts / unquote(PurePosixPath(old).name)
            if old != here.as_uri() and old.startswith("file:") and here.is_dir():
                for table, column in LOCATIONS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old, "new": here.as_uri()},
                    )
