"""From a search's candidates to the final model, and its one scoring on the test rows."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.data.distributions import Distributions
from gbmtune.engine.threads import over_ranges
from gbmtune.features.fold import Fold
from gbmtune.interrupts import raise_if_set, stoppable_pool, wait_for
from gbmtune.model.intervals import adaptive_intervals
from gbmtune.model.model import Model
from gbmtune.model.scorers import stored_metric
from gbmtune.model.training import validated
from gbmtune.options import GBMOptions
from gbmtune.tuning.blend import Blender
from gbmtune.tuning.full_size import MOST_MEMBERS, affordable_fold, fit_full_size, full_size_seconds, work_speed
from gbmtune.tuning.naive import Naive, better_naive, in_blocks
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import CONSTANT, NAIVE, UNTUNED, Trial
from gbmtune.tuning.search import Search
from gbmtune.tuning.verdict import Verdict, compare, constant_model, score_model

_LARGE = 10**6  # values in a table on which threads serve one fit as well as they serve several
_FULL_SIZE_SHARE = 0.7  # of a time budget, at most: the rest is for the search on the sample
_SCORING_WORK = 1.5e9  # for the intervals and the verdict of a large table
_LEARNING_CURVE = 0.06  # errors typically fall as the rows to this power, so a refit errs less than its folds did


@dataclass(frozen=True)
class FinalModel:
    model: Model  # the one to ship
    scored: Model  # the one that the test rows scored; `model` is its recipe fitted on those rows too, or itself
    blend: dict[int, float]  # its trials, by number, with their weights
    refitted: bool
    oof: Array  # the blend's raw scores for the validation rows
    rows: int  # that `model` learned from
    scored_rows: int
    options: dict[int, GBMOptions] = field(default_factory=dict)  # of the members that grew with a large table
    verdict: Verdict | None = None  # None without test rows
    test_scores: dict[str, float] = field(default_factory=dict)
    naive: Naive | None = None  # what a forecast's verdict compares it with


class _Made(NamedTuple):
    final: FinalModel  # not yet tested
    untuned: Model | None
    fold: Fold  # for the constant to learn from


def final_model_seconds(search: Search, threads: int, seconds_left: float, seconds_in_all: float) -> float:
    """The time to keep for `make_final_model`, with a margin: the search overruns it a little."""
    if not search.candidates or seconds_left == math.inf:
        return 0.0
    if search.problem.is_sampled:
        return min(2 * full_size_seconds(search, threads) + _scoring_seconds(search), _FULL_SIZE_SHARE * seconds_in_all)
    trials = search.candidates[: search.problem.config.final.blend]
    if 1.3 * _refit_seconds(search, trials, threads) + 0.3 > seconds_left:  # only now is it worth choosing the members
        trials = [search.trials[number] for number in search.choose(search.candidates, len(trials))]
    return 1.3 * _refit_seconds(search, trials, threads) + 0.3


def _scoring_seconds(search: Search) -> float:
    return _SCORING_WORK / work_speed(search, 1)


def _refit_seconds(search: Search, trials: Sequence[Trial], threads: int) -> float:
    """A guess at how long these trials and the baseline take to refit side by side, from how long their folds took."""
    problem = search.problem
    if not problem.config.final.refit or not trials:
        return 0.0
    fits = [(trial, len(problem.dataset)) for trial in [*trials, *(t for t in _untuned(search) if [t] != trials)]]
    fits += [(trial, len(problem.table.dataset)) for trial in trials if problem.has_test_share]
    seconds = [trial.seconds / len(trial.fold_scores) * (rows / problem.fold_rows) ** 1.5 for trial, rows in fits]
    return max(*seconds, sum(seconds) / threads)


def make_final_model(search: Search, threads: int, seconds_left: float = math.inf) -> FinalModel:
    """Short of time, the blend shrinks and, at the last, the best trial's own model is kept as it is."""
    problem, deadline = search.problem, time.monotonic() + seconds_left
    with stoppable_pool(threads) as (pool, stop):
        check = partial(raise_if_set, stop)
        if problem.is_sampled:
            made = wait_for(pool.submit(_promoted, search, threads, deadline - _scoring_seconds(search), check))
        else:
            made = _refitted(search, threads, seconds_left, pool, check) if problem.config.final.refit else None
        final, untuned, fold = made or wait_for(pool.submit(_as_validated, search))
        if (test := problem.test) is None:
            return final
        model, baselines = final.scored, {UNTUNED: untuned} if untuned else {}
        scores = pool.submit(score_model, model, test, problem.metric)
        scoring = model.options.updated(model.metric_options)
        baselines[CONSTANT] = wait_for(pool.submit(constant_model, fold, scoring, problem.metric))
        naive = better_naive(baselines[CONSTANT], test, problem.metric) if test.schema.history else None
        if naive:
            baselines[NAIVE], test = naive.model, in_blocks(test, model, naive.model)
        verdict = wait_for(pool.submit(compare, model, baselines, test, problem.config.seed, problem.metric))
        tested = replace(model, test_scores=wait_for(scores))
    shipped = tested if final.model is model else replace(final.model, test_scores=tested.test_scores)
    if naive and not final.refitted and problem.has_test_share:
        shipped = _with_history(shipped, problem.table.dataset)
    return replace(final, model=shipped, scored=tested, verdict=verdict, test_scores=tested.test_scores, naive=naive)


def _refitted(
    search: Search, threads: int, seconds_left: float, pool: Executor, check: Callable[..., None]
) -> _Made | None:
    problem = search.problem
    for most in range(problem.config.final.blend, 0, -1):
        blend = search.choose(search.candidates, most)
        if _refit_seconds(search, [search.trials[number] for number in blend], threads) <= seconds_left:
            break
    else:
        return None

    def start(blend: dict[int, float], fold: Fold) -> Future[Model]:
        return pool.submit(fit_blend, search, blend, fold, threads, check)

    scored = start(blend, fold := Fold(problem.dataset))
    shipped = start(blend, Fold(problem.table.dataset)) if problem.has_test_share else scored
    untuned = None
    for number in (trial.number for trial in _untuned(search)):
        if number in blend:  # it has been fitted already
            model = wait_for(scored)
            alone = replace(model, members=(model.members[list(blend).index(number)],))
            untuned = _blend_of(search, {number: alone}, {number: 1.0}, fold, search.fits[number].oof, threads)
        else:
            untuned = wait_for(start({number: 1.0}, fold))
    rows = problem.table.dataset.table_rows, problem.dataset.table_rows
    final = FinalModel(wait_for(shipped), wait_for(scored), blend, True, search.blended(blend), *rows)
    return _Made(final, untuned, fold)


def _promoted(search: Search, threads: int, deadline: float, check: Callable[..., None]) -> _Made | None:
    """After a search on a sample: its best trials on all training rows and then, if there is time, on every row."""
    problem, sample, best = search.problem, search.problem.folds[0], search.candidates[0]
    most, now = min(MOST_MEMBERS, problem.config.final.blend), time.monotonic()
    # In time order the held-out rows are the latest, which the shipped model must not lack.
    first_deadline = deadline if problem.dataset.order is None else now + 0.45 * (deadline - now)
    if (fold := affordable_fold(search, best, threads, first_deadline - now)) is None:
        return None
    members = list(dict.fromkeys([best.number, *search.choose(search.candidates, most)]))[:most]
    numbers = dict.fromkeys([*members, *(trial.number for trial in _untuned(search))])
    done = fit_full_size(search, [search.trials[number] for number in numbers], fold, threads, first_deadline, check)

    oofs = {number: done[number].fit.valid_raw for number in members if number in done}
    blender = Blender(done[best.number].fit.model, problem.held_out, problem.metric)
    blend = blender.choose(oofs, most) if len(oofs) > 1 else {best.number: 1.0}
    models = {number: each.fit.model for number, each in done.items()}
    oof = replace(models[best.number], smoothing=search.smoothing(blend)).average(
        (oofs[number] for number in blend), blend.values()
    )
    model = _blend_of(search, models, blend, fold, oof, threads)
    metric = problem.metric
    if done[best.number].was_hurried and metric.loss(model.scores[metric.name]) > metric.loss(best.score):
        return None
    untuned = [
        _blend_of(search, models, {t.number: 1.0}, fold, done[t.number].fit.valid_raw, threads)
        for t in _untuned(search)
        if t.number in done and (not done[t.number].was_hurried or list(blend) == [t.number])
    ]
    options = {number: replace(models[number].options, rounds=models[number].history.best_round) for number in blend}
    final = FinalModel(model, model, blend, True, oof, len(fold.train), len(fold.train), options)

    every, growth = problem.table.dataset, len(problem.table.dataset) / len(fold.train)
    if time.monotonic() + 1.1 * growth * sum(done[number].seconds for number in blend) < deadline:
        fold = Fold(every, None, sample)  # the earlier fold's bins go
        models = {number: problem.objective.fit(fold, each, threads, check).model for number, each in options.items()}
        final = replace(final, model=_blend_of(search, models, blend, fold, oof, threads), rows=len(every))
        if not problem.has_test_share:  # the baseline must have learned from the same rows as the model
            final = replace(final, scored=final.model, scored_rows=final.rows)
            untuned = [
                _blend_of(search, models, {t.number: 1.0}, fold, done[t.number].fit.valid_raw, threads)
                for t in _untuned(search)
                if untuned and t.number in blend
            ]
    return _Made(final, untuned[0] if untuned else None, sample)


def fit_blend(search: Search, blend: dict[int, float], fold: Fold, threads: int, check: Callable[..., None]) -> Model:
    """Fit each of these trials' options on the fold's rows, and add up the forests by weight."""
    problem, numbers, models = search.problem, list(blend), {}
    side_by_side = 1 if fold.train.encoded.size > _LARGE else min(threads, len(blend))

    def fit_member(at: int, _: int) -> None:
        options = search.fitted_options(search.trials[numbers[at]], len(fold.train))
        models[numbers[at]] = problem.objective.fit(fold, options, threads // side_by_side, check).model

    over_ranges(fit_member, len(blend), 1, side_by_side)
    model = _blend_of(search, models, blend, fold, search.blended(blend), threads)
    if model.intervals and fold.train.order is None:  # in time order, drift outweighs the extra rows
        shrinkage = (problem.fold_rows / len(fold.train)) ** _LEARNING_CURVE
        return replace(model, intervals=replace(model.intervals, scores=model.intervals.scores * shrinkage))
    return model


def _blend_of(
    search: Search, models: dict[int, Model], blend: dict[int, float], fold: Fold, oof: Array, threads: int
) -> Model:
    """One model from these, which were fitted on the fold."""
    members = [replace(models[number].members[0], weight=weight) for number, weight in blend.items()]
    if smoothing := search.smoothing(blend):  # TreeSHAP cannot explain an average of probabilities
        members = [replace(member, background=fold.background[:, member.inputs]) for member in members]
    first, distributions = models[next(iter(blend))], Distributions.of(fold.train)
    model = replace(first, members=tuple(members), smoothing=smoothing, distributions=distributions)
    return calibrated(model, oof, search.problem.held_out, threads, search.problem)


def calibrated(model: Model, raw: Array, held_out: Dataset, threads: int = 1, problem: Problem | None = None) -> Model:
    """The model with the threshold, scores and adaptive intervals that these held-out raw scores give."""
    metric = problem.metric if problem else stored_metric(model.metric, model.loss, held_out)
    model = validated(model, raw, held_out, metric, problem.config.threshold if problem else None)
    if model.classes is not None or model.schema.history:
        return model
    return replace(model, intervals=adaptive_intervals(held_out.matrix, model.link(raw), held_out.y, threads))


def _with_history(model: Model, data: Dataset) -> Model:
    """A forecast that is not refitted still starts from the end of these rows, and not from its fold's cutoff."""
    return replace(model, schema=replace(model.schema, history=data.schema.history))


def _as_validated(search: Search) -> _Made:
    """The best trial's own model, which is its first fold's, with intervals from that fold's validation rows."""
    problem, fold, best = search.problem, search.problem.folds[0], search.candidates[0]

    def own_model(trial: Trial) -> Model:
        fit = search.fits[trial.number]
        assert fold.valid is not None
        model = _with_history(replace(fit.model, distributions=Distributions.of(fold.train)), problem.dataset)
        return calibrated(model, fit.oof[:, : len(fold.valid)], fold.valid, problem=problem)

    model, rows = own_model(best), fold.train.table_rows
    final = FinalModel(model, model, {best.number: 1.0}, False, search.fits[best.number].oof, rows, rows)
    return _Made(final, next((model if each is best else own_model(each) for each in _untuned(search)), None), fold)


def _untuned(search: Search) -> list[Trial]:
    """The best starting point, if there is one, and test rows to compare it on."""
    starts = [trial for trial in search.candidates if trial.is_start]
    return starts[:1] if search.problem.test else []
