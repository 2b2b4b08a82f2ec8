"""A scikit-learn scorer as a Metric. scikit-learn is slow to import, so only a study with a scorer imports it."""

import hashlib
import importlib
import inspect
import math
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.engine.losses import Loss
from gbmtune.errors import InputError
from gbmtune.model.metrics import METRICS, Metric, Outcome, metric_for, spelled

_PROBE_ROWS = 2000


class _Rows:
    """What a scorer gets for X. Row numbers would invite looking up the wrong rows of the user's table."""

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError("a scorer's X holds no values, and can only be passed to predict or predict_proba")


@dataclass
class _Predictions:
    """Stands for a fitted estimator, whose predictions are the outcome's."""

    outcome: Outcome
    labels: Array | None  # in the order of the outcome's classes
    has_labelled: bool = False

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("regressor" if self.labels is None else "classifier", TargetTags(required=True))

    @property
    def classes_(self) -> Array | None:
        return None if self.labels is None else np.sort(self.labels)

    def predict(self, _: _Rows) -> Array:
        if self.labels is None:
            return self.outcome.predicted.copy()
        self.has_labelled = True
        return self.labels[self.outcome.decisions]

    def predict_proba(self, _: _Rows) -> Array:
        if self.labels is None:
            raise ValueError("the target is a number, so there are no probabilities")
        return self.outcome.predicted[:, self.labels.argsort()]

    def scored_by(self, scorer: Callable[..., float]) -> float:
        outcome = self.outcome
        y = outcome.y if self.labels is None else self.labels[outcome.y.astype(np.intp)]
        weights = {} if outcome.weights is None else {"sample_weight": outcome.weights}
        return float(scorer(self, _Rows(), y, **weights))


@dataclass(frozen=True)
class _Score:
    scorer: Callable[..., float]
    labels: Array | None = field(compare=False)

    def __call__(self, outcome: Outcome) -> float:
        return _Predictions(outcome, self.labels).scored_by(self.scorer)


def chosen_metric(given: Any, loss: Loss, data: Dataset) -> Metric:
    """The metric that a user asks for: a scorer, the name of one or of ours, or by default the loss's own."""
    if isinstance(given, Metric):
        return given
    if given is None or (isinstance(given, str) and (spelled(given) in METRICS or given not in _scorer_names())):
        is_forecast = data.schema.history is not None
        # Absolute errors would reward a forecast of 0 for a series that is mostly 0.
        if given is None and is_forecast and loss.metric == "rmse" and np.mean(data.y == 0) < 1 / 4:
            given = "mase"
        return metric_for(given, loss, is_forecast)
    if not isinstance(given, str):
        return _as_metric(given, scorer_name(given), data.target.classes, loss, data)
    from sklearn.metrics import get_scorer, log_loss, make_scorer

    # The named scorers take 1 for the positive one of two classes.
    codes = np.arange(len(data.target.labels))[:: -1 if data.target.positive == 0 else 1]
    scorer = get_scorer(given)
    if given == "neg_log_loss" and len(codes):  # it must know the classes that some rows lack
        scorer = make_scorer(log_loss, response_method="predict_proba", greater_is_better=False, labels=np.sort(codes))
    return _as_metric(scorer, given, codes if len(codes) else None, loss, data)


def stored_metric(name: str, loss: Loss, data: Dataset) -> Metric:
    """The metric that a model names. A model does not hold its user's own scorer, so the loss stands in for that."""
    return chosen_metric(name if is_known(name) else None, loss, data)


def is_known(name: str) -> bool:
    return name in METRICS or name in _scorer_names()


def imported_scorer(path: str) -> Any:
    """`module:name`, from the working folder or an installed package. This runs code, so never pass a file's text."""
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the metric {path!r}: {error}.") from None
    finally:
        sys.path.remove(here)


def scorer_name(scorer: Any) -> str:
    """A name that MLflow accepts as a key, and that no other metric has. As in scikit-learn, a loss gets `neg_`."""
    if not callable(scorer):
        raise InputError(f"The metric is a {type(scorer).__name__}, but it must be a name or a scikit-learn scorer.")
    made = re.match(r"make_scorer\((?:functools\.partial\(<function )?([\w<>]+)", repr(scorer))
    name = re.sub(r"\W|lambda", "", made[1] if made else getattr(scorer, "__name__", type(scorer).__name__)) or "scorer"
    name = "neg_" * ("greater_is_better=False" in repr(scorer)) + name[:100]
    return f"own_{name}" if is_known(spelled(name)) or name.startswith("score") else name


def _scorer_names() -> list[str]:
    from sklearn.metrics import get_scorer_names

    return get_scorer_names()


def _as_metric(scorer: Any, name: str, labels: Array | None, loss: Loss, data: Dataset) -> Metric:
    """Try the scorer on made-up predictions: that refuses an unsuitable one early, and shows what kind it is."""
    # scikit-learn takes pandas from sys.modules, and fails if the thread that loads MLflow has half imported it.
    importlib.import_module("pandas")
    if inspect.isfunction(scorer) and len(inspect.getfullargspec(scorer).args) == 2:
        raise InputError(
            f"The metric {name} takes two arguments, but a scorer takes (estimator, X, y). "
            "Wrap it in sklearn.metrics.make_scorer, which also says whether higher is better."
        )
    ideal, what = _ideal_sample(data, loss), f"this {data.target.task}" + ", with weights" * (data.weights is not None)
    metric = Metric(name, True, _Score(scorer, labels))
    scores = [f"{_probed(metric, _blurred(ideal, skill), what):.9g}" for skill in (0.9, 0.5, 0.1)]
    (probe := _Predictions(_blurred(ideal, 0.9), labels)).scored_by(scorer)
    # A scorer's keywords are in its repr. Addresses are too, and differ from run to run.
    traits = " ".join([name, re.sub(r"0x[0-9a-fA-F]+", "", repr(scorer)), *scores])
    digest = hashlib.sha256(traits.encode()).hexdigest()[:16]
    return replace(metric, thresholded=probe.has_labelled, digest=digest).anchored(ideal)


def check_scorable(metric: Metric, loss: Loss, data: Dataset, what: str) -> None:
    """Refuse rows for which a scorer has no score, as `roc_auc` has none for one class. `what` names them."""
    if metric.is_scorer:
        _probed(metric, _blurred(_ideal_sample(data, loss), 0.9), what)


def _ideal_sample(data: Dataset, loss: Loss) -> Outcome:
    every_class = np.unique(data.y, return_index=True)[1] if data.target.labels else np.arange(0)
    return Outcome.ideal(data.take(np.union1d(sample_rows(len(data), _PROBE_ROWS), every_class)), loss)


def _blurred(ideal: Outcome, skill: float) -> Outcome:
    """Made-up predictions: up to this share of the truth, and the rest from another row and from the mean."""
    truth, count = ideal.predicted, len(ideal.y)
    share, noise = skill * np.linspace(0.1, 1, count), 0.9 * truth[sample_rows(count, count)] + 0.1 * truth.mean(axis=0)
    return replace(ideal, predicted=(share * truth.T + (1 - share) * noise.T).T)


def _probed(metric: Metric, outcome: Outcome, what: str) -> float:
    try:
        score = metric.score(outcome)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
        raise InputError(f"The metric {metric.name} cannot score {what}: {cause}") from error
    if not math.isfinite(score):
        raise InputError(f"The metric {metric.name} gives {score} for {what}, but must give a number.")
    return score
