"""One trial. This same code runs in a thread here and on a cluster's worker."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from statistics import fmean
from threading import Event
from typing import Any

import numpy as np

from gbmtune.arrays import Array, sample_rows
from gbmtune.config.settings import Origin
from gbmtune.data.dataset import Dataset
from gbmtune.features.families.network import network_work
from gbmtune.features.fold import Fold
from gbmtune.interrupts import Abandoned, raise_if_set
from gbmtune.model.importance import ShuffledValues, column_importance
from gbmtune.model.metrics import Metric
from gbmtune.model.model import Model
from gbmtune.model.training import Fit, fit
from gbmtune.options import GBMOptions
from gbmtune.tuning.blend import Blender
from gbmtune.tuning.policy import PruningThreshold, hurried_rate
from gbmtune.tuning.records import Trial, TrialFit, TrialResult, TrialState

_LEAST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS, _LEAST_OF_A_CLASS = 2**11, 2**14, 100
_REACH = 12.0  # rounds times the learning rate, by when most fits have made nearly all their gain


@dataclass(frozen=True)
class Objective:
    """What all trials share. It travels once to each worker."""

    folds: list[Fold]
    metric: Metric
    metric_options: dict[str, Any]  # the loss and its parameter, which the metric keeps whatever a trial fits
    importance_repeats: int
    seed: int
    shuffled_values: dict[int, ShuffledValues] = field(default_factory=dict)  # for importance, by the rows' number

    def fit(
        self,
        fold: Fold,
        options: GBMOptions,
        threads: int,
        check: Callable[..., object],
        work_limit: float | None = None,
    ) -> Fit:
        check()
        scoring: dict[str, Any] = {"metric": self.metric, "metric_options": self.metric_options}
        return fit(fold, options, **scoring, threads=threads, callback=check, work_limit=work_limit)

    def gains(self, model: Model, blend: Array, oof: Array) -> list[float]:
        """What a trial adds to a blend on each fold that it has run. Both are given as out-of-fold raw scores."""
        valids, gains, start = [fold.valid for fold in self.folds if fold.valid], [], 0
        for valid in valids:
            if (stop := start + len(valid)) <= oof.shape[1]:
                gains.append(Blender(model, valid, self.metric).gain(blend[:, start:stop], oof[:, start:stop]))
            start = stop
        return gains


@dataclass(frozen=True)
class Plan:
    """What sets one trial apart."""

    number: int
    origin: Origin
    changes: dict[str, Any]
    options: GBMOptions
    work_limit: float  # for one fit
    budget_limit: float  # the same, as the time budget sets it
    thresholds: dict[int, PruningThreshold]  # by the number of folds done
    blend: Array | None = None  # the starting blend's out-of-fold raw scores, where the trial is to add to it
    shifts: dict[int, float] = field(default_factory=dict)  # from a pruned trial's mean score to its estimated one
    prunes: Callable[[list[float]], bool] | None = None  # the user's pruner, given the folds' scores
    may_hurry: bool = False  # the limits are tighter than usual, so the learning rate may be raised to suit them


def run_trial(objective: Objective, plan: Plan, threads: int, stop: Event) -> TrialResult:
    """Cross-validate the plan's options. A fault comes back as a failed trial, so that the study can go on."""
    started = time.time()
    try:
        return _cross_validate(objective, plan, threads, stop, started)
    except Abandoned:
        raise
    except Exception as error:
        return failed_trial(plan, error, started)


def warm_up(objective: Objective, options: GBMOptions) -> None:
    """Compile, or load from disk, all that a trial runs, before several threads ask for it at once."""
    plan = Plan(0, "default", {}, options.updated({"rounds": 1, "tree_depth": 1}), math.inf, math.inf, {})
    run_trial(replace(objective, folds=objective.folds[:1], importance_repeats=1, shuffled_values={}), plan, 1, Event())


def failed_trial(plan: Plan, error: BaseException, started: float) -> TrialResult:
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:500]
    trial = Trial(
        plan.number,
        "failed",
        plan.changes,
        started=started,
        seconds=time.time() - started,
        error=cause,
        origin=plan.origin,
    )
    return TrialResult(trial, asdict(plan.options), {}, None)


def _cross_validate(objective: Objective, plan: Plan, threads: int, stop: Event, started: float) -> TrialResult:
    check = partial(raise_if_set, stop)
    options, limit = plan.options, min(plan.work_limit, plan.budget_limit)
    is_large = network_work(len(objective.folds[0].train)) > 2 * plan.budget_limit
    if lacks_time := is_large and options.network_share > 0:
        options = replace(options, network_share=0.0)
    hurried = _hurried(objective, options, limit, threads, check) if plan.may_hurry else {}
    options = options.updated(hurried)
    first = objective.fit(objective.folds[0], options, threads, check, limit)
    is_shortened = lacks_time or plan.budget_limit <= min(math.inf if hurried else first.work, plan.work_limit)
    options = _within_limit(options, limit if is_shortened else plan.work_limit, first)
    fits, shift = [first], 0.0
    state: TrialState = "complete"
    while True:
        fold_scores = _fold_scores(fits, objective.metric)
        oof = np.concatenate([each.valid_raw for each in fits], axis=1)
        gains = [] if plan.blend is None else objective.gains(first.model, plan.blend, oof)
        if len(fits) == len(objective.folds):
            break
        threshold = plan.thresholds.get(len(fits))
        is_behind = threshold and objective.metric.loss(fmean(fold_scores)) > threshold.most_loss
        is_hopeless = threshold and is_behind and fmean(gains or [0]) < threshold.least_gain
        if is_hopeless or (plan.prunes and plan.prunes(fold_scores)):
            state, shift = "pruned", plan.shifts.get(len(fits), 0.0)
            break
        fits.append(objective.fit(objective.folds[len(fits)], options, threads, check))

    rows, repeats = _rows_to_shuffle(objective, first), objective.importance_repeats
    known = objective.shuffled_values.setdefault(len(rows), {})
    shuffled = column_importance(first.model, rows, repeats, objective.seed, threads, check, known, objective.metric)
    details = TrialFit(first.model, shuffled, oof)
    trial = Trial(
        plan.number,
        state,
        plan.changes,
        rounds=options.rounds,
        score=fmean(fold_scores) + shift,
        fold_scores=fold_scores,
        fold_gains=gains,
        best_rounds=[each.model.history.best_round for each in fits],
        work=float(first.work),
        started=started,
        seconds=time.time() - started,
        origin=plan.origin,
        budget_limit=plan.budget_limit if is_shortened else None,
        skipped_network=lacks_time,
        hurried=hurried,
    )
    scores = {name: fmean(each.model.scores.get(name, math.nan) for each in fits) for name in first.model.scores}
    return TrialResult(trial, asdict(options), scores, details)


def _hurried(
    objective: Objective, options: GBMOptions, limit: float, threads: int, check: Callable[..., None]
) -> dict[str, float]:
    """A higher learning rate, if the limit allows too few rounds to get far. Two rounds show what one costs."""
    probe = fit(objective.folds[0], options.updated({"rounds": 2}), threads=threads, callback=check)
    rounds = 2 * limit / probe.work
    reach = _REACH * probe.model.loss.outputs**0.25
    rate = hurried_rate(options.learning_rate, min(reach, options.rounds * options.learning_rate), rounds)
    return {"learning_rate": rate} if rate > options.learning_rate else {}


def _rows_to_shuffle(objective: Objective, first: Fit) -> Dataset:
    """The first fold's validation rows or, where shuffling them all would cost more than half the fit, a sample."""
    valid, forest = objective.folds[0].valid, first.model.members[0].forest
    assert valid is not None
    # A tree runs again for each column that it reads, at about one unit of work a row.
    runs = objective.importance_repeats * np.minimum(np.diff(forest.starts), len(valid.schema.inputs)).sum()
    # A power of two, so that many trials shuffle the same rows and share the derived features' values on them.
    most = 2 ** int(math.log2(max(_LEAST_SHUFFLED_ROWS, first.work / 2 / max(1, runs))))
    most = min(most, _MOST_SHUFFLED_ROWS)
    if valid.target.labels:
        counts = np.unique_counts(valid.y).counts  # with many classes, no single one decides the score
        most = max(most, int(2 * _LEAST_OF_A_CLASS * len(valid.y) // (len(counts) * counts.min())))
    return valid if len(valid.y) <= most else valid.take(sample_rows(len(valid), most))


def _fold_scores(fits: list[Fit], metric: Metric) -> list[float]:
    scores = [float(each.model.scores[metric.name]) for each in fits]
    if not all(map(math.isfinite, scores)):
        raise ArithmeticError(f"the {metric.name} of fold {len(scores)} is {scores[-1]}")
    return scores


def _within_limit(options: GBMOptions, work_limit: float, first: Fit) -> GBMOptions:
    """Turn the limit on work into one on rounds, so that the logged options alone reproduce every fold."""
    ran = len(first.model.history.train)
    return options.updated({"rounds": int(min(options.rounds, max(ran, ran * work_limit / max(first.work, 1))))})
