"""Fitting one model: the only place where data meets the engine."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gbmtune.arrays import Array
from gbmtune.config.threshold import Threshold
from gbmtune.data.dataset import Dataset, dataset_for
from gbmtune.data.distributions import Distributions
from gbmtune.data.inference import make_dataset
from gbmtune.data.io.sources import is_column_name
from gbmtune.data.names import listed
from gbmtune.data.roles import Roles, Task
from gbmtune.engine.boosting import Boosted, Labels, fit_forest
from gbmtune.engine.kernels.boost import boost
from gbmtune.engine.kernels.jit import is_cached
from gbmtune.engine.losses import Huber, Loss, default_huber_delta, loss_for
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.features.fold import Fold
from gbmtune.model.intervals import forecast_intervals, simple_intervals
from gbmtune.model.member import Member
from gbmtune.model.metrics import Metric, usual_scores
from gbmtune.model.model import Model
from gbmtune.model.scorers import chosen_metric
from gbmtune.model.thresholds import best_threshold, required_threshold
from gbmtune.options import GBMOptions, LossName


class Fit(NamedTuple):
    model: Model
    valid_raw: Array  # [outputs, validation rows]
    work: float  # counted, not timed; about nanoseconds of one core


def train(
    rows: Any,
    target: Any,
    *,
    valid: Any = None,
    options: GBMOptions | None = None,
    drop: Any = (),
    weight: Any = None,
    task: Task | None = None,
    positive: Any = None,
    kinds: Mapping[str, Any] | None = None,
    metric: Any = None,
    threads: int | None = None,
    **changes: Any,
) -> Model:
    """Fit one model; its `history` has the curves. Further keywords are fields of GBMOptions.

    `rows` is a file, a frame or an array. `target` and `weight` each name a column or hold the values.
    `valid` is a table with the same columns, or a tuple of rows, targets and, if wanted, weights.
    """
    options, threads = (options or GBMOptions()).updated(changes), thread_count(threads)
    target, weight = (str(each) if is_column_name(each, rows) else each for each in (target, weight))
    named, weight_named = isinstance(target, str), isinstance(weight, str)
    roles = Roles(
        target=target if named else str(getattr(target, "name", None) or "target"),
        drop=drop,
        weight=weight if weight_named else None,
        task=task_for(options.loss, task),
        positive=positive,
        kinds=kinds or {},
    )
    valid_rows, valid_y, valid_weights = (*valid, None, None)[:3] if isinstance(valid, tuple) else (valid, None, None)
    if valid_rows is not None and named != (valid_y is None):
        form = "a table that holds the target column" if named else "a tuple of rows and targets"
        raise InputError(f"With the target given this way, valid must be {form}.")
    y, weights = None if named else target, None if weight_named else weight
    data = make_dataset(rows, roles, y, weights)
    if valid_rows is not None:
        valid = dataset_for(data.schema, data.target, valid_rows, roles.weight, valid_y, valid_weights)
    model = fit(Fold(data, None if valid_rows is None else valid), options, metric=metric, threads=threads).model
    return replace(model, distributions=Distributions.of(data))


def task_for(loss: LossName | None, task: Task | None) -> Task | None:
    """The task, if it was named or the loss implies it."""
    implied: Task | None = None if loss is None else "classification" if loss == "log_loss" else "regression"
    if task and implied and task != implied:
        raise InputError(f"The {loss} loss is for {implied}, but the task is {task}.")
    return task or implied


def resolve_options(options: GBMOptions, data: Dataset) -> tuple[GBMOptions, Loss]:
    """The options with the defaults that depend on the data filled in, and their loss."""
    classes = data.target.classes
    task_for(options.loss, "regression" if classes is None else "classification")
    if options.loss is None:
        for name, loss in (("quantile", "quantile"), ("huber_delta", "huber"), ("tweedie_power", "tweedie")):
            if getattr(options, name) != getattr(GBMOptions, name):
                raise InputError(f"The option {name} is for the {loss} loss, so set the loss to {loss} too.")
        options = replace(options, loss="squared" if classes is None else "log_loss")
    if options.loss == "huber" and options.huber_delta is None:
        options = replace(options, huber_delta=default_huber_delta(data.y))
    return options, loss_for(options, len(data.target.labels))


def check_options(fold: Fold, options: GBMOptions, metric: Any = None) -> Metric:
    """Raise what `fit` would raise for these options, without training."""
    options, loss = resolve_options(options, fold.train)
    _constraints(fold, options, loss)
    _labels(fold, options, loss)
    return chosen_metric(metric, loss, fold.train)


def fit(
    fold: Fold,
    options: GBMOptions,
    *,
    metric: Any = None,
    metric_options: Mapping[str, Any] | None = None,
    threads: int = 1,
    callback: Callable[[int], object] | None = None,
    work_limit: float | None = None,
) -> Fit:
    """`callback` is told the rounds done every few hundredths of a second, and may raise to abandon the fit."""
    options, loss = resolve_options(options, fold.train)
    chosen, constraints = chosen_metric(metric, loss, fold.train), _constraints(fold, options, loss)
    data, valid = fold.train, fold.valid
    anchor, relative = fold.relative(options)
    scales = data.scales if anchor else None
    if scales is not None and isinstance(loss, Huber):
        loss = Huber(loss.parameter / float(np.median(scales)))  # the trees' target is counted in scales
    member, boosted = _boost(relative, options, loss, constraints, threads, callback, work_limit)
    member, valid_raw = replace(member, anchor=anchor), boosted.valid_raw
    if scales is not None and options.loss == "squared":
        # A forecast's mean past error is mostly luck, so it is learned at the trees' rate and not all at once.
        unlearned = member.forest.start * (1 - options.learning_rate) ** boosted.history.best_round
        member = replace(member, forest=replace(member.forest, start=member.forest.start - unlearned))
        valid_raw = valid_raw - unlearned
    if anchor and valid:
        valid_raw = anchor.raw(valid_raw, valid.column, options)
    if member.network or anchor or data.schema.history or any(len(inputs) > 1 for inputs in member.features.inputs):
        member = replace(member, background=fold.background[:, member.inputs])
    model = Model(
        data.schema,
        data.target,
        (member,),
        boosted.history,
        chosen.name,
        nonnegative=not data.target.labels and bool(data.y.min() >= 0),
        metric_options=dict(metric_options or {}),
    )
    return Fit(validated(model, valid_raw, valid, chosen) if valid else model, valid_raw, boosted.work)


def _boost(
    fold: Fold,
    options: GBMOptions,
    loss: Loss,
    constraints: dict[int, int],
    threads: int,
    callback: Callable[[int], object] | None,
    work_limit: float | None,
) -> tuple[Member, Boosted]:
    labels, valid_labels = _labels(fold, options, loss)
    if start := fold.network(options, frozenset(constraints), threads) if options.network_share else None:
        if (factors := _class_weights(fold.train, options)) is not None:
            start = start._replace(network=start.network.with_class_weights(factors))
        labels = replace(labels, offset=start.network.offset(start.train, options.network_share))
        if valid_labels and start.valid is not None:
            valid_labels = replace(valid_labels, offset=start.network.offset(start.valid, options.network_share))
    features, binned = fold.binned(options, frozenset(constraints), threads)
    directions = np.array([constraints.get(inputs[0], 0) for inputs in features.inputs], np.float64)
    boosted = fit_forest(binned, labels, valid_labels, loss, options, directions, threads, callback, work_limit)
    return Member(options, features, boosted.forest, network=start.network if start else None).pruned(), boosted


def validated(model: Model, raw: Array, held_out: Dataset, metric: Metric, wanted: Threshold | None = None) -> Model:
    """The model with the threshold and the scores that these held-out raw scores give."""
    outcome = model.outcome(raw, held_out.y, held_out.weights, held_out.scales)
    threshold = required_threshold(outcome, wanted) if wanted else best_threshold(outcome, metric)
    if threshold is not None:
        outcome = replace(outcome, threshold=threshold)
    intervals = None
    if held_out.schema.history:
        intervals = forecast_intervals(held_out, outcome.predicted)
    elif model.classes is None:
        intervals = simple_intervals(outcome.predicted, outcome.errors)
    return replace(model, threshold=threshold, scores=usual_scores(outcome, metric), intervals=intervals)


def engine_is_cached() -> bool:
    return is_cached(boost)


def _labels(fold: Fold, options: GBMOptions, loss: Loss) -> tuple[Labels, Labels | None]:
    """Class weights apply to the validation curve too, so that early stopping watches what is being fitted."""
    factors = _class_weights(fold.train, options)

    def labels(data: Dataset) -> Labels:
        loss.check(data.y, training=data is fold.train)
        if factors is None:
            return Labels(data.y, data.weights)
        weights = factors[data.y.astype(np.intp)] * (1.0 if data.weights is None else data.weights)
        if not weights.any():
            raise InputError("class_weight leaves no row with a weight above 0.")
        return Labels(data.y, weights)

    return labels(fold.train), labels(fold.valid) if fold.valid else None


def _class_weights(data: Dataset, options: GBMOptions) -> Array | None:
    classes, wanted = data.target.classes, options.class_weight
    if wanted is None:
        return None
    if classes is None:
        raise InputError(f"class_weight needs classes, but {data.target.name!r} is a number to predict.")
    if not isinstance(wanted, dict):
        totals = np.bincount(data.y.astype(np.intp), data.weights, len(classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    factors = np.ones(len(classes))
    for label, factor in wanted.items():
        if (index := data.target.index_of(label)) is None:
            raise InputError(f"class_weight names {label!r}, but the classes are {listed(data.target.labels)}.")
        factors[index] = factor
    return factors


def _constraints(fold: Fold, options: GBMOptions, loss: Loss) -> dict[int, int]:
    """The direction of each of the schema's features that is held monotone."""
    schema = fold.train.schema
    directions: dict[int, int] = {}
    for key, direction in (options.monotone or {}).items():
        names = [column.name for column in schema.columns]
        is_position = isinstance(key, int) or key not in names  # a stored config holds positions as text
        name = {str(at): name for at, name in enumerate(names)}.get(str(key), key) if is_position else key
        if name not in names:
            raise InputError(f"monotone names {key!r}, which is not one of the model's columns.")
        features = schema.features_of.get(name, [])
        if direction and (len(features) > 1 or any(schema.features[index].levels for index in features)):
            raise InputError(f"monotone names {name!r}, which is not a plain number.")
        if direction and loss.outputs > 1:
            raise InputError("monotone needs a number or two classes to predict, not more classes.")
        # For two classes the raw score favours the second, and the user means the positive one.
        sign = -1 if fold.train.target.positive == 0 else 1
        directions |= {index: direction * sign for index in features if direction}
    return directions
