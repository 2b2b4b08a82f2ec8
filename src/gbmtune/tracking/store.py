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
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import BaseFileLock, FileLock

from gbmtune.errors import StoreError
from gbmtune.tracking import internals

if TYPE_CHECKING:
    from mlflow import MlflowClient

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

    @classmethod
    def current(cls) -> "Store":
        """The store that MLFLOW_TRACKING_URI names, or else MLflow's own default: mlflow.db in this folder."""
        uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_DEFAULT_FILE}"
        if not uri.startswith("sqlite:///"):
            return cls(uri, None)
        path = Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).absolute()
        return cls(internals.sqlite_uri(path), path)

    def __str__(self) -> str:
        return str(self.database or redacted(self.uri))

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

    def file_name(self, study: str) -> str:
        """A name for the study's folder and lock that no other study has, even where case is ignored."""
        digest = hashlib.sha256((study if self.database else f"{self} {study}").encode()).hexdigest()
        return f"{re.sub(r'[^A-Za-z0-9_-]', '_', study)[:60]}-{digest[:8]}"

    def lock(self, study: str) -> BaseFileLock:
        """Held while the study runs. The system frees it however the process ends."""
        folder = self.artifacts / ".locks" if self.artifacts else Path(tempfile.gettempdir(), f"gbmtune-{user()}")
        return FileLock(folder / self.file_name(study), thread_local=False)

    def may_hold(self, key: str) -> bool:
        """False when the study is surely new, so that its trials need not wait for MLflow."""
        try:
            return self.database is None or (self.database.exists() and internals.has_study_key(self.database, key))
        except sqlite3.Error:  # MLflow's tables have changed, so only MLflow can tell
            return True

    @contextmanager
    def open(self, *, create: bool = False) -> Iterator["MlflowClient"]:
        """A quiet client, whose failures inside the block become StoreError."""
        if self.database and not create and not self.database.exists():
            raise StoreError(
                f"There is no study here: {self.database} does not exist. "
                "Run this in the folder where you tuned, or set MLFLOW_TRACKING_URI."
            )
        from mlflow import MlflowClient

        with _silenced(logging.getLogger("mlflow")), self.explained():
            if self.database and self.artifacts:
                if not self.database.exists():
                    internals.create_database(self.database, self.artifacts)
            elif self.uri.startswith(("postgresql", "mysql", "mssql")):
                import sqlalchemy

                # MLflow would try a dead database again and again.
                sqlalchemy.create_engine(self.uri, poolclass=sqlalchemy.NullPool).connect().close()
            client = MlflowClient(self.uri)
            try:
                if self.database and self.artifacts:
                    internals.relocate(self.database, self.artifacts)
                yield client
            finally:
                if self.database:
                    internals.close_connections(client)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure of the disk, the database or the server into one line that holds no secret."""
        try:
            yield
        except Exception as error:
            from_library = type(error).__module__.partition(".")[0] in {"mlflow", "sqlalchemy"}
            if not (from_library or isinstance(error, OSError | sqlite3.Error)):
                raise
            raise StoreError(self._cause(error)) from None  # the chain would print the address

    def _cause(self, error: Exception) -> str:
        text = str(error)
        if self._is_full(error):
            return f"The disk is full, so nothing more can be written to {self}. Free some space."
        if "must be in the 'active' state" in text:
            return f"The study has been deleted in MLflow ({self}). Restore it there, or it starts anew."
        if re.search("Max retries exceeded|timeout exception|Connection refused", text):
            return f"The MLflow server at {self} does not answer. Start it, or correct MLFLOW_TRACKING_URI."
        return f"MLflow's store at {self} failed: {redacted(text.strip()).partition(chr(10))[0][:300]}"

    def _is_full(self, error: Exception) -> bool:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(error):
            return True
        # SQLite and shutil report a full disk in other words too.
        folder = self.database.parent if self.database else None
        return folder is not None and folder.exists() and shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES


def upload(client: "MlflowClient", location: str, files: Mapping[str, bytes]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        internals.upload_folder(client, location, folder)


def download(client: "MlflowClient", location: str, name: str) -> bytes:
    from mlflow.artifacts import download_artifacts

    with tempfile.TemporaryDirectory() as folder:
        path = download_artifacts(f"{location}/{name}", dst_path=folder, tracking_uri=client.tracking_uri)
        return Path(path).read_bytes()


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


@contextmanager
def _silenced(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
