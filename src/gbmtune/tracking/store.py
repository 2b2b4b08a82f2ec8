"""Where the record is kept, and how to open it. MLflow, slow to import, is loaded only on opening."""

import errno
import getpass
import hashlib
import logging
import os
import re
import shlex
import shutil
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from filelock import BaseFileLock, FileLock

from gbmtune.errors import StoreError
from gbmtune.interrupts import no_collection
from gbmtune.tracking import internals
from gbmtune.tracking.client import Client, GaveUp, is_from_a_store

_DEFAULT_FILE = "mlflow.db"
_NEARLY_FULL_BYTES = 2**20


def redacted(text: str) -> str:
    """The text without the credentials and queries of any address in it."""
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(?<=/)([^\s?]*)\?[^\s=]+=\S*", r"\1?***", text)


@dataclass(frozen=True)
class Store:
    uri: str = field(repr=False)  # may hold a password
    database: Path | None  # set for SQLite
    registry: str | None = field(default=None, repr=False)  # set if the model registry is elsewhere

    @classmethod
    def current(cls) -> Store:
        """The store that MLFLOW_TRACKING_URI names, or else MLflow's own default: mlflow.db in this folder."""
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_DEFAULT_FILE}"
        registry = os.environ.get("MLFLOW_REGISTRY_URI") or uri
        elsewhere = None if registry == uri else registry
        if not uri.startswith("sqlite:///"):
            return cls(uri, None, elsewhere)
        path = Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).absolute()
        return cls(internals.sqlite_uri(path), path, elsewhere)

    def __str__(self) -> str:
        registry = f" (with the registry at {redacted(self.registry)})" if self.registry else ""
        return f"{self.database or redacted(self.uri)}{registry}"

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def address(self) -> str:
        """A server's address for a browser, which will ask for any password itself."""
        return re.sub(r"(?<=://)\S*@|\?.*", "", self.uri)

    @property
    def artifacts(self) -> Path | None:
        return self.database.with_name("mlruns") if self.database else None

    @property
    def shell_prefix(self) -> str:
        """What a command needs before it to find a SQLite file that is not the default one."""
        is_default = self.database in (None, Path(_DEFAULT_FILE).absolute())
        return "" if is_default else f"MLFLOW_TRACKING_URI={shlex.quote(self.uri)} "

    @property
    def registry_server(self) -> str | None:
        """Set if the runs are local, but the models are on a server."""
        return self.registry if self.database and str(self.registry).startswith("http") else None

    @property
    def is_read_only(self) -> bool:
        return self.database is not None and not internals.is_writable(self.database)

    @property
    def is_shadowed(self) -> bool:
        """Whether an old file store in mlruns/ makes MLflow's own calls overlook this database."""
        return not os.environ.get("MLFLOW_TRACKING_URI") and any(Path("mlruns").glob("[0-9]*/meta.yaml"))

    def file_name(self, study: str) -> str:
        """A name for the study's folder and lock that no other study has, even where case is ignored."""
        digest = hashlib.sha256((study if self.database else f"{redacted(self.uri)} {study}").encode()).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9_-]', '_', study)[:60]}-{digest[:8]}"

    def lock(self, study: str) -> BaseFileLock:
        """Held while the study runs. The system frees it however the process ends."""
        folder = self.artifacts / ".locks" if self.artifacts else Path(tempfile.gettempdir(), f"gbmtune-{user()}")
        return FileLock(folder / self.file_name(study), thread_local=False)

    def lock_id(self, study: str) -> str:
        """Tells this lock from that of a job with another temporary folder or container. The caller holds the lock."""
        path = Path(f"{self.lock(study).lock_file}.id")
        if not path.exists():
            path.write_text(uuid.uuid4().hex)
        return path.read_text()

    def moves(self) -> dict[str, str]:
        """MLflow stores absolute paths. This maps those of a moved or copied store to the folders beside it now."""
        stored = internals.experiment_locations(self.database) if self.database else []
        return {old: here.as_uri() for old in stored if (here := self._displaced(old)) and here.is_dir()}

    def mend_dead_paths(self) -> None:
        """After a move, MLflow's own loaders find nothing until this is done. It is all that a reader ever writes."""
        moves = self.moves()
        is_moved = not all(path.exists() for path in map(internals.local_path, moves) if path)
        if is_moved and self.database and not self.is_read_only:
            internals.relocate(self.database, moves)

    def adopt(self, location: str) -> None:
        """Give a database that was copied alone its own copy of an experiment's files, so the original's stay whole."""
        if self.database and (here := self._displaced(location)) and not here.exists():
            shutil.rmtree(draft := here.with_name(f".copy-{here.name}"), ignore_errors=True)
            draft.mkdir(parents=True)
            if (original := internals.local_path(location)) and os.access(original, os.R_OK):
                for file in (path for path in original.rglob("*") if path.is_file()):
                    (copy := draft / file.relative_to(original)).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)  # not its permissions: the original may be read-only
            draft.rename(here)
            internals.relocate(self.database, self.moves())

    def _displaced(self, location: str) -> Path | None:
        """Where a folder of another mlruns/ belongs in this store. A place that the user has chosen stays."""
        old = internals.local_path(location)
        if old and self.artifacts and old.parent.name == "mlruns" and old.parent != self.artifacts:
            return self.artifacts / old.name
        return None

    def may_hold(self, key: str) -> bool:
        """False when the study is surely new, so that its trials need not wait for MLflow."""
        try:
            return self.database is None or (self.database.exists() and internals.has_study_key(self.database, key))
        except sqlite3.Error:  # MLflow's tables have changed, so only MLflow can tell
            return True

    @contextmanager
    def open(self, *, create: bool = False, read_only: bool = False, **hooks: Any) -> Iterator[Client]:
        """A quiet client, whose failures inside the block become StoreError. `hooks` are fields of the Client."""
        if self.database and not create and not self.database.exists():
            raise StoreError(
                f"There is no study here: {self.database} does not exist. "
                "Run this in the folder where you tuned, or set MLFLOW_TRACKING_URI."
            )
        with no_collection():
            from mlflow import MlflowClient

        with _silenced(logging.getLogger("mlflow")), self.explained(), ExitStack() as resources:
            uri, database = self.uri, self.database
            if database and self.artifacts:
                if not database.exists():
                    internals.create_database(database, self.artifacts)
                if read_only and (self.is_read_only or self.moves()):
                    # MLflow cannot open a database to read only, and old paths must be rewritten, so it gets a copy.
                    copy = Path(resources.enter_context(tempfile.TemporaryDirectory()), _DEFAULT_FILE)
                    internals.copy_database(database, copy)
                    uri, database = internals.sqlite_uri(copy), copy
            elif uri.startswith(("postgresql", "mysql", "mssql")):
                import sqlalchemy

                # MLflow would try a dead database again and again.
                sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()
            with no_collection():  # it imports the store
                client = MlflowClient(uri, self.registry or (uri if database else None))
            if database:
                resources.callback(internals.close_connections, client)
                internals.relocate(database, self.moves())
            is_remote = database is None or not (self.registry or uri).startswith("sqlite:")
            yield Client(client, is_remote, self.registry_server, **hooks)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of the disk, the database or the server into one line that holds no secret."""
        try:
            yield
        except Exception as error:
            if not (is_from_a_store(error) or isinstance(error, OSError | sqlite3.Error | ImportError)):
                raise
            raise StoreError(self._cause(error)) from None  # the chain would print the address

    def _cause(self, error: Exception) -> str:
        text = str(error)
        if self._is_full(error):
            return f"The disk is full, so nothing more can be written to {self}. Free some space."
        if "must be in the 'active' state" in text:
            return f"The study has been deleted in MLflow ({self}). Restore it there, or it starts anew."
        if re.search("timeout exception|Connection refused|NameResolutionError|ConnectTimeoutError", text):
            return f"The MLflow server at {self} does not answer. Start it, or correct its address."
        if (
            self.database
            and self.database.exists()
            and self.is_read_only
            and re.search("readonly|denied|Read-only", text)
        ):
            return f"The store {self} can only be read. To write, work in another folder or set MLFLOW_TRACKING_URI."
        failed = "kept failing for minutes" if isinstance(error, GaveUp) else "failed"
        return f"MLflow's store at {self} {failed}: {redacted(text.strip()).partition(chr(10))[0][:300]}"

    def _is_full(self, error: Exception) -> bool:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
            return True
        # SQLite and shutil report a full disk in other words too.
        folder = self.database.parent if self.database else None
        return folder is not None and folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES


def active_run_id() -> str | None:
    """The caller's own MLflow run: that of `mlflow.start_run`, or of the project that `mlflow run` started."""
    run = sys.modules["mlflow"].active_run() if hasattr(sys.modules.get("mlflow"), "active_run") else None
    return run.info.run_id if run else os.environ.get("MLFLOW_RUN_ID")


def user() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "unknown"


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
