"""Learning the default config's starting points from the cached predictions of many candidates on the arena's tables.

The splits are not those of the arena benchmark, and the choice is judged with each table left out in turn.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml
from scipy.stats import rankdata

from experiments.benchmark.arena import outer_splits, study_settings
from experiments.benchmark.cases import catalogue
from gbmtune import Config
from gbmtune.arrays import Array
from gbmtune.features.fold import Fold
from gbmtune.model.model import Model
from gbmtune.tuning.policy import work_limit
from gbmtune.tuning.problem import load_problem

CANDIDATES = Path(__file__).with_name("candidates.yaml")
_MOST_ROWS, _FEW_ROWS = 24_000, 3500  # a table is sampled down to the first; up to the second it gets three splits
_OTHER_KINDS = 0.35  # the weight of a table of another kind: one kind's tables alone are too few
_MOST_CHANGE, _COST = 0.08, 0.0005  # in log error: what one table may count for, and the price of twice the work


def _predictions(table: pl.DataFrame, test: pl.DataFrame, entry: dict[str, Any]) -> dict[str, Any]:
    """Each candidate's out-of-fold and test predictions: numbers, or the probabilities of the true classes."""
    problem = load_problem(Config.load(target=entry["target"], **study_settings(entry)), table, test)
    assert problem.test is not None
    whole, limit = Fold(problem.dataset), work_limit(problem.config.search.work_limit, problem.cells, True)

    def predicted(model: Model, raw: Array, y: Array) -> Array:
        return model.link(raw)[np.arange(len(y)), y.astype(int)] if model.target.labels else model.link(raw)

    oofs, tests, works = [], [], []
    for changes in yaml.safe_load(CANDIDATES.read_text()):
        options = problem.options(changes, "start")
        fits = [problem.objective.fit(fold, options, 1, lambda *_: None, limit) for fold in problem.folds]
        rounds = np.mean([fit.model.history.best_round for fit in fits]) * len(problem.dataset) / problem.fold_rows
        model = problem.objective.fit(whole, options.updated({"rounds": round(rounds)}), 1, lambda *_: None).model
        oofs.append(predicted(model, np.hstack([fit.valid_raw for fit in fits]), problem.held_out.y))
        tests.append(predicted(model, model.raw_scores(problem.test.matrix), problem.test.y))
        works.append(fits[0].work)
    kind = "regression" if entry["task"] == "regression" else "small" if len(table) < _FEW_ROWS else "large"
    labels = {"oof_y": problem.held_out.y, "test_y": problem.test.y, "task": entry["task"]}
    return {"oof": oofs, "test": tests, "work": works, "kind": kind, **labels}


def _cached(arena: Path, folder: Path) -> Iterator[dict[str, Any]]:
    folder.mkdir(exist_ok=True)
    for name, entry in catalogue(arena).items():
        table = pl.read_parquet(arena / entry["file"])
        table = table.sample(_MOST_ROWS, seed=0) if len(table) > _MOST_ROWS else table
        splits = outer_splits(table, entry, seed=1)[: 3 if len(table) <= _FEW_ROWS else 1]
        for number, split in enumerate(splits):
            if not (path := folder / f"{name}_{number}.npz").exists():
                np.savez(path, **_predictions(*split, entry))
            yield dict(np.load(path)) | {"name": name, "weight": 1 / len(splits)}


def _errors(predicted: Array, y: Array, task: str, smooth: bool) -> Array:
    """For each row of `predicted`. A `smooth` error of two classes is log loss, and not 1 - AUC."""
    if task == "regression":
        return np.sqrt(np.mean((predicted - y.astype(np.float32)) ** 2, axis=-1))
    if task == "multiclass" or smooth:
        return -np.log(predicted + np.float32(0.5 / len(y))).mean(axis=-1)
    ranks, hits = rankdata(np.where(y == 1, predicted, 1 - predicted), axis=-1), np.count_nonzero(y)
    return 1 - (ranks @ y - hits * (hits + 1) / 2) / hits / (len(y) - hits)


def main(cache_folder: Path, arena: Path = Path("../shared/arena"), count: int = 9, judge: bool = True) -> None:
    """Print the starting points, and their error on tables that did not choose them."""
    tasks, candidates = list(_cached(arena, cache_folder)), yaml.safe_load(CANDIDATES.read_text())
    costs = np.mean([np.log2(task["work"] / np.median(task["work"])) for task in tasks], axis=0)

    @cache
    def extended(at: int, chosen: tuple[int, ...]) -> tuple[Array, Array]:
        """Each candidate's share if it joins the chosen ones' blend, and that blend's log test error."""
        task, size = tasks[at], len(chosen)
        oof, test = blend(at, chosen)
        steps = np.float32([0, 1 / (size + 1), 2 / (size + 2)] if chosen else [1])  # type: ignore[arg-type]
        tried = [_errors(oof + step * (task["oof"] - oof), task["oof_y"], task["task"], True) for step in steps]  # type: ignore[attr-defined]
        shares = np.take(steps, np.argmin(tried, axis=0))
        errors = _errors(test + shares[:, None] * (task["test"] - test), task["test_y"], task["task"], False)
        return shares, np.log(errors / _errors(task["test"].mean(axis=0), task["test_y"], task["task"], False))

    def blend(at: int, chosen: tuple[int, ...]) -> list[Any]:
        if not chosen:
            return [np.float32(0)] * 2
        share, before = extended(at, chosen[:-1])[0][chosen[-1]], blend(at, chosen[:-1])
        return [
            old + share * (tasks[at][part][chosen[-1]] - old) for old, part in zip(before, ("oof", "test"), strict=True)
        ]

    def learn(kind: str | None, without: str = "") -> tuple[int, ...]:
        weights = [
            t["weight"] * (t["name"] != without) * (1 if kind in (None, t["kind"]) else _OTHER_KINDS) for t in tasks
        ]
        chosen: tuple[int, ...] = ()
        for _ in range(count):
            errors = np.clip([extended(at, chosen)[1] for at in range(len(tasks))], -_MOST_CHANGE, _MOST_CHANGE)
            scores = np.average(errors, axis=0, weights=weights) + _COST * costs / (len(chosen) + 1)
            scores[list(chosen)] = np.inf
            chosen += (int(scores.argmin()),)
        return chosen

    for index in learn(None):
        print("    -", yaml.safe_dump(candidates[index], default_flow_style=True, sort_keys=False, width=999), end="")
    if not judge:
        return
    print("Test error over that of all candidates' mean, after 1, 2, ... starting points:")
    portfolios = {
        "The starting points of 0.2.0": lambda task: tuple(range(1, 8)),
        "Learned on the other tables": lambda task: learn(None, task["name"]),
        "The same, for the table's kind": lambda task: learn(task["kind"], task["name"]),
    }
    for label, portfolio in portfolios.items():
        curves = [
            [extended(at, p[:size])[1][p[size]] for size in range(len(p))] for at, p in enumerate(map(portfolio, tasks))
        ]
        curve = np.average(np.clip(curves, -0.15, 0.15), axis=0, weights=[task["weight"] for task in tasks])
        print(f"| {label} |", " | ".join(f"{ratio:.3f}" for ratio in np.exp(curve)), "|", flush=True)
