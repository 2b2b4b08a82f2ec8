"""How a study scales: to a second worker, and to a thousand trials."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import psutil
import typer

import gbmtune
from gbmtune.study.recorder import Recorder

_TIME_LOAD = """
import time, gbmtune
gbmtune.load_best()
started = time.process_time()
for _ in range(10):
    gbmtune.load_best()
print((time.process_time() - started) / 10)
"""


@contextmanager
def watched_study() -> Iterator[list[dict[str, float]]]:
    """In an empty folder, take readings each time a trial has been recorded."""
    readings, write, process = [], Recorder._write_trial, psutil.Process()

    def watched(recorder: Recorder, result: Any, *more: Any) -> None:
        before = time.thread_time()
        write(recorder, result, *more)
        own = {"logging": time.thread_time() - before, "cpu": time.process_time(), "memory": process.memory_info().rss}
        readings.append(own | {"started": result.trial.started, "ended": result.trial.started + result.trial.seconds})

    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.object(Recorder, "_write_trial", watched):
        yield readings


def workers(data: Path, trials: int, starts: bool) -> None:
    """The same trials of the default study of `flights`, on one and on two one-thread workers."""
    from distributed import LocalCluster

    settings: dict[str, Any] = {"drop": ["arr_time", "air_time"], "trials": trials, "quiet": True, "test_fraction": 0}
    settings["final"] = {"refit": False, "blend": 1}  # only the trials are timed
    if not starts:  # they are the longest trials by far
        settings["search"] = {"starts": []}
    rates = []
    for count in (1, 2):
        cluster = LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, cluster.get_client() as client:
            with watched_study():  # the workers load the engine, and this process loads MLflow
                gbmtune.tune(trials=4 * count, scheduler=client, quiet=True)
            with watched_study() as readings:
                gbmtune.tune(data / "flights.csv.gz", "arr_delay", scheduler=client, **settings)
        seconds = max(each["ended"] for each in readings) - min(each["started"] for each in readings)
        rates.append(trials / seconds)
        print(f"{count} worker(s): {trials} trials in {seconds:.1f} s, {60 * rates[-1]:.1f} a minute", flush=True)
    print(f"Two workers reach {rates[1] / rates[0]:.2f}x the trial rate of one.")


def coordinator(trials: int) -> None:
    """The CPU that each trial costs the process that samples and records, with the fits and the scheduler elsewhere."""
    from distributed import Client, SubprocessCluster

    cluster = SubprocessCluster(host="127.0.0.1", n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, watched_study() as readings:
        gbmtune.tune(trials=trials, scheduler=client, quiet=True)
    steady = readings[trials // 4 :]
    each = (steady[-1]["cpu"] - steady[0]["cpu"]) / (len(steady) - 1)
    logging = fmean(reading["logging"] for reading in steady)
    print(f"The coordinator spends {1000 * each:.0f} ms of CPU a trial, {1000 * logging:.0f} of them to log it.")


def length(trials: int) -> None:
    """Memory, logging and `load_best` at the start and at the end of a long study."""

    def load_milliseconds() -> float:
        return 1000 * float(subprocess.check_output([sys.executable, "-c", _TIME_LOAD]))

    # The options that set a model's size are fixed, so that only the study's length varies.
    settings: dict[str, Any] = {"config": "sine", "rounds": 100, "early_stopping_rounds": None, "tree_depth": 3}
    with watched_study():
        gbmtune.tune(trials=10, quiet=True, **settings)
        print(f"load_best after 10 trials: {load_milliseconds():.1f} ms of CPU")
    with watched_study() as readings:
        gbmtune.tune(trials=trials, quiet=True, **settings)
        print(f"load_best after {trials} trials: {load_milliseconds():.1f} ms of CPU")
    tenth = trials // 10
    for first in (tenth, trials - tenth):
        part = readings[first : first + tenth]
        logging, memory = fmean(each["logging"] for each in part), max(each["memory"] for each in part)
        print(
            f"Trials {first}-{first + tenth}: logging {1000 * logging:.1f} ms of CPU each, memory {memory / 1e6:.0f} MB"
        )


def main(
    data: Path,
    parts: str = "workers,coordinator,length",
    trials: int = 40,
    starts: bool = True,
    long_trials: int = 1000,
) -> None:
    """Measure two workers against one, the coordinator's cost for each trial, and a long study."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    if "workers" in parts:
        workers(data.resolve(), trials, starts)
    if "coordinator" in parts:
        coordinator(100)
    if "length" in parts:
        length(long_trials)


if __name__ == "__main__":
    typer.run(main)
