"""Scoring models on held-out rows, and saying how sure the scores are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.losses import Huber
from gbmtune.features.fold import Fold
from gbmtune.model.metrics import METRICS, Outcome, best_threshold, metric_for, usual_scores
from gbmtune.model.model import Model
from gbmtune.model.training import fit
from gbmtune.options import GBMOptions

_RESAMPLES = 400
_RESAMPLED_VALUES = 2_000_000  # bounds the bootstrap's time on large tables


@dataclass(frozen=True)
class Baseline:
    score: float
    gain_low: float  # a 95% interval for how much better the model is than this baseline
    gain_high: float


@dataclass(frozen=True)
class Verdict:
    metric: str
    score: float
    low: float  # a 95% interval
    high: float
    baselines: dict[str, Baseline]


def _outcome(model: Model, data: Dataset) -> Outcome:
    model.loss.check(data.y, training=False)
    return model.outcome(model.raw_scores(data.matrix), data.y, data.weights)


def score_model(model: Model, dataset: Dataset, metric: str | None = None) -> dict[str, float]:
    """The model's scores as it stands; nothing is fitted to these rows."""
    return usual_scores(_outcome(model, dataset), metric_for(metric or model.metric, model.loss))


def constant_model(dataset: Dataset, options: GBMOptions, metric: str | None) -> Model:
    """The best prediction that ignores every column."""
    by_metric = {"mae": "absolute", "rmse": "squared", "r2": "squared"}
    if options.loss != "quantile":
        by_metric["pinball"] = "absolute"
    kept = {name: getattr(options, name) for name in ("quantile", "huber_delta", "tweedie_power")}
    options = GBMOptions(rounds=1).updated({"loss": by_metric.get(metric or "", options.loss), **kept})
    model = fit(Fold(dataset), options, metric=metric).model
    forest = replace(model.members[0].forest, step=0.0)  # only the start value is left
    if isinstance(model.loss, Huber):  # its fits start from the median, which any model beats on a skewed target
        forest = replace(forest, start=np.array([model.loss.best_constant(dataset.y, dataset.weights)]))
    model = replace(model, members=(replace(model.members[0], forest=forest),))
    return replace(model, threshold=best_threshold(_outcome(model, dataset), METRICS[model.metric]))


def compare(model: Model, baselines: Mapping[str, Model], dataset: Dataset, seed: int) -> Verdict:
    """Score all on the same rows. Intervals come from a paired bootstrap, of whole groups if there are any."""
    metric, random = metric_for(model.metric, model.loss), np.random.default_rng(seed)
    outcomes = [replace(_outcome(each, dataset), loss=model.scoring_loss) for each in (model, *baselines.values())]
    scores = np.array([metric.score(outcome) for outcome in outcomes])

    units = dataset.units()
    n_units, weights = units.max() + 1, 1.0 if dataset.weights is None else dataset.weights
    resampled = []
    for _ in range(int(np.clip(_RESAMPLED_VALUES // outcomes[0].predicted.size, 50, _RESAMPLES))):
        drawn = random.exponential(size=n_units)[units] * weights  # smooth weights never lose a rare class
        resampled.append([metric.score(replace(outcome, weights=drawn)) for outcome in outcomes])
    samples = np.array(resampled)
    deviations = _deviations(_freedom(dataset, units))

    def interval(centre: float, values: Array) -> tuple[float, float]:
        unit = float(np.abs(values).max()) or 1.0
        reach = deviations * float(np.std(values / unit, ddof=1)) * unit if deviations < math.inf else math.inf
        return float(centre - reach), float(centre + reach)

    def baseline(at: int) -> Baseline:
        to_beat = scores[at]
        if metric.name == "f1" and model.loss.outputs > 1:  # over many classes, blind guesses beat any constant
            to_beat = max(to_beat, 1 / len(outcomes[0].scored_classes))
        return Baseline(
            float(scores[at]), *interval(metric.loss(to_beat) - metric.loss(scores[0]), samples[:, 0] - samples[:, at])
        )

    low, high = interval(scores[0], samples[:, 0])
    low, high = low if metric.name == "r2" else max(low, 0.0), min(high, 1.0) if metric.maximize else high
    return Verdict(metric.name, float(scores[0]), low, high, {n: baseline(at) for at, n in enumerate(baselines, 1)})


def _freedom(dataset: Dataset, units: Array) -> float:
    """Degrees of freedom. They are few if the units are, if a few hold most of the weight, or if a class is rare."""
    weights = np.ones(len(units)) if dataset.weights is None else dataset.weights / dataset.weights.max()
    sizes = np.bincount(units, weights)
    values, counts = np.unique(dataset.y, return_counts=True)
    unusual = len(np.unique(units[dataset.y != values[counts.argmax()]]))
    return min(unusual, len(sizes) - 1, max(1.0, float(sizes.sum() ** 2 / np.square(sizes).sum()) - 1))


def _deviations(freedom: float) -> float:
    """How many of the bootstrap's deviations reach to the end of a 95% interval."""
    if freedom < 1:
        return math.inf
    # Smooth weights understate the spread of a small sample, which the root makes up for.
    return float(stdtrit(freedom, 0.975)) * math.sqrt(1 + 2 / freedom)
