"""What single commands cost, and whether their intervals hold."""

import os
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import psutil

import gbmtune
from experiments.benchmark.cases import catalogue, split_table
from gbmtune.study.tune import write_report

_LONG_REGRESSIONS = "california_housing", "diamonds", "flights", "bike_hourly", "wine_white", "abalone"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of memory, at the peak


def run_python(*arguments: object, **environment: str) -> Cost:
    began, peak, command = time.perf_counter(), 0, [sys.executable, *map(str, arguments)]
    with (
        psutil.Popen(command, stdout=DEVNULL, stderr=DEVNULL, env=os.environ | environment) as process,
        suppress(psutil.Error),
    ):
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"The command failed with status {process.returncode}.")
    return Cost(time.perf_counter() - began, peak / 1e6)


def starting() -> None:
    for words in (["--help"], ["tune", "--help"]):
        print(f"gbmtune {' '.join(words)}: {min(run_python('-m', 'gbmtune', *words).seconds for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a full"):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                cost = run_python("-m", "gbmtune", "tune", "--trials=1", NUMBA_CACHE_DIR=cache)
            print(f"One trial, with {state} compile cache: {cost.seconds:.1f} s", flush=True)


def footprint(data: Path) -> None:
    """The default study of `california_housing`. One more trial makes the report again, here, where it can be timed."""

    def timed_report(*arguments: Any) -> bool:
        began, place = time.perf_counter(), write_report(*arguments)
        print(f"Its report: {time.perf_counter() - began:.1f} s")
        return place

    file, target = data / "california_housing.csv.gz", "median_house_value"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        cost = run_python("-m", "gbmtune", "tune", file, "--target", target, "--threads=2")
        disk = sum(path.stat().st_size for path in Path().rglob("*") if path.is_file())
        print(f"The default study: {cost.megabytes:.0f} MB of memory, {disk / 1e6:.0f} MB on disk")
        with patch("gbmtune.study.tune.write_report", timed_report):
            gbmtune.tune(file, target, trials=101, threads=2, quiet=True)


def coverage(data: Path) -> None:
    for name in _LONG_REGRESSIONS:
        (training, test), target = split_table(data, name), catalogue(data)[name]["target"]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            model = gbmtune.tune(training, target, trials=3, test_fraction=0, quiet=True).model
        bounds, held_out = model.predict_interval(test, 0.9), test[target]
        inside = (bounds["lower"] <= held_out) & (held_out <= bounds["upper"])
        by_prediction = inside.to_numpy()[model.predict(test).argsort(kind="stable")]
        worst = min(fifth.mean() for fifth in np.array_split(by_prediction, 5))
        print(f"{name}: 90% intervals cover {by_prediction.mean():.1%}, and {worst:.1%} in the worst fifth", flush=True)


def main(data: Path) -> None:
    """Start-up and compile times, a study's memory, disk and report, and the coverage of prediction intervals."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    starting()
    footprint(data.resolve())
    coverage(data.resolve())
