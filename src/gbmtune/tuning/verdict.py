"""Scoring models on held-out rows, and saying how sure the scores are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from gbmtune.arrays import Array, sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.engine.losses import Huber
from gbmtune.features.fold import Fold
from gbmtune.model.metrics import Metric, Outcome, usual_scores
from gbmtune.model.model import Model
from gbmtune.model.scorers import chosen_metric, stored_metric
from gbmtune.model.thresholds import best_threshold
from gbmtune.model.training import fit, resolve_options
from gbmtune.options import GBMOptions

_LEVEL_ROWS = 20_000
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
    return model.outcome(model.raw_scores(data.scored_by(model.schema).matrix), data.y, data.weights, data.scales)


def score_model(model: Model, dataset: Dataset, metric: Metric | None = None) -> dict[str, float]:
    """The model's scores as it stands; nothing is fitted to these rows."""
    return usual_scores(_outcome(model, dataset), metric or stored_metric(model.metric, model.loss, dataset))


def constant_model(data: Dataset | Fold, options: GBMOptions, given: Metric | str | None) -> Model:
    """The best prediction that ignores every column but an offset."""
    fold = data if isinstance(data, Fold) else Fold(data)
    dataset = fold.train
    metric = chosen_metric(given, resolve_options(options, dataset)[1], dataset)
    by_metric = {"mae": "absolute", "rmse": "squared", "r2": "squared"}
    if options.loss != "quantile":
        by_metric["pinball"] = "absolute"
    kept = {name: getattr(options, name) for name in ("quantile", "huber_delta", "tweedie_power")}
    loss = options.loss if dataset.schema.offset else by_metric.get(metric.name, options.loss)  # it says how one acts
    options = GBMOptions(rounds=1, relative_to="nothing").updated({"loss": loss, **kept})
    model = fit(fold, options, metric=metric).model
    forest = replace(model.members[0].forest, step=0.0)  # only the start value is left
    if isinstance(model.loss, Huber):  # its fits start from the median, which any model beats on a skewed target
        rows = fold.relative(options)[1].train
        forest = replace(forest, start=np.array([model.loss.best_constant(rows.y, rows.weights)]))
    model = replace(model, members=(replace(model.members[0], forest=forest),))
    if metric.is_scorer and not (dataset.target.labels or dataset.schema.offset):
        model = _best_level(model, dataset, metric)
    return replace(model, threshold=best_threshold(_outcome(model, dataset), metric))


def _best_level(constant: Model, dataset: Dataset, metric: Metric) -> Model:
    """The constant or, if a scorer prefers one, a quantile of the target. A mere shift must not count as skill."""
    rows, (member,) = dataset.take(sample_rows(len(dataset), _LEVEL_ROWS)), constant.members
    levels = np.quantile(rows.y, np.linspace(0.01, 0.99, 50))
    labels = rows.y, rows.weights, rows.scales
    starts = [*member.forest.start, *(np.log(levels[levels > 0]) if constant.options.has_log_link else levels)]
    start = max(starts, key=lambda at: metric.score(constant.outcome(np.full((1, len(rows)), at), *labels)))
    return replace(constant, members=(replace(member, forest=replace(member.forest, start=np.array([start]))),))


def compare(
    model: Model, baselines: Mapping[str, Model], dataset: Dataset, seed: int, metric: Metric | None = None
) -> Verdict:
    """Score all on the same rows. Intervals come from a paired bootstrap, of whole groups if there are any."""
    metric, random = metric or stored_metric(model.metric, model.loss, dataset), np.random.default_rng(seed)
    outcomes = [replace(_outcome(each, dataset), loss=model.scoring_loss) for each in (model, *baselines.values())]
    scores = np.array([metric.score(outcome) for outcome in outcomes])

    units = dataset.units()
    n_units, weights = units.max() + 1, 1.0 if dataset.weights is None else dataset.weights
    every_class = np.unique(dataset.y, return_index=True)[1] if dataset.target.labels else np.arange(0)
    resampled = []
    for _ in range(int(np.clip(_RESAMPLED_VALUES // outcomes[0].predicted.size, 50, _RESAMPLES))):
        if metric.is_scorer:  # it may ignore weights, so it gets drawn rows, among which is every class
            counts = np.bincount(random.integers(n_units, size=n_units), minlength=n_units)[units]
            counts[every_class] = counts[every_class].clip(1)
            rows = np.arange(len(units)).repeat(counts)
            resampled.append([metric.score(outcome.take(rows)) for outcome in outcomes])
        else:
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
    if not metric.is_scorer:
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
