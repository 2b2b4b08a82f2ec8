"""The trials as Optuna shows them to users: in `result.optuna_study`, and to their callbacks and pruner."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from gbmtune.config.settings import Config
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial
from gbmtune.tuning.space import Study, distributions, optuna

STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def running_means(fold_scores: Sequence[float]) -> dict[int, float]:
    """A trial's intermediate values: its mean score after 1, 2, ... folds."""
    return {done: fmean(fold_scores[:done]) for done in range(1, len(fold_scores) + 1)}


def optuna_study(name: str, config: Config, idle: tuple[str, ...], maximize: bool, trials: Iterable[Trial]) -> Study:
    """Optuna numbers trials by their place, so one that a stopped search never finished appears as failed."""
    study, by_number = Study.new(name, maximize), {trial.number: trial for trial in trials}
    space = _whole_space(config, idle)
    for number in range(max(by_number, default=-1) + 1):
        found = by_number.get(number)
        study.add_trial(_frozen(found, config, space) if found else create_trial(state=TrialState.FAIL))
    return study


class Callbacks:
    """Calls the user's callbacks for each new trial, in the trials' order."""

    def __init__(self, problem: Problem, earlier: Iterable[int]) -> None:
        self._config, self._callbacks, self._earlier = problem.config, problem.supplied.callbacks, set(earlier)
        self._study, self._next = Study.new(problem.name, problem.metric.maximize), 0
        self._space = _whole_space(problem.config, problem.idle_options)

    def catch_up(self, trials: Mapping[int, Trial]) -> bool:
        """Whether a callback has stopped the study."""
        while self._callbacks and not self._study.is_stopped and (trial := trials.get(self._next)):
            self._study.add_trial(_frozen(trial, self._config, self._space))
            for callback in () if trial.number in self._earlier else self._callbacks:
                callback(self._study, deepcopy(self._study.get_trials(deepcopy=False)[-1]))
            self._next += 1
        return self._study.is_stopped


@dataclass(frozen=True)
class PrunerState:
    """The user's pruner, with the trials that one trial is judged against. It travels with that trial's plan."""

    pruner: optuna.pruners.BasePruner
    name: str
    maximize: bool
    earlier: list[FrozenTrial]
    number: int

    def prunes(self, fold_scores: Sequence[float]) -> bool:
        study = Study.new(self.name, self.maximize, pruner=deepcopy(self.pruner))
        study.add_trials(self.earlier)
        for _ in range(len(self.earlier), self.number):  # these may still be running, and Hyperband goes by the number
            study.ask()
        return _report(study.ask(), fold_scores)


class PrunerHistory:
    """Replays ended trials to a copy of the pruner, because some pruners keep notes on each trial."""

    def __init__(self, problem: Problem, pruner: optuna.pruners.BasePruner) -> None:
        self._name, self._maximize = problem.name, problem.metric.maximize
        self._study = Study.new(self._name, self._maximize, pruner=deepcopy(pruner))

    def state(self, seen: Sequence[Trial], number: int) -> PrunerState:
        for trial in seen[len(self._study.get_trials(deepcopy=False)) :]:
            _report(replayed := self._study.ask(), trial.fold_scores)
            self._study.tell(replayed, trial.score if trial.state == "complete" else None, STATES[trial.state])
        earlier = self._study.get_trials(deepcopy=False)
        return PrunerState(deepcopy(self._study.pruner), self._name, self._maximize, earlier, number)


def _report(trial: optuna.Trial, fold_scores: Sequence[float]) -> bool:
    """Whether the pruner would stop the trial after the last of these folds."""
    should_prune = False
    for step, value in running_means(fold_scores).items():
        trial.report(value, step)
        should_prune = trial.should_prune()
    return should_prune


def _whole_space(config: Config, idle: tuple[str, ...]) -> dict[str, BaseDistribution]:
    """The search space, widened to hold the starting points."""
    space = distributions(config, idle)
    starts = [config.trial_options(changes, origin) for origin, changes in config.starts]
    for name, given in space.items():
        values: list[Any] = [getattr(options, name) for options in starts]
        if isinstance(given, CategoricalDistribution):
            space[name] = CategoricalDistribution(list(dict.fromkeys([*given.choices, *values])))
        elif isinstance(given, IntDistribution | FloatDistribution):
            values = [given.low, given.high, *(value for value in values if value is not None)]
            space[name] = type(given)(min(values), max(values), log=given.log and min(values) > 0)
    return space


def _frozen(trial: Trial, config: Config, space: dict[str, BaseDistribution]) -> FrozenTrial:
    options = config.trial_options(trial.changes, trial.origin)
    params = {
        name: value
        for name, given in space.items()
        if (value := getattr(options, name)) is not None or isinstance(given, CategoricalDistribution)
    }
    frozen = create_trial(
        state=STATES[trial.state],
        value=trial.score,
        params=params,
        distributions={name: space[name] for name in params},
        intermediate_values=running_means(trial.fold_scores),
        user_attrs={"origin": trial.origin, "best_rounds": trial.best_rounds},
    )
    frozen.datetime_start = datetime.fromtimestamp(trial.started)
    frozen.datetime_complete = datetime.fromtimestamp(trial.started + trial.seconds)
    return frozen
