"""The default study's test loss and wall time, against a bare Optuna + LightGBM search, and FLAML."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gbmtune
from experiments.benchmark.cases import Case, catalogue, real, split_table
from experiments.benchmark.libraries import geometric_mean

TRIALS, THREADS = 100, 2

# Test losses on the split of seed 0: LightGBM tuned as below, and the lowest of that, CatBoost and ChimeraBoost.
REFERENCE = {
    "california_housing": (43340, 43340),
    "diamonds": (532.36, 532.36),
    "flights": (15.194, 13.607),
    "bike_hourly": (32.558, 32.558),
    "ames": (21631, 20390),
    "wine_white": (0.57008, 0.57008),
    "abalone": (2.1518, 2.0918),
    "adult": (0.26976, 0.26976),
    "bank_marketing": (0.27472, 0.27472),
    "titanic": (0.4599, 0.40171),
    "letter": (0.067355, 0.065148),
}


class Point(NamedTuple):
    seconds: float
    loss: float
    trials: int = 0
    searching: float = 0.0  # the seconds before the refit


def study(data: Path, case: Case, seed: int, trials: int = TRIALS) -> Point:
    """The whole command, in an empty folder; then its best model is scored on rows that it never saw."""
    training, test = split_table(data, case.name, seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        training.write_parquet("table.parquet")
        options = {"data": "table.parquet", "target": catalogue(data)[case.name]["target"], "test-fraction": 0}
        options |= {"trials": trials, "threads": THREADS}
        flags = [f"--{name}={value}" for name, value in options.items()]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "gbmtune", "tune", *flags], check=True, capture_output=True)
        seconds, model = time.perf_counter() - began, gbmtune.load_best()
    return Point(seconds, case.loss(model.predict_proba(test) if case.classes else model.predict(test)), trials)


def lightgbm_search(case: Case, checkpoints: tuple[int, ...], most_seconds: float) -> Iterator[Point]:
    """TPE on one holdout with no logging, and at each checkpoint the best trial refitted on all training rows."""
    import lightgbm
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    began, cut = time.perf_counter(), len(case.y) * 4 // 5
    fixed = {"objective": case.task, "num_class": case.classes if case.task == "multiclass" else 1, "bagging_freq": 1}
    fixed |= {"num_threads": THREADS, "verbose": -1, "feature_pre_filter": False}
    training = lightgbm.Dataset(case.X[:cut], case.y[:cut], params=fixed)
    valid = training.create_valid(case.X[cut:], case.y[cut:])

    def objective(trial: Any) -> float:
        drawn = {
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.2, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 2, 200, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 1, 64, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.001, 10, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }
        stopping = lightgbm.early_stopping(50, verbose=False)
        booster = lightgbm.train(
            fixed | drawn, training, 2000, [valid], callbacks=[stopping], keep_training_booster=True
        )
        trial.set_user_attr("rounds", booster.best_iteration)
        return float(next(iter(booster.best_score["valid_0"].values())))

    search = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    searching = time.perf_counter() - began
    for trials in checkpoints:
        began = time.perf_counter()
        search.optimize(objective, trials - len(search.trials), timeout=most_seconds - searching)
        before, searching = searching, searching + time.perf_counter() - began
        rounds = round(1.1 * search.best_trial.user_attrs["rounds"])
        booster = lightgbm.train(fixed | search.best_params, lightgbm.Dataset(case.X, case.y), rounds)
        seconds = before + time.perf_counter() - began
        yield Point(seconds, case.loss(booster.predict(case.X_test)), len(search.trials), searching)
        if len(search.trials) < trials:
            return


def flaml_search(case: Case, budget: float) -> Point:
    from flaml import AutoML

    began, search = time.perf_counter(), AutoML()
    task, metric = ("classification", "log_loss") if case.classes else ("regression", "rmse")
    search.fit(case.X, case.y, task=task, metric=metric, time_budget=budget, n_jobs=THREADS, seed=0, verbose=0)
    predict = search.predict_proba if case.classes else search.predict
    return Point(time.perf_counter() - began, case.loss(np.asarray(predict(case.X_test))))


def _plot(curves: dict[str, dict[str, list[Point]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((3.6 * len(curves), 3.4), layout="constrained")
    for axes, (name, lines) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        for label, points in lines.items():
            axes.plot([point.seconds for point in points], [point.loss for point in points], "o-", label=label)
        axes.set(title=name, xlabel="Wall seconds", ylabel="Test loss", xlim=0)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main(
    data: Path,
    tables: str = ",".join(REFERENCE),
    seed: int = 0,
    peer_seconds: float = 150,
    plot: Path | None = None,
    plotted: str = "california_housing,bike_hourly,bank_marketing",
) -> None:
    """Test loss and wall time of the default study, against tuned LightGBM.

    A search that `peer_seconds` cuts short has its time scaled up, and 0 runs none.
    """
    data = data.resolve()
    for name in ("abalone", "titanic"):  # compiling happens once, so it is left out
        study(data, real(data, name), 0, 1)
    print("| Table | Loss | / reference LightGBM | / best peer | Seconds | LightGBM's seconds (trials), loss |")
    ratios, curves = [], {}
    for name in tables.split(","):
        case, curved = real(data, name, seed), plot and name in plotted.split(",")
        ours = study(data, case, seed)
        ratios.append([ours.loss / loss for loss in (REFERENCE[name] if seed == 0 else (np.nan, np.nan))])
        cells = " | ".join(f"{ratio:.3f}" for ratio in ratios[-1])
        print(f"| {name} | {ours.loss:.5g} | {cells} | {ours.seconds:.0f} | ", end="", flush=True)
        if not peer_seconds:
            print("|")
            continue
        *earlier, peer = lightgbm_search(case, (10, 25, 50, TRIALS) if curved else (TRIALS,), peer_seconds)
        scaled = peer.seconds + peer.searching * (TRIALS / peer.trials - 1)  # the refit happens only once
        print(f"{scaled:.0f} ({peer.trials}), {peer.loss:.5g} |", flush=True)
        if curved:
            curves[name] = {
                "gbmtune": [*(study(data, case, seed, trials) for trials in (8, 40)), ours],
                "Optuna + LightGBM": [*earlier, peer],
                "FLAML": [flaml_search(case, budget) for budget in (5, 12, 30)],
            }
    print(
        "| Geometric mean | |", " | ".join(f"{geometric_mean(column):.3f}" for column in np.transpose(ratios)), "| | |"
    )
    if plot:
        _plot(curves, plot)
