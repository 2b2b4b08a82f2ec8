"""From a search's candidates to the final model, and its one scoring on the test rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gbmtune.evaluation import Verdict, compare, constant_model, evaluate
from gbmtune.final import calibrated, choose_blend, fit_final, refit_rounds
from gbmtune.model import Model
from gbmtune.options import GBMOptions
from gbmtune.records import CONSTANT, UNTUNED, Trial, TrialFit
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.search import Search
from gbmtune.waiting import patiently, raise_if_set, stoppable_pool


@dataclass(frozen=True)
class Ingredient:
    """A trial, and its weight in a final model."""

    trial: Trial
    options: GBMOptions
    fit: TrialFit
    weight: float


@dataclass(frozen=True)
class Finish:
    model: Model
    recipe: list[Ingredient]
    refitted: bool
    verdict: Verdict | None  # None without test rows
    test_scores: dict[str, float]


def finish_seconds(search: Search, threads: int) -> float:
    """The time to keep for `finish`, with a margin: the search ends only once it has begun to eat into this."""
    return 1.3 * _refit_seconds(search, search.candidates[: search.problem.config.final.blend], threads) + 0.3


def _refit_seconds(search: Search, trials: Sequence[Trial], threads: int) -> float:
    """A guess at how long these trials and the baseline take to refit side by side, from how long their folds took."""
    problem, baseline = search.problem, _untuned(search)
    if not problem.config.final.refit or not trials:
        return 0.0
    fits = trials if trials == baseline else [*trials, *baseline]
    seconds = [trial.seconds / len(trial.fold_scores) / problem.train_share**1.5 for trial in fits]
    return max(*seconds, sum(seconds) / threads)


def finish(search: Search, threads: int, seconds_left: float = math.inf) -> Finish:
    """Short of time, the blend shrinks and, at the last, the best trial's own model is kept as it is."""
    problem, untuned = search.problem, _untuned(search)
    for most in range(problem.config.final.blend, 0, -1):
        recipe = _choose(search, most)
        if in_time := _refit_seconds(search, [each.trial for each in recipe], threads) <= seconds_left:
            break
    refitted = problem.config.final.refit and in_time

    with stoppable_pool(threads) as (pool, stop):

        def build(ingredients: Sequence[Ingredient]) -> Model:
            if refitted:
                return fit_recipe(problem, ingredients, threads, partial(raise_if_set, stop))
            return _as_validated(problem, ingredients[0].fit)

        chosen = pool.submit(build, recipe)
        if problem.test_rows is None:
            return Finish(patiently(chosen), recipe, refitted, None, {})
        baselines = {}
        if untuned:
            won = [each.trial for each in recipe] == untuned
            baselines[UNTUNED] = chosen if won else pool.submit(build, [ingredient(search, untuned[0])])
        model = patiently(chosen)
        trained_on = problem.dataset if refitted else problem.bench.folds[0].train
        baselines[CONSTANT] = pool.submit(constant_model, trained_on, model.options, problem.metric.name)
        test = patiently(pool.submit(problem.test_dataset, trained_on))
        scores = pool.submit(evaluate, model, test)
        rivals = {name: patiently(future) for name, future in baselines.items()}
        verdict = pool.submit(compare, model, rivals, test, problem.config.seed)
        return Finish(model, recipe, refitted, patiently(verdict), patiently(scores))


def fit_recipe(problem: Problem, recipe: Sequence[Ingredient], threads: int, callback: Callable[..., None]) -> Model:
    """Fit each ingredient on all the rows outside the test share, for as many rounds as its folds suggest."""
    members = [
        (replace(each.options, rounds=refit_rounds(each.trial.best_rounds, problem.train_share)), each.weight)
        for each in recipe
    ]
    oof = np.sum([each.weight * each.fit.oof for each in recipe], axis=0), problem.truth
    return fit_final(problem.dataset, members, metric=problem.metric.name, oof=oof, threads=threads, callback=callback)


def _as_validated(problem: Problem, fit: TrialFit) -> Model:
    """A trial's own model, which is its first fold's, with intervals from that fold's validation rows."""
    truth = problem.bench.folds[0].valid
    assert truth is not None
    return calibrated(Model.from_bytes(fit.model_file), fit.oof[:, : len(truth.y)], truth)


def ingredient(search: Search, trial: Trial, weight: float = 1.0) -> Ingredient:
    return Ingredient(trial, search.options(trial), search.fits[trial.number], weight)


def _choose(search: Search, most: int) -> list[Ingredient]:
    best, *others = (ingredient(search, trial) for trial in search.candidates)
    # Raw scores of different losses are on different scales.
    alike = [best, *(each for each in others if each.options.loss == best.options.loss)]
    if most == 1 or len(alike) == 1:
        return [best]
    problem = search.problem
    oofs = [each.fit.oof for each in alike]
    weights = choose_blend(oofs, problem.truth, best.options, problem.metric.name, most)
    return [replace(alike[index], weight=weight) for index, weight in weights.items()]


def _untuned(search: Search) -> list[Trial]:
    """The best starting point, if there is one, and test rows to compare it on."""
    starts = [trial for trial in search.candidates if trial.number < len(search.problem.config.starts)]
    return starts[:1] if search.problem.test_rows is not None else []
