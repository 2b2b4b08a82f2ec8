"""One trial. This same code runs in a thread here and on a cluster's worker."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from statistics import fmean
from threading import Event
from typing import Any

import numpy as np

from gbmtune.arrays import sample_rows
from gbmtune.config.settings import Origin
from gbmtune.data.dataset import Dataset
from gbmtune.features.fold import Fold
from gbmtune.interrupts import Abandoned, raise_if_set
from gbmtune.model.importance import column_importance
from gbmtune.model.metrics import Metric
from gbmtune.model.training import Fit, fit
from gbmtune.options import GBMOptions
from gbmtune.tuning.policy import PruningThreshold
from gbmtune.tuning.records import Trial, TrialFit, TrialResult, TrialState

_LEAST_SHUFFLED_ROWS, _LEAST_OF_A_CLASS = 10_000, 200


@dataclass(frozen=True)
class Objective:
    """What all trials share. It travels once to each worker."""

    folds: list[Fold]
    metric: Metric
    metric_options: dict[str, Any]  # the loss and its parameter, which the metric keeps whatever a trial fits
    importance_repeats: int

    def fit(
        self, fold: Fold, options: GBMOptions, threads: int, check: Callable[..., None], work_limit: float | None = None
    ) -> Fit:
        check()
        scoring: dict[str, Any] = {"metric": self.metric.name, "metric_options": self.metric_options}
        return fit(fold, options, **scoring, threads=threads, callback=check, work_limit=work_limit)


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
    run_trial(replace(objective, folds=objective.folds[:1], importance_repeats=1), plan, 1, Event())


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
    first = objective.fit(objective.folds[0], plan.options, threads, check, min(plan.work_limit, plan.budget_limit))
    is_shortened = plan.budget_limit <= min(first.work, plan.work_limit)
    options = _within_limit(plan.options, plan.budget_limit if is_shortened else plan.work_limit, first)
    fits = [first]
    state: TrialState = "complete"
    shift = 0.0
    for fold in objective.folds[1:]:
        threshold = plan.thresholds.get(len(fits))
        if threshold and objective.metric.loss(fmean(_fold_scores(fits, objective.metric))) > threshold.most_loss:
            state, shift = "pruned", threshold.shift
            break
        fits.append(objective.fit(fold, options, threads, check))

    fold_scores = _fold_scores(fits, objective.metric)
    shuffled = column_importance(
        first.model, _rows_to_shuffle(objective, first), objective.importance_repeats, options.seed, threads, check
    )
    oof = np.concatenate([each.valid_raw for each in fits], axis=1)
    details = TrialFit(first.model, shuffled, oof)
    trial = Trial(
        plan.number,
        state,
        plan.changes,
        rounds=options.rounds,
        score=fmean(fold_scores) + shift,
        fold_scores=fold_scores,
        best_rounds=[each.model.history.best_round for each in fits],
        work=float(first.work),
        started=started,
        seconds=time.time() - started,
        origin=plan.origin,
        budget_limit=plan.budget_limit if is_shortened else None,
    )
    scores = {name: fmean(each.model.scores.get(name, math.nan) for each in fits) for name in first.model.scores}
    return TrialResult(trial, asdict(options), scores, details)


def _rows_to_shuffle(objective: Objective, first: Fit) -> Dataset:
    """The first fold's validation rows or, where shuffling them all would cost more than half the fit, a sample."""
    valid, forest = objective.folds[0].valid, first.model.members[0].forest
    assert valid is not None
    # A tree runs again for each column that it reads, at about one unit of work a row.
    runs = objective.importance_repeats * np.minimum(np.diff(forest.starts), len(valid.schema.inputs)).sum()
    most = max(_LEAST_SHUFFLED_ROWS, int(first.work / 2 / max(1, runs)))
    if valid.target.labels:
        most = max(most, _LEAST_OF_A_CLASS * len(valid.y) // np.unique_counts(valid.y).counts.min())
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
