"""scikit-learn's face of `train`."""

import inspect
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from gbmtune.arrays import Array
from gbmtune.data.roles import Task
from gbmtune.errors import InputError, unknown_option
from gbmtune.model.training import train
from gbmtune.options import GBMOptions

_DEFAULTS = {field.name: field.default for field in fields(GBMOptions)} | {"metric": None, "threads": None}


def _constructor(defaults: dict[str, Any]) -> Any:
    """An __init__ with these keywords, so that no option's name or default is written twice."""
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in defaults.items()
    ]
    signature = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *keywords])

    def __init__(self: Any, **given: Any) -> None:
        for name in given.keys() - defaults.keys():
            raise TypeError(unknown_option(name, defaults))
        vars(self).update(defaults | given)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__


class _GBM(BaseEstimator):
    _task: ClassVar[Task]
    _defaults: ClassVar[dict[str, Any]]

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """A subclass that passes our keywords on as **kwargs has them too, so that clones keep them."""
        passes_on = inspect.getfullargspec(cls.__init__).varkw
        return sorted({*super()._get_param_names(), *(cls._defaults if passes_on else ())})

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        if len(shares := self.model_.feature_importances_) == self.n_features_in_:
            return shares
        # A model keeps the names of only some of a wide sparse frame's columns.
        return self.model_.importances_of(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:
        """`eval_set` is (X, y) or (X, y, weights), alone or in a list; early stopping watches it."""
        last = eval_set[-1] if isinstance(eval_set, list) and eval_set else None
        if isinstance(last, tuple | list) and len(last) in (2, 3):
            eval_set = last
        X = self._rows(X, reset=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = self._targets(column_or_1d(y, warn=True))
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, np.empty((X.shape[0], 0)))
        valid = (self._rows(eval_set[0]), self._targets(column_or_1d(eval_set[1])), *eval_set[2:]) if eval_set else None
        self.model_ = train(X, y, valid=valid, weight=weights, task=self._task, **self._settings(y))
        self.history_ = self.model_.history
        return self

    def _rows(self, X: Any, reset: bool = False) -> Any:
        """Frames go to the model whole, so that text and dates work; anything else must be numbers."""
        if reset:
            self._by_name = hasattr(X, "columns")
        if hasattr(X, "columns"):
            if reset:
                validate_data(self, X, skip_check_array=True)
            elif not self._by_name:
                return validate_data(self, X, reset=False, dtype=None, ensure_all_finite=False)
            return X
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
        )

    def _targets(self, y: Array) -> Array:
        """`train` would leave such rows out, where scikit-learn's users expect an error."""
        if missing := np.count_nonzero(pd.isna(y)):
            raise InputError(f"Input y contains NaN or None: {missing:,} of the {len(y):,} rows have no target.")
        return y

    def _settings(self, y: Array) -> dict[str, Any]:
        """Not `get_params`, which has a subclass's own keywords, and lacks those that it has fixed."""
        return {name: getattr(self, name, default) for name, default in self._defaults.items()}

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.predict(self._rows(X), self.threads)


class GBMRegressor(RegressorMixin, _GBM):
    """Boosted trees for a number. The keywords are the fields of GBMOptions, `metric` and `threads`."""

    _task = "regression"
    _defaults = {name: value for name, value in _DEFAULTS.items() if name != "class_weight"}  # noqa: RUF012
    __init__ = _constructor(_defaults)


class GBMClassifier(ClassifierMixin, _GBM):
    """Boosted trees for classes. The keywords are the fields of GBMOptions, `metric`, `positive` and `threads`."""

    _task = "classification"
    _defaults = _DEFAULTS | {"positive": None}
    __init__ = _constructor(_defaults)

    @property
    def classes_(self) -> Array | None:
        return self.model_.classes

    def _targets(self, y: Array) -> Array:
        check_classification_targets(super()._targets(y))
        return y

    def _settings(self, y: Array) -> dict[str, Any]:
        """Of two classes the second is the positive one, as in all of scikit-learn, and so in every fold."""
        settings = super()._settings(y)
        if settings["positive"] is None and len(labels := np.unique(y).tolist()) == 2:
            settings["positive"] = labels[1]
        return settings

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.predict_proba(self._rows(X), self.threads)
