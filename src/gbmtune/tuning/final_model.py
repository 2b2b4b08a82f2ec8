"""From a search's candidates to the final model, and its one scoring on the test rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.engine.threads import over_ranges
from gbmtune.features.fold import Fold
from gbmtune.interrupts import raise_if_set, stoppable_pool, wait_for
from gbmtune.model.intervals import adaptive_intervals
from gbmtune.model.model import Model
from gbmtune.model.training import fit, validated
from gbmtune.options import GBMOptions
from gbmtune.tuning.blend import choose_blend
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import CONSTANT, UNTUNED, Trial, TrialFit
from gbmtune.tuning.search import Search
from gbmtune.tuning.verdict import Verdict, compare, constant_model, score_model

_LARGE = 10**6  # values in a table on which threads serve one fit as well as they serve several


@dataclass(frozen=True)
class WeightedTrial:
    """A trial, and its weight in a final model."""

    trial: Trial
    options: GBMOptions
    fit: TrialFit
    weight: float


@dataclass(frozen=True)
class FinalModel:
    model: Model
    recipe: list[WeightedTrial]
    refitted: bool
    verdict: Verdict | None  # None without test rows
    test_scores: dict[str, float]


def final_model_seconds(search: Search, threads: int) -> float:
    """The time to keep for `make_final_model`, with a margin: the search overruns it a little."""
    return 1.3 * _refit_seconds(search, search.candidates[: search.problem.config.final.blend], threads) + 0.3


def _refit_seconds(search: Search, trials: Sequence[Trial], threads: int) -> float:
    """A guess at how long these trials and the baseline take to refit side by side, from how long their folds took."""
    problem, baseline = search.problem, _untuned(search)
    if not problem.config.final.refit or not trials:
        return 0.0
    fits = trials if trials == baseline else [*trials, *baseline]
    seconds = [trial.seconds / len(trial.fold_scores) / problem.train_share**1.5 for trial in fits]
    return max(*seconds, sum(seconds) / threads)


def make_final_model(search: Search, threads: int, seconds_left: float = math.inf) -> FinalModel:
    """Short of time, the blend shrinks and, at the last, the best trial's own model is kept as it is."""
    problem, untuned = search.problem, _untuned(search)
    for most in range(problem.config.final.blend, 0, -1):
        recipe = _choose(search, most)
        if in_time := _refit_seconds(search, [each.trial for each in recipe], threads) <= seconds_left:
            break
    refitted = problem.config.final.refit and in_time

    with stoppable_pool(threads) as (pool, stop):

        def build(trials: Sequence[WeightedTrial]) -> Model:
            if refitted:
                return fit_recipe(problem, trials, threads, partial(raise_if_set, stop))
            return _as_validated(problem, trials[0].fit)

        chosen = pool.submit(build, recipe)
        if (test := problem.test) is None:
            return FinalModel(wait_for(chosen), recipe, refitted, None, {})
        baselines = {}
        if untuned:
            won = [each.trial for each in recipe] == untuned
            baselines[UNTUNED] = chosen if won else pool.submit(build, [weighted_trial(search, untuned[0])])
        model = wait_for(chosen)
        trained_on = problem.dataset if refitted else problem.folds[0].train
        baselines[CONSTANT] = pool.submit(constant_model, trained_on, model.options, problem.metric.name)
        scores = pool.submit(score_model, model, test)
        rivals = {name: wait_for(future) for name, future in baselines.items()}
        verdict = pool.submit(compare, model, rivals, test, problem.config.seed)
        return FinalModel(model, recipe, refitted, wait_for(verdict), wait_for(scores))


def fit_recipe(problem: Problem, recipe: Sequence[WeightedTrial], threads: int, callback: Callable[..., None]) -> Model:
    """Fit each trial's options on all the rows outside the test share, and blend the forests by weight."""
    fold, fitted = Fold(problem.dataset), {}
    side_by_side = 1 if problem.dataset.encoded.size > _LARGE else min(threads, len(recipe))

    def fit_member(at: int, _: int) -> None:
        rounds = round(float(np.mean(recipe[at].trial.best_rounds)) / problem.train_share)  # more rows bear more trees
        options = replace(recipe[at].options, rounds=max(1, rounds))
        fitted[at] = fit(fold, options, metric=problem.metric.name, threads=threads // side_by_side, callback=callback)

    over_ranges(fit_member, len(recipe), 1, side_by_side)
    members = tuple(replace(fitted[at].model.members[0], weight=each.weight) for at, each in enumerate(recipe))
    oof = np.sum([each.weight * each.fit.oof for each in recipe], axis=0)
    return calibrated(replace(fitted[0].model, members=members), oof, problem.held_out, threads)


def calibrated(model: Model, raw: Array, held_out: Dataset, threads: int = 1) -> Model:
    """The model with the threshold, scores and adaptive intervals that these held-out raw scores give."""
    model = validated(model, raw, held_out)
    if model.classes is not None:
        return model
    return replace(model, intervals=adaptive_intervals(held_out.matrix, model.loss.link(raw), held_out.y, threads))


def _as_validated(problem: Problem, fit: TrialFit) -> Model:
    """A trial's own model, which is its first fold's, with intervals from that fold's validation rows."""
    valid = problem.folds[0].valid
    assert valid is not None
    return calibrated(fit.model, fit.oof[:, : len(valid)], valid)


def weighted_trial(search: Search, trial: Trial, weight: float = 1.0) -> WeightedTrial:
    return WeightedTrial(trial, search.options(trial), search.fits[trial.number], weight)


def _choose(search: Search, most: int) -> list[WeightedTrial]:
    best, *others = (weighted_trial(search, trial) for trial in search.candidates)
    # Raw scores of different losses are on different scales.
    alike = [best, *(each for each in others if each.options.loss == best.options.loss)]
    if most == 1 or len(alike) == 1:
        return [best]
    problem = search.problem
    oofs = [each.fit.oof for each in alike]
    weights = choose_blend(oofs, problem.held_out, best.options, problem.metric.name, most)
    return [replace(alike[index], weight=weight) for index, weight in weights.items()]


def _untuned(search: Search) -> list[Trial]:
    """The best starting point, if there is one, and test rows to compare it on."""
    starts = [trial for trial in search.candidates if trial.is_start]
    return starts[:1] if search.problem.test else []
