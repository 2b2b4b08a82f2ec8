"""Optuna's tree-structured Parzen estimator, in a study that lives in memory."""

from statistics import fmean

import numpy as np

from gbmtune.tuning.policy import sampler_value
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial
from gbmtune.tuning.space import Study, distributions, frozen_trial, optuna
from gbmtune.tuning.strategies.base import Proposal, Strategy


class TPE(Strategy):
    def __init__(self, problem: Problem) -> None:
        self._config, self._metric = problem.config, problem.metric
        self._space, self._study = distributions(self._config, problem.idle_options), Study.new()
        self._running: dict[int, optuna.Trial] = {}

    def ask(self, number: int, recorded: Trial | None) -> Proposal:
        if recorded:
            self._study.enqueue_trial(recorded.changes)
        # A seed for each trial, so that its draw does not depend on how many were made in this process.
        seed = int(np.random.SeedSequence([self._config.seed, number]).generate_state(1)[0])
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._config.search.random_trials)
        self._running[number] = drawn = self._study.ask(self._space)
        return Proposal("sampled", drawn.params)

    def tell(self, trial: Trial) -> None:
        drawn = self._running.pop(trial.number, None)
        if trial.score is None:
            if drawn:
                self._study.tell(drawn, state=optuna.trial.TrialState.FAIL)
            return
        loss = 1 - fmean(trial.fold_gains) if trial.fold_gains else self._metric.loss(trial.score)
        value = sampler_value(loss, trial.work, self._config.search.cost)
        if drawn:
            self._study.tell(drawn, value)
        elif frozen := frozen_trial(trial, value, self._config, self._space):
            self._study.add_trial(frozen)
