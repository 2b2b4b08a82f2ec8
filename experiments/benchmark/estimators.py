"""Fitting and predicting through each library's scikit-learn estimators, on float32 arrays and one thread."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import make_classification

import gbmtune
from experiments.benchmark.cases import Case, generated
from experiments.benchmark.libraries import L2, MIN_SAMPLES, RATE, geometric_mean, timed

ROUNDS, TEST_ROWS = 150, 30_000
Cases = list[tuple[int, int, int, dict[str, Any]]]  # rows, columns, classes and options
LEVEL_WISE: Cases = [
    (3_000, 11, 0, {"tree_depth": 4}),
    (4_000, 60, 2, {"tree_depth": 7, "row_sample": 1.0}),
    (12_000, 17, 10, {"tree_depth": 5}),
    (25_000, 150, 0, {"tree_depth": 5, "row_sample": 1.0}),
    (30_000, 100, 2, {"tree_depth": 6}),
    (60_000, 36, 4, {"tree_depth": 4, "row_sample": 1.0}),
    (100_000, 24, 0, {"tree_depth": 7}),
    (250_000, 28, 2, {"tree_depth": 6, "row_sample": 1.0}),
    (600_000, 14, 0, {"tree_depth": 5}),
    (600_000, 11, 2, {"tree_depth": 7}),
]
BEST_FIRST: Cases = [  # as the default study grows them
    (5_000, 90, 0, {"max_leaves": 10, "column_sample": 0.3, "random_thresholds": True}),
    (8_000, 45, 5, {"max_leaves": 40, "column_sample": 0.25, "random_thresholds": True}),
    (20_000, 110, 2, {"max_leaves": 120, "column_sample": 0.45, "random_thresholds": True}),
    (25_000, 30, 2, {"max_leaves": 24, "column_sample": 0.6}),
    (40_000, 50, 0, {"max_leaves": 256, "column_sample": 0.35}),
    (150_000, 40, 0, {"max_leaves": 64, "column_sample": 0.55, "random_thresholds": True}),
]


def _case(rows: int, columns: int, classes: int) -> Case:
    """Friedman's first problem for a number, and scikit-learn's clusters for classes."""
    if not classes:
        return generated(rows, columns, "regression", TEST_ROWS)
    X, y = make_classification(rows + TEST_ROWS, columns, n_informative=columns // 2, n_classes=classes, random_state=0)
    X, task = np.ascontiguousarray(X, np.float32), "binary" if classes == 2 else "multiclass"
    return Case(f"{rows:,} x {columns}", task, X[:rows], y[:rows], X[rows:], y[rows:])


def _estimators(classes: int, options: gbmtune.GBMOptions) -> Iterator[Any]:
    """Ours, and then the peers. XGBoost has no random thresholds."""
    import lightgbm
    import xgboost

    given = {name: value for name, value in vars(options).items() if value is not None}
    yield (gbmtune.GBMClassifier if classes else gbmtune.GBMRegressor)(**given, threads=1)
    leaves = min(options.max_leaves, 2**options.tree_depth)
    shared: dict[str, Any] = {"n_estimators": ROUNDS, "learning_rate": RATE, "reg_lambda": L2, "n_jobs": 1}
    shared |= {"max_depth": options.tree_depth, "subsample": options.row_sample}
    shared |= {"colsample_bynode": options.column_sample}
    yield (lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor)(
        **shared, num_leaves=leaves, min_child_samples=MIN_SAMPLES, subsample_freq=1,
        extra_trees=options.random_thresholds, verbose=-1,
    )  # fmt: skip
    if not options.random_thresholds:
        shared |= {"max_leaves": leaves, "grow_policy": "lossguide"} if leaves < 2**options.tree_depth else {}
        yield (
            xgboost.XGBClassifier(**shared) if classes else xgboost.XGBRegressor(**shared, min_child_weight=MIN_SAMPLES)
        )


def _race(case: Case, options: gbmtune.GBMOptions) -> tuple[float, float, float]:
    """How many times as fast as the faster peer we fit and predict, and our test loss over the better peer's."""
    results: list[tuple[float, float, float]] = []
    for estimator in _estimators(case.classes, options):
        fit = partial(estimator.fit, case.X, case.y)
        if not results:
            fit()  # compiles
        predict = partial(estimator.predict_proba if case.classes else estimator.predict, case.X_test)
        (fitting, _), (predicting, predicted) = (timed(work, clock=time.process_time) for work in (fit, predict))
        results.append((fitting, predicting, case.loss(predicted)))
    ours, best = results[0], np.min(results[1:], axis=0)
    return best[0] / ours[0], best[1] / ours[1], ours[2] / best[2]


def main() -> None:
    """The estimators' fit and batch prediction, against LightGBM's and XGBoost's, in CPU time."""
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    print("| Table | Classes | Trees | Fit | Predict | Loss / better peer's |\n|---|---|---|---|---|---|")
    for name, cases in (("Level-wise", LEVEL_WISE), ("Best-first", BEST_FIRST)):
        ratios = []
        for rows, columns, classes, changes in cases:
            options = gbmtune.GBMOptions(ROUNDS, 16, MIN_SAMPLES, RATE, l2=L2).updated(changes)
            ratios.append(_race(case := _case(rows, columns, classes), options))
            trees = ", ".join(f"{key}={value}" for key, value in changes.items())
            print(
                "| {} | {} | {} | {:.1f} | {:.1f} | {:.3f} |".format(case.name, classes or "", trees, *ratios[-1]),
                flush=True,
            )
        means = map(geometric_mean, zip(*ratios, strict=True))
        print("| **{}** | | | **{:.1f}** | **{:.1f}** | **{:.3f}** |".format(name, *means))
