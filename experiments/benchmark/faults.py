"""Record a study through a proxy that spoils some requests, and check that it ends as an undisturbed one does."""

import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import typer

import gbmtune
from gbmtune.tracking import tags
from gbmtune.tracking.runs import all_pages, parent_runs, trial_runs
from gbmtune.tracking.store import Store
from gbmtune.tuning.records import Trial

HOST = "127.0.0.1"
# The request never arrives; it is carried out, but the reply is an error, or there is none, or it is late.
FAULTS = REFUSE, FAIL_AFTER, DROP_AFTER, DELAY = "refuse", "fail after", "drop after", "delay"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


@contextmanager
def listening(line: list[str], port: int, **options: Any) -> Iterator[None]:
    """Run a server for the block, which starts once it listens."""
    with subprocess.Popen(line, **options) as process:
        try:
            while True:
                with suppress(OSError), socket.create_connection((HOST, port)):
                    break
                if process.poll() is not None:
                    raise RuntimeError(f"{line[0]} ended with status {process.returncode}.")
                time.sleep(0.1)
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()


@contextmanager
def mlflow_server(home: Path, backend: str = "sqlite:///server.db") -> Iterator[int]:
    """The port of an MLflow server that proxies artifacts."""
    line = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port := free_port())]
    line += ["--workers", "1", "--backend-store-uri", backend, "--artifacts-destination", str(home / "artifacts")]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with listening(line, port, cwd=home, env=environment, stdout=subprocess.DEVNULL):
        yield port


@contextmanager
def proxy(port: int, fault_for: Callable[[str, str], str | None], delay: float = 10.5) -> Iterator[str]:
    """The address of a proxy for that port. `fault_for` is given each request's method and path."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # or S3's clients wait a second for leave to send each file

        def relay(self) -> None:
            self.close_connection = True
            body, fault = self.rfile.read(int(self.headers["Content-Length"] or 0)), fault_for(self.command, self.path)
            if fault == REFUSE:
                return self.send_error(503)
            with closing(HTTPConnection(HOST, port)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                content = (reply := server.getresponse()).read()
            if fault == FAIL_AFTER:
                self.send_error(502)
            elif fault != DROP_AFTER:
                time.sleep(delay * (fault == DELAY))
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.send_header("Connection", "close")
                with suppress(ConnectionError):  # the client may have stopped waiting
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = relay

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def record_of(study: str) -> dict[str, Any]:
    """All that a fault could lose or double."""
    with Store.current().open() as client:
        (parent,) = parent_runs(client, study)
        runs = trial_runs(client, parent, f"tags.{tags.NUMBER} != ''", deleted_too=True)
        trials = sorted((Trial.from_json(run.data.tags[tags.TRIAL]) for run in runs), key=lambda trial: trial.number)
        experiments = [parent.info.experiment_id]
        models = all_pages(lambda page_token: client.search_logged_models(experiments, page_token=page_token))
        return {
            "trials": [replace(trial, started=0, seconds=0) for trial in trials],
            "runs": Counter((run.info.status, run.info.lifecycle_stage) for run in [parent, *runs]),
            "outputs": sum(len(client.get_run(run.info.run_id).outputs.model_outputs) for run in [parent, *runs]),
            "logged models": sorted((model.name, str(model.status)) for model in models),
            "versions": len(client.search_model_versions(f"name = '{study}'")),
            "models": [gbmtune.load_best(study, alias=alias).to_bytes() for alias in (tags.BEST, tags.SCORED)],
        }


def main(table: Path, target: str, config: str = "default", trials: int = 100, share: float = 0.05) -> None:
    """Tune the table twice on one MLflow server, the second time with this share of the requests spoiled."""
    generator, spoiled = random.Random(0), Counter[str | None]()

    def fault_for(*_: str) -> str | None:
        fault = generator.choices(FAULTS, [10, 10, 10, 1])[0] if generator.random() < share else None
        spoiled[fault] += 1
        return fault

    with tempfile.TemporaryDirectory() as home, mlflow_server(Path(home)) as port, proxy(port, fault_for) as address:
        for study, uri in (("calm", f"http://{HOST}:{port}"), ("spoiled", address)):
            os.environ["MLFLOW_TRACKING_URI"] = uri
            gbmtune.tune(table, target, config=config, trials=trials, study=study)
        os.environ["MLFLOW_TRACKING_URI"] = f"http://{HOST}:{port}"
        expected, found = record_of("calm"), record_of("spoiled")
        if differing := [key for key in expected if found[key] != expected[key]]:
            raise AssertionError(f"The study differs in its {', '.join(differing)}.")
        print(
            f"The same trials and models, with {spoiled.total() - spoiled[None]} of {spoiled.total()} requests spoiled."
        )


if __name__ == "__main__":
    typer.run(main)
