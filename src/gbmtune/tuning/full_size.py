"""The trials that did best on a sample of a large table, fitted again on all its training rows.

Each such fit stops early on the search's validation rows, so its rounds need no guess. Under a time budget it also
stops by the clock, with a learning rate at which it should be about done by then.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gbmtune.arrays import sample_rows
from gbmtune.data.dataset import Dataset
from gbmtune.data.splits import encoded_rows
from gbmtune.features.fold import Fold
from gbmtune.model.training import Fit
from gbmtune.options import GBMOptions
from gbmtune.tuning.policy import hurried_rate
from gbmtune.tuning.records import Trial
from gbmtune.tuning.search import Search

MOST_MEMBERS = 3
_MOST_LEAVES, _MOST_ROUNDS = 256, 20_000
_DECENT_RATE = 0.12  # a second member is worth more than a rate below this
_FEWEST_ROUNDS = 300  # if fewer fit in the time, rows are left out
_RATE_OF_ONE_ROUND = 4.0  # a rate above this, over the root of the rounds, adds more noise than it gains in reach
_LEAST_GROWTH = 1.5  # over the sample, for a fit to be worth making
_FEATURE_WORK, _NETWORK_WORK = 25.0, 2500.0  # for a row, before the first round: of each feature, and of the network


class Promoted(NamedTuple):
    fit: Fit
    seconds: float
    was_hurried: bool  # by the time budget


@dataclass(frozen=True)
class _Estimate:
    """What a trial is likely to need on more rows."""

    options: GBMOptions
    reach: float  # rounds times the learning rate
    round_work: float
    setup_work: float

    @classmethod
    def of(cls, search: Search, trial: Trial, rows: int, has_network: bool = True) -> _Estimate:
        problem, model = search.problem, search.fits[trial.number].model
        growth, options = rows / problem.fold_rows, problem.options(trial.changes, trial.origin)
        leaves = min(options.max_leaves, 2**options.tree_depth)
        # More rows bear larger trees, and more of them.
        more = {"max_leaves": max(options.max_leaves, min(_MOST_LEAVES, round(leaves * growth**0.25)))}
        more["rounds"] = max(options.rounds, _MOST_ROUNDS if options.early_stopping_rounds else 0)
        more["tree_depth"] = options.tree_depth + round(math.log2(growth) / 2) * (leaves < _MOST_LEAVES)
        options = options.updated(more | problem.config.options)
        if trial.skipped_network or not has_network:
            options = replace(options, network_share=0.0)
        features = (
            len(model.schema.features) + options.pair_features + 3 * (options.cross_features + options.grid_features)
        )
        return cls(
            options,
            model.history.best_round * model.options.learning_rate * growth**0.25,
            trial.work / len(model.history.train) * growth,  # the larger trees' extra nodes are cheap beside the rows
            rows * (_FEATURE_WORK * features + _NETWORK_WORK * (options.network_share > 0)),
        )

    @property
    def least_work(self) -> float:
        return self.setup_work + _FEWEST_ROUNDS * self.round_work

    def work(self, rate: float) -> float:
        return self.setup_work + self.round_work * self.reach / max(rate, self.options.learning_rate)


def full_size_seconds(search: Search, threads: int) -> float:
    """About how long the fits take if nothing hurries them."""
    rows = len(search.problem.full_train)
    estimates = [_Estimate.of(search, trial, rows) for trial in search.candidates[:MOST_MEMBERS]]
    most = _work_limit(search, rows)
    return sum(min(each.work(0), each.setup_work + most) for each in estimates) / work_speed(search, threads)


def affordable_fold(search: Search, trial: Trial, threads: int, seconds: float) -> Fold | None:
    """All training rows, or as many as this trial can be fitted on in time; None if hardly more than the sample."""
    sample, train = search.problem.folds[0], search.problem.full_train
    estimate = _Estimate.of(search, trial, len(train), has_network=False)
    share = seconds * work_speed(search, threads) / estimate.least_work
    if share * len(train) < _LEAST_GROWTH * len(sample.train):
        return None
    return Fold(train if share >= 1 else _with_more_rows(sample.train, train, share), sample.valid, sample)


def fit_full_size(
    search: Search, trials: list[Trial], fold: Fold, threads: int, deadline: float, check: Callable[..., None]
) -> dict[int, Promoted]:
    """Fit these trials in turn, each with all threads, for as long as the time lasts. The first is always fitted."""
    problem, rows, speed, done = search.problem, len(fold.train), work_speed(search, threads), dict[int, Promoted]()
    for at, trial in enumerate(trials):
        started, estimate = time.monotonic(), _Estimate.of(search, trial, rows)
        work_left = (deadline - started) * speed
        if done and work_left < min(estimate.work(0), estimate.least_work):
            continue
        share = 1 / int(np.clip(work_left / estimate.work(_DECENT_RATE), 1, len(trials) - at))
        if estimate.setup_work > share * work_left / 3:
            estimate = _Estimate.of(search, trial, rows, has_network=False)
        in_time, limit = max(1.0, share * work_left - estimate.setup_work), _work_limit(search, rows)
        rounds = min(in_time, limit) / estimate.round_work
        reach = min(estimate.reach, _RATE_OF_ONE_ROUND * rounds**0.5)
        rate = hurried_rate(estimate.options.learning_rate, reach, rounds)
        options = estimate.options.updated({"learning_rate": rate} | problem.config.options)
        ends = started + share * (deadline - started)

        def is_late(*_: object, ends: float = ends) -> bool:
            check()
            return time.monotonic() > ends

        fit = problem.objective.fit(fold, options, threads, is_late, limit)
        was_hurried = is_late() or in_time < min(limit, estimate.work(0) - estimate.setup_work)
        done[trial.number] = Promoted(fit, time.monotonic() - started, was_hurried)
    return done


def _work_limit(search: Search, rows: int) -> float:
    return search.problem.work_limit(True, rows / search.problem.fold_rows)


def work_speed(search: Search, threads: int) -> float:
    """The work that all threads do in a second, judged by the trial that spent least time on other things."""
    return max(trial.work / trial.seconds for trial in search.candidates) * threads**0.8


def _with_more_rows(sample: Dataset, train: Dataset, share: float) -> Dataset:
    is_kept = np.zeros(len(train), bool)
    is_kept[encoded_rows(train).searchsorted(encoded_rows(sample))] = True
    others = np.flatnonzero(~is_kept)
    is_kept[others[sample_rows(len(others), round(share * len(train)) - len(sample))]] = True
    return train.take(np.flatnonzero(is_kept))
