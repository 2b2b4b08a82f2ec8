"""Starting MLflow's UI with one worker and no background jobs: a sixth of its usual memory."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection

from gbmtune.errors import StoreError
from gbmtune.tracking import tags
from gbmtune.tracking.load import latest_study, no_such_study
from gbmtune.tracking.runs import end_dead_studies, last_active, parent_runs
from gbmtune.tracking.store import Store, redacted
from gbmtune.tracking.study_run import trials_link

_HOST = "127.0.0.1"
_PORTS_TO_TRY = 20


@contextmanager
def serving(study: str | None, first_port: int) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """The link to the study, once it answers, and the server. A store that is itself a server needs none."""
    store = Store.current()
    with store.open(read_only=store.is_read_only) as client:
        study = study or latest_study(client, store)
        if not store.is_read_only:
            end_dead_studies(client, store)
        if not (parents := parent_runs(client, study)):
            raise no_such_study(client, store, study)
        parent = max(parents, key=lambda run: (tags.REFIT not in run.data.tags, last_active(run)))
        if store.is_server:
            yield trials_link(store.address, parent), None
        else:
            registry = None if store.registry_server else store.registry  # a server has its own UI
            with _server(client.mlflow.tracking_uri, registry, first_port) as (address, server):
                yield trials_link(address, parent), server


@contextmanager
def _server(uri: str, registry: str | None, first_port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    port = _free_port(first_port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    # The address goes in the environment, where other users cannot see its password.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_REGISTRY_STORE_URI": registry or uri}
    settings["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise StoreError(f"MLflow's UI did not start: {redacted(last_words)}")
                time.sleep(0.2)
            yield f"http://{_HOST}:{port}", server
        finally:
            server.terminate()
            server.wait()


def _free_port(first: int) -> int:
    for port in range(first, min(first + _PORTS_TO_TRY, 2**16)):
        with suppress(OSError), socket.create_server((_HOST, port)):
            return port
    raise StoreError(f"Port {first} and those just after it are in use. Choose another with --port.")


def _answers(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
