"""What scikit-learn asks of a fitted estimator. It is imported only when it asks, as predicting must not need it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.io.sparse import key_of
from gbmtune.data.names import positional_names
from gbmtune.data.schema import Schema
from gbmtune.data.target import Target
from gbmtune.errors import InputError


class FittedEstimator(ABC):
    schema: Schema
    target: Target

    @abstractmethod
    def predict(self, rows: Any) -> Array: ...

    @property
    @abstractmethod
    def gain_shares(self) -> dict[str, float]: ...

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as of any estimator."""
        from sklearn.metrics import accuracy_score, r2_score

        metric = accuracy_score if self.target.labels else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        """To do nothing here would let cross-validation score the model on rows that it has learned."""
        raise InputError(
            "A gbmtune model cannot be fitted again. Wrap it in sklearn.frozen.FrozenEstimator to keep it as it is, "
            "or use GBMRegressor or GBMClassifier."
        )

    @property
    def classes_(self) -> Array:
        if self.target.classes is None:
            raise AttributeError("A regression has no classes_.")
        return self.target.classes

    @property
    def n_features_in_(self) -> int:
        return len(self._input_names)

    @property
    def feature_importances_(self) -> Array:
        return self.importances_of(self._input_names)

    def importances_of(self, names: Iterable[str]) -> Array:
        """These columns' shares of their gain."""
        names = list(names)
        shares = np.array([self.gain_shares.get(name, 0.0) for name in names])
        pooled = sum(self.gain_shares[column.name] for column in self.schema.scored if column.kind == "sparse")
        for slots, scorer in zip(self.schema.slots, self.schema.scorers, strict=True) if pooled else ():
            # Wide sparse columns reach the trees as one linear score, whose gain they share by their weights in it.
            if scorer.weights is not None and self._is_sparse(slots.features[0]) and len(scorer.keys):
                sizes = dict(zip(scorer.keys.tolist(), np.abs(scorer.weights).sum(axis=1).tolist(), strict=True))
                weights = np.array([sizes.get(key_of(name), 0.0) for name in names])
                shares = shares + pooled * weights / (weights.sum() or 1)
        return shares / (shares.sum() or 1)

    def _is_sparse(self, feature: int) -> bool:
        return any(c.kind == "sparse" and c.name == self.schema.features[feature].column for c in self.schema.scored)

    @property
    def _input_names(self) -> list[str]:
        for column in self.schema.columns:  # a wide matrix's own column is named for its width
            if column.kind == "sparse" and (width := re.match("[0-9,]+", column.name)):
                return positional_names(int(width[0].replace(",", "")))
        return [column.name for column in self.schema.columns]

    @property
    def feature_names_in_(self) -> Array:
        if self.schema.positional:
            raise AttributeError("The model was trained on columns without names.")
        return np.array(self._input_names, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        kind: dict[str, Any] = {"estimator_type": "regressor", "regressor_tags": RegressorTags()}
        if self.target.labels:
            kind = {"estimator_type": "classifier", "classifier_tags": ClassifierTags()}
        inputs = InputTags(allow_nan=True, string=True, sparse=True)
        return Tags(target_tags=TargetTags(required=True), input_tags=inputs, **kind)
