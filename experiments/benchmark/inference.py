"""What a trained model does, against its peers: batches, single rows, permutation importance and Shapley values."""

import warnings
from functools import partial
from pathlib import Path

import gbmtune
from experiments.benchmark import libraries
from experiments.benchmark.cases import Case, generated, real
from experiments.benchmark.libraries import Setup, geometric_mean, timed

ROUNDS = 200


def _cases(data: Path | None) -> list[Case]:
    shapes = [(16, "regression"), (128, "binary"), (8, "multiclass")]
    cases = [generated(20_000, columns, task, test_rows=100_000) for columns, task in shapes]
    return cases + [real(data, name) for name in ("california_housing", "diamonds", "adult") if data]


def prediction(data: Path | None = None) -> None:
    """Batch and one-row prediction, against LightGBM, XGBoost and CatBoost."""
    print("| Table | Depth | Threads | Batch / faster peer | Batch / CatBoost | One row, µs: ours, LightGBM, XGBoost |")
    speedups = []
    for case in _cases(data):
        numeric = not hasattr(case.X, "columns")
        trainers = [libraries.train_gbmtune, libraries.train_lightgbm, libraries.train_xgboost]
        for depth, threads in ((3, 2), (6, 1), (8, 2), (8, 1)):
            setup = Setup(depth, threads, ROUNDS // max(1, case.classes * (case.task == "multiclass")))
            models = [train(case, setup) for train in trainers + [libraries.train_catboost] * numeric]
            for predict in models:
                predict(case.X_test[:1]), predict(case.X_test[:100])
            ours, light, xgb, *cat = (timed(partial(predict, case.X_test))[0] for predict in models)
            speedups.append(min(light, xgb) / ours)
            one_row = ", ".join(
                f"{timed(partial(predict, case.X_test[:1]), 0.05)[0] * 1e6:.0f}" for predict in models[:3]
            )
            catboost = f"{cat[0] / ours:.1f}" if cat else ""
            print(f"| {case.name} | {depth} | {threads} | {speedups[-1]:.1f} | {catboost} | {one_row} |", flush=True)
    print(f"Batches: {geometric_mean(speedups):.1f} times faster in geometric mean, {min(speedups):.1f} at worst")


def explanation(data: Path | None = None) -> None:
    """Permutation importance against scikit-learn's on LightGBM, and Shapley values against LightGBM's."""
    import lightgbm
    from sklearn.inspection import permutation_importance

    warnings.filterwarnings("ignore", "X does not have valid feature names")
    print("| Table | Depth | Importance, times faster | Shapley values, times faster |")
    for case in (case for case in _cases(data) if case.task == "regression"):
        X, y = case.X_test[:4000], case.y_test[:4000]
        for depth in (3, 6, 8):
            setup = Setup(depth, 1, ROUNDS)
            ours = libraries.gbmtune_model(case, setup)
            theirs = lightgbm.LGBMRegressor(n_estimators=ROUNDS, **libraries.lightgbm_parameters(case, setup))
            theirs.fit(case.X, case.y)
            ours.explain(X[:1]), gbmtune.permutation_importance(ours, X, y, repeats=1)
            pairs = [
                (
                    partial(permutation_importance, theirs, X, y, scoring="neg_root_mean_squared_error", n_repeats=3),
                    partial(gbmtune.permutation_importance, ours, X, y, repeats=3, threads=1),
                ),
                (
                    partial(theirs.booster_.predict, X[:500], pred_contrib=True, num_threads=1),
                    partial(ours.explain, X[:500], threads=1),
                ),
            ]
            ratios = [f"{timed(peer)[0] / timed(own)[0]:.0f}" for peer, own in pairs]
            print(f"| {case.name} | {depth} | {' | '.join(ratios)} |", flush=True)
