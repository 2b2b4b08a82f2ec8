"""Which options each trial has: the default options, then the starting points, then what Optuna draws."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of a progress bar that we never show
    import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from gbmtune.config import Config, Range
from gbmtune.metrics import Metric
from gbmtune.options import GBMOptions
from gbmtune.records import Trial
from gbmtune.tuning import policy

_LEAST_FOR_IMPORTANCE = 4


def distributions(config: Config) -> dict[str, BaseDistribution]:
    """The search space as Optuna's distributions. An option that the user has fixed is not searched."""
    found: dict[str, BaseDistribution] = {}
    for name, values in config.search.space.items():
        if name in config.options:
            continue
        if not isinstance(values, Range):
            found[name] = CategoricalDistribution(values)
        elif isinstance(getattr(GBMOptions().updated({name: values.low}), name), int):
            found[name] = IntDistribution(int(values.low), int(values.high), log=values.log)
        else:
            found[name] = FloatDistribution(values.low, values.high, log=values.log)
    return found


def nearest_point(options: GBMOptions, space: Mapping[str, BaseDistribution]) -> dict[str, Any] | None:
    """The point of the space that stands for these options, or None if one of them is not among its choices."""
    point = {}
    for name, distribution in space.items():
        value = getattr(options, name)
        if isinstance(distribution, IntDistribution | FloatDistribution) and value is not None:
            point[name] = min(max(value, distribution.low), distribution.high)
        elif isinstance(distribution, CategoricalDistribution) and value in distribution.choices:
            point[name] = value
        else:
            return None
    return point


def _new_study() -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce the study
    try:
        return optuna.create_study()
    finally:
        optuna.logging.set_verbosity(verbosity)


class Sampler:
    """An Optuna study in memory. A continued search rebuilds it by replaying the recorded trials."""

    def __init__(self, config: Config, metric: Metric) -> None:
        self._config = config
        self._metric = metric
        self._space = distributions(config)
        self._study = _new_study()
        self._unplaced: set[int] = set()

    def ask(self, number: int, recorded: Trial | None) -> dict[str, Any]:
        """The changes for this trial. Call it for every number in turn."""
        starts = self._config.starts
        changes = recorded.changes if recorded else starts[number] if number < len(starts) else None
        if changes is not None:
            point = nearest_point(self._config.trial_options(number, changes), self._space)
            if point is None:
                self._unplaced.add(number)
                self._study.add_trial(optuna.trial.create_trial(state=TrialState.FAIL))
                return changes
            self._study.enqueue_trial(point)
        # A seed for each trial, so that its draw does not depend on how many were made in this process.
        seed = int(np.random.SeedSequence([self._config.seed, number]).generate_state(1)[0])
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=self._config.search.random_trials)
        drawn = self._study.ask(self._space).params
        return drawn if changes is None else changes

    def tell(self, trial: Trial) -> None:
        if trial.number in self._unplaced:
            return
        if trial.score is None:
            self._study.tell(trial.number, state=TrialState.FAIL)
        else:
            loss = policy.loss_of(trial.score, self._metric)
            self._study.tell(trial.number, policy.sampler_value(loss, trial.work, self._config.search.cost))


def option_importances(trials: list[Trial], config: Config, metric: Metric) -> dict[str, float]:
    """How much each searched option mattered to the score, in shares of one. Empty when too few trials differ."""
    space = distributions(config)
    study = _new_study()
    for trial in trials:
        point = nearest_point(config.trial_options(trial.number, trial.changes), space)
        if point and trial.score is not None:
            loss = policy.loss_of(trial.score, metric)
            study.add_trial(optuna.trial.create_trial(params=point, distributions=space, value=loss))
    if len({trial.value for trial in study.get_trials(deepcopy=False)}) < _LEAST_FOR_IMPORTANCE:
        return {}
    return optuna.importance.get_param_importances(study)
