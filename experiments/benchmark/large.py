"""Whole commands on large, wide and tiny tables: their time, peak memory and loss on fresh rows."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
import typer

import gbmtune
from experiments.benchmark.shapes import wide

Case = Literal["budgets", "growth", "huge", "letter", "wide", "tiny"]
_PART_ROWS, _TEST_ROWS = 500_000, 100_000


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


def _written(folder: Path, rows: int) -> tuple[Path, int]:
    """A mixed table's file, and its size in memory. Making it in parts keeps this process small."""
    file, size = folder / f"{rows}.parquet", 0
    file.mkdir()
    for part, first in enumerate(range(0, rows, _PART_ROWS), 1):
        table = mixed_table(min(_PART_ROWS, rows - first), part)
        table.write_parquet(file / f"{part}.parquet")
        size += int(table.estimated_size())
    pl.scan_parquet(file).sink_parquet(whole := folder / f"mixed-{rows}.parquet")
    shutil.rmtree(file)
    return whole, size


def budgets(folder: Path, rows: int, seconds: list[int], threads: int) -> None:
    (file, size), test = _written(folder, rows), mixed_table(_TEST_ROWS, 0)
    for budget in seconds:
        run = tuned(file, "y", test, "--time-budget", budget, "--threads", threads)
        print(f"{rows:,} rows, a budget of {budget} s: {run}; {run.peak / size:.2f} times the table", flush=True)
    if rows <= 3_000_000:
        losses = {}
        for rate in (0.05, 0.1, 0.2):
            options: dict[str, Any] = {"rounds": 400, "max_leaves": 64, "tree_depth": 16, "learning_rate": rate}
            losses[rate] = round(_loss(gbmtune.train(file, "y", threads=threads, **options), test, "y"), 4)
        print(f"One fit of 400 rounds and 64 leaves, by learning rate: {losses}", flush=True)


def growth(folder: Path, trials: int, threads: int) -> None:
    test, flags = mixed_table(_TEST_ROWS, 0), ("--trials", trials, "--threads", threads)
    small, large = (tuned(_written(folder, rows)[0], "y", test, *flags) for rows in (300_000, 3_000_000))
    print(f"300,000 rows: {small}\n3,000,000 rows: {large}")
    print(f"Times as much: {large.cpu_seconds / small.cpu_seconds:.1f} CPU time, {large.peak / small.peak:.1f} memory")


def against(release: Path | None, folder: Path, train: pl.DataFrame, test: pl.DataFrame, *flags: object) -> None:
    """This checkout and, if given, another release, on a table whose target is `y`."""
    train.write_parquet(file := folder / "train.parquet")
    for source in [None, release] if release else [None]:
        print(f"{source or 'This checkout'}: {tuned(file, 'y', test, *flags, source=source)}", flush=True)


def main(case: Case, threads: int = 2, trials: int = 10, data: Path | None = None, release: Path | None = None) -> None:
    """Studies of large, wide and tiny tables. `letter` needs --data; --release is another release's src folder."""
    with tempfile.TemporaryDirectory() as name:
        folder, flags = Path(name), ("--threads", threads)
        if case == "budgets":
            budgets(folder, 3_000_000, [30, 60, 120], threads)
        elif case == "huge":
            budgets(folder, 20_000_000, [240], threads)
        elif case == "growth":
            growth(folder, trials, threads)
        elif case == "tiny":
            for _ in range(4):  # the first may have to compile
                against(release, folder, mixed_table(1000, 1), mixed_table(_TEST_ROWS, 0), *flags, "--trials", 1)
        elif case == "wide":
            made = wide(np.random.default_rng(0))
            train, test = (
                pl.from_pandas(X).with_columns(y=y) for X, y in ((made.X, made.y), (made.X_test, made.y_test))
            )
            against(release, folder, train, test, *flags, "--trials", trials)
        elif data:
            letters = (
                pl.read_csv(data / "letter.csv.gz").rename({"letter": "y"}).sample(fraction=1, shuffle=True, seed=0)
            )
            against(release, folder, letters[:16_000], letters[16_000:], *flags)
        else:
            raise typer.BadParameter("letter needs --data, the folder of the benchmark's tables")


if __name__ == "__main__":
    typer.run(main)
