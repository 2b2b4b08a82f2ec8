"""Kill studies at seeded random moments, and check that each still ends as the uninterrupted one does."""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

import gbmtune
from gbmtune.errors import StoreError
from gbmtune.tracking import tags
from gbmtune.tuning.records import Trial

_KILLS_PER_STUDY = 3


def run(folder: Path, arguments: list[str], kill_after: float | None = None) -> float | None:
    """The seconds from the command's first word to its end, or None if it was killed before."""
    command = [sys.executable, "-u", "-m", "gbmtune", "tune", *arguments]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        next(line for line in process.stdout if line.startswith("Study"))  # it has written nothing yet
        started = time.perf_counter()
        try:
            process.communicate(timeout=kill_after)
        except subprocess.TimeoutExpired:
            process.kill()
            return None
    if process.returncode:
        raise RuntimeError(f"The command failed with status {process.returncode}.")
    return time.perf_counter() - started


def ending(folder: Path) -> dict[str, Any]:
    """What the study left, read without gbmtune's help where that is possible."""
    with closing(sqlite3.connect(folder / "mlflow.db")) as database, chdir(folder):
        live = "SELECT value FROM tags JOIN runs USING (run_uuid) WHERE key = ? AND lifecycle_stage = 'active'"
        trials = [Trial.from_json(text) for (text,) in database.execute(live, (tags.TRIAL,))]
        return {
            "trials": [replace(trial, started=0, seconds=0) for trial in sorted(trials, key=lambda t: t.number)],
            "parents": len(database.execute(live, (tags.KEY,)).fetchall()),
            "running": database.execute("SELECT count(*) FROM runs WHERE status = 'RUNNING'").fetchone(),
            "versions": database.execute("SELECT count(*) FROM model_versions").fetchone(),
            "models": [gbmtune.load_best(alias=alias).to_bytes() for alias in (tags.BEST, tags.SCORED)],
        }


def check(arguments: list[str], kills: int, seed: int) -> int:
    """Raise if any study ends otherwise. Returns how many studies the kills fell on."""
    generator, studies = random.Random(seed), 0
    with tempfile.TemporaryDirectory() as home:
        seconds = run(Path(home), arguments)
        assert seconds is not None
        expected = ending(Path(home))
        while kills:
            (folder := Path(home, str(studies := studies + 1))).mkdir()
            for _ in range(min(kills, _KILLS_PER_STUDY)):
                if run(folder, arguments, generator.uniform(0, seconds)) is not None:
                    break
                kills -= 1
                with chdir(folder), suppress(StoreError):  # there may be no model yet, but never a damaged one
                    gbmtune.load_best(alias="so-far")
                    gbmtune.load_best()
            run(folder, arguments)
            found = ending(folder)
            if differing := [key for key in expected if found[key] != expected[key]]:
                raise AssertionError(f"Study {studies} differs in its {', '.join(differing)}.")
    return studies


def main(data: Path, kills: int = 50, seed: int = 0, trials: int = 40) -> None:
    """Kill default studies of `titanic` with SIGKILL, continue them, and compare them with an uninterrupted one."""
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    arguments = [str((data / "titanic.csv.gz").resolve()), "--target=Survived", f"--trials={trials}", "--threads=2"]
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), arguments)  # compiles: kills that were timed by such a run would mostly come too late
    studies = check(arguments, kills, seed)
    print(f"{kills} kills in {studies} studies: each ended with the uninterrupted study's trials and model.")


if __name__ == "__main__":
    typer.run(main)
