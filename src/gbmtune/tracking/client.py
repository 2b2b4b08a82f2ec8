"""MLflow's client, made to ride out a passing fault of a server or an artifact store without leaving duplicates."""

import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath
from threading import Timer
from typing import TYPE_CHECKING, Any

from gbmtune.tracking import internals, tags

if TYPE_CHECKING:  # loading a model must not wait for MLflow's import
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run, RunInfo
    from mlflow.entities.model_registry import ModelVersion


PATIENCE_SECONDS = 180
ABSENT, PRESENT = "RESOURCE_DOES_NOT_EXIST", "RESOURCE_ALREADY_EXISTS"  # MLflow's error codes
_QUIET_SECONDS, _LONGEST_PAUSE_SECONDS = 10, 8
_LIBRARIES = {"mlflow", "sqlalchemy", "requests", "urllib3", "boto3", "botocore", "s3transfer", "google", "azure"}
# MLflow and boto3 pass a refusal on as text.
_REFUSED = re.compile(
    r"40[0134] Client Error|\(40[13]\)|AccessDenied|NoSuchBucket|AccessKey|Signature|credentials|CERTIF"
)
_NOBODY_THERE = re.compile("Connection refused|NameResolutionError|ConnectTimeoutError")


class GaveUp(OSError):
    """A fault did not pass in time."""


@dataclass
class Client:
    """Has every method of MlflowClient. Those defined here create something, so a retry first looks for it."""

    mlflow: MlflowClient
    is_remote: bool
    artifact_server: str | None = None  # serves mlflow-artifacts: locations, if the tracking store cannot
    say: Callable[[str], None] = warnings.warn
    before_retry: Callable[[], None] = lambda: None  # may raise, to stop waiting
    waiting: set[object] = field(default_factory=set)  # the calls that are riding out a fault
    _has_answered: bool = False

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *given, **named: self._retried(partial(getattr(self.mlflow, name), *given, **named))

    def create_run(self, experiment_id: str, started: float, labels: dict[str, str], name: str) -> Run:
        start = int(1000 * started)
        same = f"attributes.start_time = {start} AND attributes.run_name = '{name}'"
        same += f" AND tags.`{tags.GROUP}` = '{labels[tags.GROUP]}'"
        create = partial(self.mlflow.create_run, experiment_id, start, labels, name)
        return self._once(create, lambda: self.mlflow.search_runs([experiment_id], same))

    def create_logged_model(self, run: RunInfo, name: str) -> LoggedModel:
        create = partial(self.mlflow.create_logged_model, run.experiment_id, name, run.run_id)
        find = partial(self.mlflow.search_logged_models, [run.experiment_id], f"source_run_id = '{run.run_id}'")
        return self._once(create, lambda: [each for each in find() if (each.name, each.status) == (name, "PENDING")])

    def log_output(self, run_id: str, model_id: str) -> None:
        from mlflow.entities import LoggedModelOutput

        def find() -> list[Any]:
            outputs = self.mlflow.get_run(run_id).outputs
            return [each for each in (outputs.model_outputs if outputs else []) if each.model_id == model_id]

        self._once(partial(self.mlflow.log_outputs, run_id, [LoggedModelOutput(model_id, step=0)]), find)

    def create_model_version(self, name: str, model: LoggedModel, labels: dict[str, str]) -> ModelVersion:
        # Given a models:/ source, MLflow would look it up in the default store, which need not be this one.
        source, run_id = model.artifact_location, model.source_run_id
        create = partial(self.mlflow.create_model_version, name, source, run_id, labels, model_id=model.model_id)
        find = partial(self.mlflow.search_model_versions, f"run_id = '{run_id}'")
        return self._once(create, lambda: [each for each in find() if each.source == source])

    def upload(self, location: str, files: Mapping[str, bytes]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self.upload_folder(location, folder)

    def upload_folder(self, location: str, folder: str) -> None:
        is_remote = internals.local_path(location) is None
        self._retried(partial(internals.upload_folder, self.mlflow, location, folder), is_remote)

    def download(self, location: str, name: str) -> bytes:
        """Raises FileNotFoundError only when the store itself says that the file is not there."""
        from mlflow.artifacts import download_artifacts, list_artifacts

        uri = self.artifact_server or self.mlflow.tracking_uri

        def fetch() -> bytes:
            with tempfile.TemporaryDirectory() as to:
                try:
                    return Path(download_artifacts(f"{location}/{name}", dst_path=to, tracking_uri=uri)).read_bytes()
                except Exception:
                    if name in [PurePosixPath(each.path).name for each in list_artifacts(location, tracking_uri=uri)]:
                        raise
                    raise FileNotFoundError(name) from None

        folder = internals.local_path(location)
        return (folder / name).read_bytes() if folder else self._retried(fetch, is_remote=True)

    def _once[T](self, create: Callable[[], T], find: Callable[[], list[T]]) -> T:
        """A request whose reply was lost may still have been carried out."""
        attempts = count()
        return self._retried(lambda: found[0] if next(attempts) and (found := find()) else create())

    def _retried[T](self, call: Callable[[], T], is_remote: bool | None = None) -> T:
        if not (self.is_remote if is_remote is None else is_remote):
            return call()

        def announce() -> None:
            self.waiting.add(call)
            self.say("MLflow's server or artifact store is slow or failing. Trying again, for a few minutes.")

        deadline, pause = time.monotonic() + PATIENCE_SECONDS, 0.05
        (announcer := Timer(_QUIET_SECONDS, announce)).daemon = True
        announcer.start()
        try:
            while True:
                try:
                    answer, self._has_answered = call(), True
                    return answer
                except Exception as error:
                    if not _may_pass(error):
                        raise
                    # An address at which nothing has ever listened is more likely wrong than down.
                    if time.monotonic() > deadline or (not self._has_answered and _NOBODY_THERE.search(str(error))):
                        raise GaveUp(str(error)) from None
                self.waiting.add(call)
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
                self.before_retry()
        finally:
            announcer.cancel()
            self.waiting.discard(call)


def is_from_a_store(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in _LIBRARIES


def _may_pass(error: BaseException) -> bool:
    if error.__cause__ and hasattr(error.__cause__, "error_code"):  # MLflow has reworded one of its own errors
        return _may_pass(error.__cause__)
    status = getattr(error, "get_http_status_code", lambda: 500)()
    return is_from_a_store(error) and (status >= 500 or status in (408, 429)) and not _REFUSED.search(str(error))


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Suppress the error of MLflow that has this code."""
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) != code:
            raise
