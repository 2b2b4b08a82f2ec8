"""Whole commands on large, wide and tiny tables: their time, peak memory and loss on fresh rows."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import gbmtune


def mixed_table(rows: int, seed: int) -> pl.DataFrame:
    """27 columns of floats, counts, categories, a flag and a date, and a target whose noise has a deviation of 0.5."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(12345)
    x = random.normal(size=(16, rows))
    counts = random.poisson([[2], [10], [50], [400]], (4, rows))
    y = 2 * np.sin(x[0] * x[1]) + np.abs(x[2]) * (x[3] > 0) + x[4] ** 2 / 2 + np.tanh(x[5] + x[6] - x[7]) + x[8] / 3
    y += np.log1p(counts[0]) * np.sign(x[9]) + random.normal(0, 0.5, rows)
    x[10:14][random.random((4, rows)) < 0.1] = np.nan
    columns: dict[str, object] = {f"x{at}": values for at, values in enumerate(x)}
    columns |= {f"n{at}": values for at, values in enumerate(counts)}
    for levels in (4, 12, 60, 500, 5000):
        codes = (levels * random.random(rows) ** 2).astype(int)
        columns[f"c{levels}"] = pl.Series([f"level {at}" for at in range(levels)]).gather(codes)
        y += effects.normal(0, 0.4, levels)[codes] * (x[2] if levels == 12 else 1)
    days, flag = random.integers(0, 1500, rows), random.random(rows) < 0.3
    y += 0.5 * (days % 7 > 4) + 0.5 * flag * x[4]
    return pl.DataFrame(columns | {"flag": flag, "day": np.datetime64("2020-01-06") + days, "y": y}, nan_to_null=True)


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: int  # bytes
    loss: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU s, {self.peak / 1e9:.2f} GB, loss {self.loss:.4f}"


def tuned(file: Path, target: str, test: pl.DataFrame, *flags: object, source: Path | None = None) -> Run:
    """Run `gbmtune tune` in an empty folder. `source` is the src/ of another release to run."""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    environment |= {"PYTHONPATH": str(source.resolve())} if source else {}
    command = [sys.executable, "-m", "gbmtune", "tune", "--data", str(file), "--target", target, *map(str, flags)]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        process = subprocess.Popen([*command, "--study", "large"], cwd=folder, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise RuntimeError(f"{command} failed")
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder}/mlflow.db"
        model = gbmtune.load_best("large")
    return Run(seconds, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, _loss(model, test, target))


def _loss(model: gbmtune.Model, test: pl.DataFrame, target: str) -> float:
    if model.classes is None:
        return float(np.sqrt(np.mean((model.predict(test) - test[target].to_numpy()) ** 2)))
    chances = model.predict_proba(test)[np.arange(len(test)), model.classes.searchsorted(test[target].to_numpy())]
    return float(-np.log(chances).mean())
