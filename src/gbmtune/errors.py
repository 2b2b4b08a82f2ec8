"""The errors that gbmtune raises on purpose. Each message is one line: the cause, the value found and the fix."""

import difflib
from collections.abc import Collection


class GbmtuneError(Exception):
    """Base of every error that is meant for the user."""


class InputError(GbmtuneError, ValueError):
    """A table, option or config cannot be used as given."""


class ModelFileError(GbmtuneError):
    """A model file is absent, damaged or from a newer release."""


class StoreError(GbmtuneError):
    """The study's record cannot be read or written."""


# Ours, and what LightGBM, XGBoost, scikit-learn and Optuna call it.
_ELSEWHERE = {
    "rounds": "n_estimators num_boost_round num_iterations iterations max_iter",
    "tree_depth": "max_depth depth",
    "max_leaves": "num_leaves max_leaf_nodes",
    "min_samples": "min_data_in_leaf min_child_samples min_samples_leaf",
    "learning_rate": "eta",
    "row_sample": "subsample bagging_fraction",
    "column_sample": "colsample_bytree colsample_bynode feature_fraction max_features",
    "l2": "reg_lambda lambda_l2 lambda",
    "random_thresholds": "extra_trees",
    "monotone": "monotone_constraints",
    "loss": "objective",
    "seed": "random_state",
    "threads": "n_jobs num_threads nthread",
    "trials": "n_trials n_iter",
    "folds": "cv n_splits",
    "metric": "scoring eval_metric",
    "time_budget": "timeout",
    "test_fraction": "test_size",
    "weight": "sample_weight",
    "auc": "rocauc roc",
    "average_precision": "pr_auc aucpr ap",
}


def did_you_mean(name: str, known: Collection[str]) -> str:
    """A sentence to follow an error's, or nothing."""
    meant = [ours for ours, others in _ELSEWHERE.items() if name in others.split() and ours in known]
    meant = meant or difflib.get_close_matches(name, known, n=1)
    return f" Did you mean {meant[0]!r}?" if meant else ""


def unknown_option(name: str, known: Collection[str]) -> str:
    return f"Unknown option {name!r}." + (did_you_mean(name, known) or f" The options are: {', '.join(known)}.")
