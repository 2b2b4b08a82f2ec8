"""Tune gradient-boosted trees on a table with Optuna, and record every trial in MLflow."""

from importlib import import_module
from typing import Any

# Names load on first use, so that `--help` and loading a model do not pay for numba, Optuna or MLflow.
_HOMES = {
    "Config": "config.settings",
    "FitHistory": "engine.boosting",
    "GBMClassifier": "model.estimators",
    "GBMOptions": "options",
    "GBMRegressor": "model.estimators",
    "GbmtuneError": "errors",
    "Model": "model.model",
    "load_best": "tracking.load",
    "load_model": "model.model",
    "load_study": "study.stored",
    "permutation_importance": "model.importance",
    "promote": "tracking.promotion",
    "read_table": "data.table",
    "refit": "study.refit",
    "train": "model.training",
    "tune": "study.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("gbmtune")
    if name not in _HOMES:
        raise AttributeError(f"module 'gbmtune' has no attribute {name!r}")
    return getattr(import_module(f"gbmtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
