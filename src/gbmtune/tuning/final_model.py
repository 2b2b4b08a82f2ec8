"""From a search's candidates to the final model, and its one scoring on the test rows."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial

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
from gbmtune.tuning.naive import Naive, better_naive, in_blocks
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import CONSTANT, NAIVE, UNTUNED, Trial, TrialFit
from gbmtune.tuning.search import Search
from gbmtune.tuning.verdict import Verdict, compare, constant_model, score_model

_LARGE = 10**6  # values in a table on which threads serve one fit as well as they serve several
_LEARNING_CURVE = 0.06  # errors typically fall as the rows to this power, so a refit errs less than its folds did


@dataclass(frozen=True)
class FinalModel:
    model: Model  # the one to ship
    scored: Model  # the one that the test rows scored; `model` is its recipe fitted on those rows too, or itself
    blend: dict[int, float]  # its trials, by number, with their weights
    refitted: bool
    verdict: Verdict | None = None  # None without test rows
    test_scores: dict[str, float] = field(default_factory=dict)
    naive: Naive | None = None  # what a forecast's verdict compares it with


def final_model_seconds(search: Search, threads: int) -> float:
    """The time to keep for `make_final_model`, with a margin: the search overruns it a little."""
    return 1.3 * _refit_seconds(search, search.candidates[: search.problem.config.final.blend], threads) + 0.3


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
    problem = search.problem
    for most in range(problem.config.final.blend, 0, -1):
        blend = search.choose(search.candidates, most)
        if in_time := _refit_seconds(search, [search.trials[number] for number in blend], threads) <= seconds_left:
            break
    refitted = problem.config.final.refit and in_time
    trained_on = problem.dataset if refitted else problem.folds[0].train

    with stoppable_pool(threads) as (pool, stop):

        def start(blend: dict[int, float], fold: Fold) -> Future[Model]:
            if refitted:
                return pool.submit(fit_blend, search, blend, fold, threads, partial(raise_if_set, stop))
            return pool.submit(_as_validated, problem, search.fits[next(iter(blend))])

        scored = start(blend, fold := Fold(trained_on))
        if (test := problem.test) is None:
            return FinalModel(wait_for(scored), scored.result(), blend, refitted)
        shipped = start(blend, Fold(problem.table.dataset)) if refitted and problem.has_test_share else scored
        baselines = {}
        for trial in _untuned(search):
            baselines[UNTUNED] = scored if list(blend) == [trial.number] else start({trial.number: 1.0}, fold)
        model = wait_for(scored)
        scoring = model.options.updated(model.metric_options)
        baselines[CONSTANT] = pool.submit(constant_model, fold.train, scoring, problem.metric)
        scores = pool.submit(score_model, model, test, problem.metric)
        others = {name: wait_for(future) for name, future in baselines.items()}
        naive = better_naive(others[CONSTANT], test, problem.metric) if test.schema.history else None
        if naive:
            others[NAIVE], test = naive.model, in_blocks(test, model, naive.model)
        verdict = pool.submit(compare, model, others, test, problem.config.seed, problem.metric)
        tested = replace(model, test_scores=wait_for(scores))
        to_ship = tested if shipped is scored else replace(wait_for(shipped), test_scores=tested.test_scores)
        if naive and not refitted and problem.has_test_share:
            to_ship = _with_history(to_ship, problem.table.dataset)
        return FinalModel(to_ship, tested, blend, refitted, wait_for(verdict), tested.test_scores, naive)


def fit_blend(search: Search, blend: dict[int, float], fold: Fold, threads: int, check: Callable[..., None]) -> Model:
    """Fit each of these trials' options on the fold's rows, and add up the forests by weight."""
    problem, numbers, models = search.problem, list(blend), {}
    side_by_side = 1 if fold.train.encoded.size > _LARGE else min(threads, len(blend))

    def fit_member(at: int, _: int) -> None:
        options = search.fitted_options(search.trials[numbers[at]], len(fold.train))
        models[numbers[at]] = problem.objective.fit(fold, options, threads // side_by_side, check).model

    over_ranges(fit_member, len(blend), 1, side_by_side)
    members = [replace(models[number].members[0], weight=weight) for number, weight in blend.items()]
    if smoothing := search.smoothing(blend):  # TreeSHAP cannot explain an average of probabilities
        members = [replace(member, background=fold.background[:, member.inputs]) for member in members]
    model = replace(
        models[numbers[0]], members=tuple(members), smoothing=smoothing, distributions=Distributions.of(fold.train)
    )
    model = calibrated(model, search.blended(blend), problem.held_out, threads, problem)
    if model.intervals and fold.train.order is None:  # in time order, drift outweighs the extra rows
        shrinkage = (problem.fold_rows / len(fold.train)) ** _LEARNING_CURVE
        return replace(model, intervals=replace(model.intervals, scores=model.intervals.scores * shrinkage))
    return model


def calibrated(model: Model, raw: Array, held_out: Dataset, threads: int = 1, problem: Problem | None = None) -> Model:
    """The model with the threshold, scores and adaptive intervals that these held-out raw scores give."""
    metric = problem.metric if problem else stored_metric(model.metric, model.loss, held_out)
    model = validated(model, raw, held_out, metric, problem.config.threshold if problem else None)
    if model.classes is not None or model.schema.history:
        return model
    return replace(model, intervals=adaptive_intervals(held_out.matrix, model.link(raw), held_out.y, threads))


def _as_validated(problem: Problem, fit: TrialFit) -> Model:
    """A trial's own model, which is its first fold's, with intervals from that fold's validation rows."""
    valid = problem.folds[0].valid
    assert valid is not None
    model = replace(fit.model, distributions=Distributions.of(problem.folds[0].train))
    return calibrated(_with_history(model, problem.dataset), fit.oof[:, : len(valid)], valid, problem=problem)


def _with_history(model: Model, data: Dataset) -> Model:
    """A forecast that is not refitted still starts from the end of these rows, and not from its fold's cutoff."""
    return replace(model, schema=replace(model.schema, history=data.schema.history))


def _untuned(search: Search) -> list[Trial]:
    """The best starting point, if there is one, and test rows to compare it on."""
    starts = [trial for trial in search.candidates if trial.is_start]
    return starts[:1] if search.problem.test else []
