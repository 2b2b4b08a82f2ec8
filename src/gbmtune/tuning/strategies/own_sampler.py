"""The user's Optuna sampler. It sees the trials' scores and states, as it would in a study of its own."""

from gbmtune.errors import InputError
from gbmtune.tuning.optuna_study import STATES, running_means
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial
from gbmtune.tuning.space import Study, distributions, frozen_trial, optuna
from gbmtune.tuning.strategies.base import Proposal, Strategy


class OwnSampler(Strategy):
    def __init__(self, problem: Problem) -> None:
        self._config, self._space = problem.config, distributions(problem.config, problem.idle_options)
        self._study = Study.new(problem.name, problem.metric.maximize, problem.supplied.sampler)
        self._running: dict[int, optuna.Trial] = {}

    def ask(self, number: int, recorded: Trial | None) -> Proposal:
        """It draws for recorded trials too, so that a seeded sampler goes on where it was, and repeats nothing."""
        try:
            drawn = self._study.ask(self._space)
        except ValueError as error:
            raise InputError(
                f"The sampler cannot draw from search.space ({', '.join(self._space)}): {error}"
            ) from error
        if recorded and recorded.changes != drawn.params:
            self._study.tell(drawn, state=STATES["failed"])
        else:
            self._running[number] = drawn
        return Proposal("sampled", drawn.params)

    def tell(self, trial: Trial) -> None:
        if drawn := self._running.pop(trial.number, None):
            for step, value in running_means(trial.fold_scores).items():
                drawn.report(value, step)
            self._study.tell(drawn, trial.score if trial.state == "complete" else None, STATES[trial.state])
        elif trial.score is not None and (frozen := frozen_trial(trial, trial.score, self._config, self._space)):
            self._study.add_trial(frozen)

    def done(self) -> bool:
        return self._study.is_stopped
