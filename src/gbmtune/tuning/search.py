"""The search loop. It knows nothing of MLflow: the caller records what it yields.

Trial n is planned from trials 0 to n - lag alone, and waits for them. The order in which trials end therefore changes
nothing, and a continued search is the uninterrupted one. Where sampled trials are rewarded for what they add to the
blend of the starting points, they also wait for those.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from gbmtune.arrays import Array
from gbmtune.config.settings import Config
from gbmtune.errors import GbmtuneError
from gbmtune.interrupts import TICK_SECONDS
from gbmtune.model.metrics import Metric
from gbmtune.options import GBMOptions
from gbmtune.tuning import policy
from gbmtune.tuning.blend import FEW_ROWS, Blender
from gbmtune.tuning.optuna_study import PrunerHistory
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial, TrialFit, TrialResult
from gbmtune.tuning.strategies import strategies_for
from gbmtune.tuning.strategies.base import Proposal
from gbmtune.tuning.trial import Plan, failed_trial
from gbmtune.tuning.workers import Submit

_MOST_FAILURES = 5
_FEW_ROWS_ROUNDS = 0.75
_BUDGET_SHARE = 0.08  # the most of a time budget for one trial: a trial that is cut off gives nothing


def candidates(trials: Iterable[Trial], config: Config, metric: Metric) -> list[Trial]:
    """The trials that the final model may draw on, best first. A trial that drops out never comes back."""
    ranked, most = policy.best_first(list(trials), metric), config.search.candidates
    helpful = sorted((trial for trial in ranked if trial.fold_gains), key=lambda t: (-fmean(t.fold_gains), t.number))
    return [trial for trial in ranked if trial.is_start or trial in ranked[:most] or trial in helpful[:most]]


def needed(trials: Iterable[Trial], problem: Problem) -> list[Trial]:
    """The recorded trials whose fits a continued search must fetch."""
    return candidates(trials, problem.config, problem.metric)


def outdated(trials: Iterable[Trial], problem: Problem) -> set[int]:
    """The recorded trials that must run again: those that a tighter budget cut short, and all planned from them."""
    by_number, limit = {trial.number: trial for trial in trials}, _budget_limit(problem)
    shortened = {number for number, trial in by_number.items() if (trial.budget_limit or math.inf) < limit}
    return shortened | {number for number in by_number if _seen(number, problem) > min(shortened, default=math.inf)}


def _seen(number: int, problem: Problem) -> int:
    """How many of the first trials this one is planned from, and waits for."""
    search, starts = problem.config.search, len(problem.config.starts)
    return max(number - search.lag + 1, starts if search.reward == "blend" and number >= starts else 0)


def _budget_limit(problem: Problem) -> float:
    """The work that the time budget allows one fit. A unit of work is about a nanosecond."""
    return (
        1e9
        * (problem.config.time_budget or math.inf)
        * _BUDGET_SHARE
        / (2 if problem.is_sampled else len(problem.folds))
    )


class Search:
    """The trials so far, with the bulky results of the candidates only."""

    def __init__(
        self, problem: Problem, trials: Iterable[Trial] = (), fits: Mapping[int, TrialFit] | None = None
    ) -> None:
        self.problem = problem
        self.trials = {trial.number: trial for trial in trials}
        self.fits = dict(fits or {})
        self.total = max(problem.config.trials, max(self.trials, default=-1) + 1)
        self._blends: dict[tuple[int, ...], dict[int, float]] = {}
        self._pruner = problem.supplied.pruner and PrunerHistory(problem, problem.supplied.pruner)
        self._keep_candidates()

    def options(self, trial: Trial) -> GBMOptions:
        """The options that reproduce the trial."""
        options = replace(self.problem.options(trial.changes, trial.origin), rounds=trial.rounds).updated(trial.hurried)
        return replace(options, network_share=0.0) if trial.skipped_network else options

    def fitted_options(self, trial: Trial, rows: int | None = None) -> GBMOptions:
        """The trial's options for a fit without validation rows, by default on the whole table.

        More rows bear more trees, but a `rounds` that the user has fixed stays a limit. A classifier of few rows gets
        fewer: its folds' best rounds are late by luck, and a late round costs it much more than an early one.
        """
        problem = self.problem
        growth = (rows or len(problem.table.dataset)) / problem.fold_rows if problem.config.final.refit else 1
        if problem.config.final.refit and problem.dataset.target.labels and len(problem.dataset) < FEW_ROWS:
            growth *= _FEW_ROWS_ROUNDS
        rounds = round(fmean(trial.best_rounds) * growth)
        most = trial.rounds if "rounds" in problem.config.options else math.inf
        return replace(self.options(trial), rounds=int(max(1, min(rounds, most))))

    def choose(self, trials: Sequence[Trial], most: int) -> dict[int, float]:
        """The weights of the best blend of these candidates, whose first is the best."""
        if (key := (most, *(trial.number for trial in trials))) not in self._blends:
            self._blends[key] = self._choose(trials, most)
        return self._blends[key]

    def _choose(self, trials: Sequence[Trial], most: int) -> dict[int, float]:
        best = self.fits[trials[0].number].model
        # Raw scores of different losses are on different scales.
        oofs = {
            t.number: fit.oof for t in trials if (fit := self.fits[t.number]).model.options.loss == best.options.loss
        }
        if most == 1 or len(oofs) == 1:
            return {trials[0].number: 1.0}
        return Blender(best, self.problem.held_out, self.problem.metric).choose(oofs, most)

    def blended(self, blend: Mapping[int, float]) -> Array:
        """A blend's out-of-fold raw scores."""
        model = replace(self.fits[next(iter(blend))].model, smoothing=self.smoothing(blend))
        return model.average((self.fits[number].oof for number in blend), blend.values())

    def smoothing(self, blend: Mapping[int, float]) -> float | None:
        """As by Laplace's rule, n rows never make a blend of classifiers much surer than 1 - 1 / n."""
        data = self.problem.dataset
        return 1 / len(data) if data.target.labels and len(blend) > 1 else None

    @cached_property
    def _starting_blend(self) -> Array | None:
        """What sampled trials try to add to. It is asked for only once the starting points have ended."""
        problem, starts = self.problem, [trial for trial in self.candidates if trial.is_start]
        losses = {options.loss for options in problem.config.extreme_options()}
        if problem.config.search.reward == "score" or not starts or len(losses) > 1:
            return None
        return self.blended(self.choose(starts, len(starts)))

    def _with_gains(self, trial: Trial) -> Trial:
        """A starting point is told to the strategies on the same scale as the trials that follow it."""
        if self.problem.config.search.reward == "score" or not trial.is_start or trial.number not in self.fits:
            return trial
        blend, fit = self._starting_blend, self.fits[trial.number]
        return (
            trial
            if blend is None
            else replace(trial, fold_gains=self.problem.objective.gains(fit.model, blend, fit.oof))
        )

    def run(self, submit: Submit) -> Iterator[TrialResult | None]:
        """Yield each trial as it ends, and None ten times a second between them, so that the caller can stop."""
        problem, strategies = self.problem, strategies_for(self.problem)
        running: dict[Future[TrialResult], Plan] = {}
        number = told = 0
        while len(self.trials) < self.total:
            while number < self.total and self.trials.keys() >= set(range(told, seen := _seen(number, problem))):
                for earlier in range(told, seen) if number >= len(problem.config.starts) else ():
                    trial, told = self._with_gains(self.trials[earlier]), earlier + 1
                    for strategy in strategies:
                        strategy.tell(trial)
                if (strategy_left := next((each for each in strategies if not each.done()), None)) is None:
                    self.total = max(number, max(self.trials) + 1)
                    break
                proposal = strategy_left.ask(number, self.trials.get(number))
                if number not in self.trials:
                    plan = self._plan(number, proposal)
                    running[submit(plan)] = plan
                number += 1
            if not running:  # no strategy has more to propose
                return
            ended, _ = wait(running, TICK_SECONDS, FIRST_COMPLETED)
            if not ended:
                yield None
            for future in ended:
                if future.cancelled():
                    raise GbmtuneError("The cluster dropped a trial; its scheduler has probably stopped.")
                plan, error = running.pop(future), future.exception()
                result = failed_trial(plan, error, time.time()) if error else future.result()
                self._add(result)
                yield result
                self._check_failures(result.trial)

    def _plan(self, number: int, proposal: Proposal) -> Plan:
        config = self.problem.config
        is_start = proposal.origin != "sampled"
        seen = [self.trials[earlier] for earlier in range(_seen(number, self.problem))]
        blend = None if is_start else self._starting_blend
        may_prune = not is_start and any(trial.state == "complete" for trial in seen)  # one must be left to win
        limit = min(self.problem.work_limit(is_start), _budget_limit(self.problem))
        usual = policy.work_limit(config.search.work_limit, self.problem.cells, is_start)
        pruning = config.search.pruning if may_prune and not self._pruner else None
        return Plan(
            number,
            *proposal,
            self.problem.options(proposal.changes, proposal.origin),
            self.problem.work_limit(is_start),
            _budget_limit(self.problem),
            policy.pruning_thresholds(seen, self.problem.metric, pruning, blend is not None),
            blend,
            policy.leader_shifts(seen, self.problem.metric),
            self._pruner.state(seen, number).prunes if self._pruner and may_prune else None,
            may_hurry=limit < usual and "learning_rate" not in config.options,
        )

    def _add(self, result: TrialResult) -> None:
        self.trials[result.trial.number] = result.trial
        if result.fit is not None:
            self.fits[result.trial.number] = result.fit
        self._keep_candidates()

    def _keep_candidates(self) -> None:
        chosen = candidates(self.trials.values(), self.problem.config, self.problem.metric)
        # While a damaged trial runs again, its place falls to another, whose results were never kept.
        self.candidates = [trial for trial in chosen if trial.number in self.fits]
        self.fits = {trial.number: self.fits[trial.number] for trial in self.candidates}

    def _check_failures(self, latest: Trial) -> None:
        """Give up when failing is the rule: the cause is then not one trial's options."""
        if latest.state == "failed":
            failed = sum(trial.state == "failed" for trial in self.trials.values())
            if failed == self.total or failed >= max(_MOST_FAILURES, len(self.trials) / 2):
                raise GbmtuneError(f"{failed} of {len(self.trials)} trials failed, the last with {latest.error}")
