"""A default study's blend in use: one mixed row, a batch, and its ONNX file. One thread, and CPU time."""

import contextlib
import tempfile
import time
import warnings
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import gbmtune
from experiments.benchmark.cases import friedman
from gbmtune.model.model import Model

_LEVELS = {"channel": 4, "region": 12, "product": 60, "shop": 400}
_BATCH_ROWS, _ONNX_ROWS, _REPEATS = 50_000, 2000, 5


def orders(rows: int, seed: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Eight numbers, four text categories and a date, and a number that depends on all of them."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(0)
    X, days = random.random((rows, 8)), random.integers(19_000, 20_000, rows)
    columns: dict[str, Any] = {f"x{at}": values for at, values in enumerate(X.round(3).T)}
    y = friedman(X, random) + 3 * (days % 7 < 2) + 2 * np.sin(days / 58)
    for name, levels in _LEVELS.items():
        codes = (levels * random.random(rows) ** 2).astype(int)
        columns[name], y = np.char.add(name, codes.astype(str)), y + 3 * effects.normal(size=levels)[codes] * X[:, 5]
    return pl.DataFrame(columns | {"ordered": days.astype("datetime64[D]").astype("datetime64[us]")}), y


def _race(works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The least CPU seconds of each. They take turns, so that a busy moment costs them all alike."""
    least = dict.fromkeys(works, np.inf)
    for _ in range(_REPEATS):
        for name, work in works.items():
            began = time.process_time()
            work()
            least[name] = min(least[name], time.process_time() - began)
    return least


def _each(predict: Callable[[Any], object], rows: list[Any]) -> None:
    for row in rows:  # different rows, or the processor would learn their paths through the trees
        predict(row)


def _for_lightgbm(rows: Any) -> pd.DataFrame:
    """It takes neither text nor dates."""
    frame = pd.DataFrame([rows]) if isinstance(rows, dict) else rows.to_pandas() if hasattr(rows, "to_pandas") else rows
    return frame.astype(dict.fromkeys(_LEVELS, "category") | {"ordered": "int64"})


def against_lightgbm(model: Model, table: pl.DataFrame, y: np.ndarray, new: pl.DataFrame) -> None:
    """LightGBM has its default 100 rounds. It is timed from the same row, and from one that is already converted."""
    import lightgbm

    peer = lightgbm.LGBMRegressor if model.classes is None else lightgbm.LGBMClassifier
    booster = peer(verbose=-1, n_jobs=1).fit(_for_lightgbm(table), y).booster_
    ours = partial(model.predict if model.classes is None else model.predict_proba, threads=1)
    theirs, singles = partial(booster.predict, num_threads=1), list(new[:200].iter_slices(1))
    forms: dict[str, list[Any]] = {"dict": new[:200].to_dicts(), "polars": singles}
    forms["pandas"] = [row.to_pandas() for row in singles]
    works = {"ready": partial(_each, theirs, [*map(_for_lightgbm, singles)])}
    for form, rows in forms.items():
        works[form] = partial(_each, ours, rows)
        works[f"peer {form}"] = partial(_each, lambda row: theirs(_for_lightgbm(row)), rows)
    micros = {name: 1e6 * seconds / len(singles) for name, seconds in _race(dict(works)).items()}
    for form in forms:
        own, same, ready = micros[form], micros[f"peer {form}"], micros["ready"]
        shares = " | ".join(f"{own / peer:.2f} of {peer:.0f} µs" for peer in (same, ready))
        print(f"| One row, {form} | {own:.0f} µs | {shares} |")
    seconds = _race({"ours": partial(ours, new), "peer": lambda: theirs(_for_lightgbm(new))})
    own, same = (1e6 * each / len(new) for each in seconds.values())
    print(f"| {len(new):,} rows, each | {own:.2f} µs | {own / same:.2f} of {same:.2f} µs | |")


def through_onnx(model: Model, new: pl.DataFrame) -> None:
    import onnxruntime

    def inputs(rows: pl.DataFrame) -> dict[str, np.ndarray]:
        seconds = rows.with_columns((pl.col("ordered") - datetime(1970, 1, 1)).dt.total_seconds(fractional=True))
        return {column.name: seconds[column.name].to_numpy() for column in model.schema.inputs}

    settings, rows = onnxruntime.SessionOptions(), new[:_ONNX_ROWS]
    settings.intra_op_num_threads = 1
    start = partial(onnxruntime.InferenceSession, "model.onnx", settings)
    made = _race({"export": partial(model.save, "model.onnx"), "load": start})
    run, singles = partial(start().run, None), [inputs(row) for row in new[:50].iter_slices(1)]
    ran = _race({"batch": partial(run, inputs(rows)), "one": partial(_each, run, singles)})
    gap = np.abs(run(inputs(rows))[-1] - (model.predict if model.classes is None else model.predict_proba)(rows)).max()
    print(
        f"ONNX: {Path('model.onnx').stat().st_size / 1e6:.1f} MB, written in {made['export']:.2f} s, "
        f"loaded in {made['load']:.2f} s; {1e6 * ran['batch'] / len(rows):.0f} µs a row in a batch, "
        f"{1e3 * ran['one'] / len(singles):.2f} ms for one; largest difference {gap:.1g}"
    )


def main(rows: int = 10_000, trials: int = 100, tasks: str = "regression,binary,multiclass") -> None:
    """One mixed row and a batch through a default study's blend, against LightGBM; and the blend in ONNX Runtime."""
    warnings.simplefilter("ignore")
    (table, number), (new, _) = orders(rows, 1), orders(_BATCH_ROWS, 2)
    for task in tasks.split(","):
        classes = {"regression": 0, "binary": 2, "multiclass": 5}[task]
        y = np.char.add("c", (number.argsort().argsort() * classes // rows).astype(str)) if classes else number
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            model = gbmtune.tune(table.with_columns(y=y), "y", trials=trials, quiet=True).model
            print(f"\n{task}: {model}\n| | gbmtune | LightGBM, from the same | LightGBM, already converted |")
            against_lightgbm(model, table, y, new)
            through_onnx(model, new)
