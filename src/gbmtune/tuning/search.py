"""The search loop. It knows nothing of MLflow: the caller records what it yields.

Trial n is planned from trials 0 to n - lag alone, and waits for them. The order in which trials end therefore changes
nothing, and a continued search is the uninterrupted one.
"""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace

from gbmtune.config.settings import Config
from gbmtune.errors import GbmtuneError
from gbmtune.interrupts import TICK_SECONDS
from gbmtune.model.metrics import Metric
from gbmtune.options import GBMOptions
from gbmtune.tuning import policy
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial, TrialFit, TrialResult
from gbmtune.tuning.strategies import strategies_for
from gbmtune.tuning.strategies.base import Proposal
from gbmtune.tuning.trial import Plan, failed_trial
from gbmtune.tuning.workers import Submit

_MOST_FAILURES = 5
_BUDGET_SHARE = 0.08  # the most of a time budget for one trial: a trial that is cut off gives nothing


def candidates(trials: Iterable[Trial], config: Config, metric: Metric) -> list[Trial]:
    """The trials that the final model may draw on, best first. A trial that drops out never comes back."""
    ranked = policy.best_first(list(trials), metric)
    return [t for rank, t in enumerate(ranked) if rank < config.search.candidates or t.is_start]


class Search:
    """The trials so far, with the bulky results of the candidates only."""

    def __init__(
        self, problem: Problem, trials: Iterable[Trial] = (), fits: Mapping[int, TrialFit] | None = None
    ) -> None:
        self.problem = problem
        self.trials = {trial.number: trial for trial in trials}
        self.fits = dict(fits or {})
        self.total = max(problem.config.trials, max(self.trials, default=-1) + 1)
        self._keep_candidates()

    def options(self, trial: Trial) -> GBMOptions:
        """The options that reproduce the trial."""
        return replace(self.problem.config.trial_options(trial.changes, trial.origin), rounds=trial.rounds)

    def run(self, submit: Submit) -> Iterator[TrialResult | None]:
        """Yield each trial as it ends, and None ten times a second between them, so that the caller can stop."""
        lag = self.problem.config.search.lag
        strategies = strategies_for(self.problem.config, self.problem.metric)
        running: dict[Future[TrialResult], Plan] = {}
        number = 0
        while len(self.trials) < self.total:
            while number < self.total and (number < lag or number - lag in self.trials):
                for strategy in strategies if number >= lag else ():
                    strategy.tell(self.trials[number - lag])
                proposal = next(each for each in strategies if not each.done()).ask(number, self.trials.get(number))
                if number not in self.trials:
                    plan = self._plan(number, proposal)
                    running[submit(plan)] = plan
                number += 1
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
        seen = [self.trials[earlier] for earlier in range(number - config.search.lag + 1)]
        work_limit = policy.work_limit(config.search.work_limit, self.problem.cells, is_start)
        if config.time_budget:  # a unit of work is about a nanosecond
            work_limit = min(work_limit or math.inf, 1e9 * config.time_budget * _BUDGET_SHARE / len(self.problem.folds))
        return Plan(
            number,
            *proposal,
            config.trial_options(proposal.changes, proposal.origin),
            work_limit,
            {} if is_start else policy.pruning_thresholds(seen, self.problem.metric, config.search.pruning),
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
