"""The same model in each library, trained through its public interface. Each trainer gives a predict function."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import gbmtune
from experiments.benchmark.cases import Case

RATE, ROW_SAMPLE, MIN_SAMPLES, L2 = 0.1, 0.8, 8, 1.0

Predict = Callable[[Any], Any]


@dataclass(frozen=True)
class Setup:
    depth: int
    threads: int
    rounds: int = 100

    @property
    def options(self) -> Any:
        return gbmtune.GBMOptions(self.rounds, self.depth, MIN_SAMPLES, RATE, ROW_SAMPLE, l2=L2)


def gbmtune_model(case: Case, setup: Setup) -> Any:
    task = "classification" if case.classes else "regression"
    return gbmtune.train(case.X, case.y, options=setup.options, task=task, threads=setup.threads)


def train_gbmtune(case: Case, setup: Setup) -> Predict:
    model = gbmtune_model(case, setup)
    predict = model.predict_proba if case.classes else model.predict
    return lambda X: predict(X, threads=setup.threads)


def lightgbm_parameters(case: Case, setup: Setup) -> dict[str, Any]:
    return {
        "objective": case.task,
        "num_class": case.classes if case.task == "multiclass" else 1,
        "learning_rate": RATE,
        "max_depth": setup.depth,
        "num_leaves": 2**setup.depth,
        "min_data_in_leaf": MIN_SAMPLES,
        "lambda_l2": L2,
        "bagging_fraction": ROW_SAMPLE,
        "bagging_freq": 1,
        "num_threads": setup.threads,
        "verbose": -1,
    }


def lightgbm_model(case: Case, setup: Setup, **speedups: bool) -> Any:
    import lightgbm

    parameters = lightgbm_parameters(case, setup) | speedups
    # Keeping the booster spares LightGBM a round trip through text.
    return lightgbm.train(parameters, lightgbm.Dataset(case.X, case.y), setup.rounds, keep_training_booster=True)


def train_lightgbm(case: Case, setup: Setup, **speedups: bool) -> Predict:
    booster = lightgbm_model(case, setup, **speedups)
    return lambda X: booster.predict(X, num_threads=setup.threads)


def lightgbm_modes(case: Case, setup: Setup) -> list[dict[str, bool]]:
    """LightGBM's ways to train, quickest first by a short trial of each: by rows or columns, quantized or not."""
    import lightgbm

    parameters = lightgbm_parameters(case, setup)
    binned = lightgbm.Dataset(case.X[:500_000], case.y[:500_000], params=parameters).construct()

    def seconds(mode: dict[str, bool]) -> float:
        booster = lightgbm.Booster(parameters | mode, binned)
        try:
            return timed(lambda: [booster.update() for _ in range(3)], 0.0, least_runs=2)[0]
        except lightgbm.basic.LightGBMError:
            return np.inf

    quantized = {"use_quantized_grad": True, "quant_train_renew_leaf": True}
    layout = min(({"force_row_wise": True}, {"force_col_wise": True}), key=seconds)
    return sorted((layout, layout | quantized), key=seconds)


def train_xgboost(case: Case, setup: Setup) -> Predict:
    import xgboost

    objectives = {"regression": "reg:squarederror", "binary": "binary:logistic", "multiclass": "multi:softprob"}
    parameters = {
        "objective": objectives[case.task],
        "num_class": case.classes if case.task == "multiclass" else 0,
        "eta": RATE,
        "max_depth": setup.depth,
        "min_child_weight": 1 if case.classes else MIN_SAMPLES,  # it has no limit on rows, only on Hessians
        "lambda": L2,
        "subsample": ROW_SAMPLE,
        "nthread": setup.threads,
    }
    rows = xgboost.QuantileDMatrix(case.X, case.y, nthread=setup.threads, enable_categorical=True)
    return xgboost.train(parameters, rows, setup.rounds).inplace_predict


def train_catboost(case: Case, setup: Setup) -> Predict:
    """For tables of numbers only."""
    import catboost

    kind = catboost.CatBoostClassifier if case.classes else catboost.CatBoostRegressor
    model = kind(iterations=setup.rounds, depth=setup.depth, learning_rate=RATE, thread_count=setup.threads)
    model.set_params(verbose=False, allow_writing_files=False).fit(case.X, case.y)
    predict = model.predict_proba if case.classes else model.predict
    return lambda X: predict(X, thread_count=setup.threads)


def timed(
    work: Callable[[], Any], budget: float = 0.3, least_runs: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The least time of `work`, repeated while `budget` seconds last, and its result."""
    times: list[float] = []
    while sum(times) < budget or len(times) < least_runs:
        began = clock()
        result = work()
        times.append(clock() - began)
    time.sleep(0.02)  # OpenMP's threads spin for a while, which must not be charged to whoever runs next
    return min(times), result


def geometric_mean(values: Any) -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))
