"""Race `gbmtune tune --config basic` against the glue script, as whole commands, each in an empty folder."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import typer

TARGETS = {"abalone": "rings", "california_housing": "median_house_value"}


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float
    rmse: str


def timed(*arguments: object) -> Timed:
    """Run Python with these arguments, in a new folder and so with a new store."""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    environment["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        before, started = os.times(), time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        seconds, after = time.perf_counter() - started, os.times()
    if done.returncode:
        raise RuntimeError(done.stderr)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Timed(seconds, cpu, re.findall(r"Validation +rmse (\S+)", done.stdout)[0])


def main(data: Path, trials: int = 100, threads: int = 2, tables: str = ",".join(TARGETS)) -> None:
    """Time the basic study against an Optuna + LightGBM + MLflow script that searches and logs the same things."""
    timed("-m", "gbmtune", "tune", "--config", "sine", "--trials", 1)  # compiling happens once, so it is left out
    print("| Table | gbmtune, s | Script, s | Times faster | CPU s: gbmtune, script | RMSE: gbmtune, script |")
    print("|---|---|---|---|---|---|")
    for table in tables.split(","):
        file, budget = (data / f"{table}.csv.gz").resolve(), ("--trials", trials, "--threads", threads)
        ours = timed("-m", "gbmtune", "tune", "--config", "basic", "--data", file, "--target", TARGETS[table], *budget)
        glue = timed(Path(__file__).with_name("glue.py"), file, TARGETS[table], *budget)
        print(
            f"| {table} | {ours.seconds:.1f} | {glue.seconds:.1f} | {glue.seconds / ours.seconds:.1f} "
            f"| {ours.cpu_seconds:.0f}, {glue.cpu_seconds:.0f} | {ours.rmse}, {glue.rmse} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
