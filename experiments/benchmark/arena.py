"""The default study on tables of the TabArena benchmark, against the errors that other systems have published there."""

import contextlib
import itertools
import json
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

import gbmtune
from experiments.benchmark.cases import catalogue

# Each published system's column, its name, and its median training seconds on TabArena's hardware.
PUBLISHED = {
    "lightgbm_tuned": ("Tuned LightGBM", 23 * 60),
    "catboost_ensemble": ("CatBoost, ensembled", 73 * 60),
    "autogluon_best": ("AutoGluon, best quality", 2 * 3600),
    "realmlp_ensemble": ("RealMLP (GPU)", 3 * 3600),
    "lightgbm_with_features": ("LightGBM with generated features", None),
    "autogluon_extreme": ("AutoGluon, extreme (GPU)", 40 * 60),
    "tabpfn_3": ("TabPFN 3 (GPU)", 17),
}


def _error(model: gbmtune.Model, test: pl.DataFrame, entry: dict[str, Any]) -> float:
    y, classes = test[entry["target"]].to_numpy(), model.classes
    if classes is None:
        return float(root_mean_squared_error(y, model.predict(test, 1)))
    chances = model.predict_proba(test, 1)
    if len(classes) == 2:
        return float(1 - roc_auc_score(y == classes[1], chances[:, 1]))
    return float(log_loss(y, chances, labels=classes))


def outer_splits(table: pl.DataFrame, entry: dict[str, Any], seed: int = 0) -> list[tuple[pl.DataFrame, pl.DataFrame]]:
    splitter = (KFold if entry["task"] == "regression" else StratifiedKFold)(3, shuffle=True, random_state=seed)
    return [(table[train], table[test]) for train, test in splitter.split(table, table[entry["target"]].to_numpy())]


def study_settings(entry: dict[str, Any]) -> dict[str, Any]:
    task = "regression" if entry["task"] == "regression" else "classification"
    return {"task": task, "metric": "auc" if entry["task"] == "binary" else None, "test_fraction": 0, "threads": 1}


def _study(train: pl.DataFrame, test: pl.DataFrame, entry: dict[str, Any], trials: int) -> dict[str, float]:
    """The test error, and the CPU seconds that tuning and predicting take."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        began = time.process_time()
        model = gbmtune.tune(train, entry["target"], trials=trials, quiet=True, **study_settings(entry)).model
        seconds = time.process_time() - began
    predict = min(timeit.repeat(lambda: model.predict_raw(test, 1), timer=time.process_time, repeat=3, number=1))
    return {"error": _error(model, test, entry), "seconds": seconds, "predict": predict}


def _warm_up() -> None:
    """Compiling and importing happen once, so they are left out."""
    table = pl.DataFrame(np.random.default_rng(0).random((300, 3)), ["a", "b", "y"])
    for task, rows in (("regression", table), ("binary", table.with_columns(pl.col("y") > 0.5))):
        _study(rows, rows, {"task": task, "target": "y"}, 4)


def _ratio(errors: str) -> pl.Expr:
    return (pl.col(errors) / pl.col("lightgbm_tuned")).clip(0.8, 1.25).log().mean().exp()


def _plot(ours: pl.DataFrame, published: pl.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Median training seconds", ylabel="Arena ratio (lower is better)")
    axes.plot(ours["seconds"], ours["ratio"], "o-", label="gbmtune on one core, by the number of trials")
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8}
    for trials, ratio, seconds in ours.iter_rows():
        axes.annotate(str(trials), (seconds, ratio), (3, 7), ha="center", **style)
    for column, (name, seconds) in PUBLISHED.items():
        ratio = published.select(_ratio(column)).item()
        if seconds is None:
            axes.axhline(ratio, color="grey", linestyle=":", label=f"{name} (no published time)")
        else:
            axes.plot(seconds, ratio, "s", color="grey")
            axes.annotate(name, (seconds, ratio), (-7, 0), ha="right", va="center", **style)
    axes.margins(0.12)
    axes.legend(frameon=False, loc="upper center", fontsize=9)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def main(
    arena: Path = Path("../shared/arena"),
    trials: str = "100",
    tables: str = "",
    splits: str = "0,1,2",
    seed: int = 0,
    results: Path | None = None,
    plot: Path | None = None,
) -> None:
    """The arena ratio: test error over tuned LightGBM's, in geometric mean over the tables.

    `results` is a JSON Lines file that keeps each study's figures, so that a run can be continued or shared out.
    """
    arena, counts = arena.resolve(), sorted(map(int, trials.split(",")))
    entries = {name: entry for name, entry in catalogue(arena).items() if name in (tables or name).split(",")}
    rows = [json.loads(line) for line in results.read_text().splitlines()] if results and results.exists() else []
    numbers = [*map(int, splits.split(","))]
    _warm_up()
    for count, split, name in itertools.product(counts, numbers, entries):
        key = {"table": name, "split": split, "trials": count}
        if not any(row.items() >= key.items() for row in rows):
            train, test = outer_splits(pl.read_parquet(arena / entries[name]["file"]), entries[name], seed)[split]
            rows.append(key | _study(train, test, entries[name], count))
            if results:
                with results.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)

    published = pl.read_csv(arena / "published.csv").filter(pl.col("table").is_in(list(entries)))
    asked = pl.DataFrame(rows).filter(pl.col("trials").is_in(counts), pl.col("split").is_in(numbers))
    means = asked.unique(["table", "split", "trials"]).group_by("table", "trials").mean().join(published, on="table")
    print("| Table | Trials | Error | / tuned LightGBM | CPU seconds |")
    for row in means.sort("table", "trials").iter_rows(named=True):
        ratio = row["error"] / row["lightgbm_tuned"]
        print(f"| {row['table']} | {row['trials']} | {row['error']:.5g} | {ratio:.3f} | {row['seconds']:.0f} |")
    ours = means.group_by("trials").agg(_ratio("error").alias("ratio"), pl.median("seconds")).sort("trials")
    for count, ratio, seconds in ours.iter_rows():
        print(f"{count} trials: an arena ratio of {ratio:.4f}, in a median of {seconds:.1f} CPU seconds")
    if plot:
        _plot(ours, published, plot)
