"""The search space and the trials, in Optuna's terms."""

import warnings
from contextlib import suppress
from threading import Lock
from typing import Any, Self

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, of a progress bar that we never show
    import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from gbmtune.config.settings import Config, Range
from gbmtune.model.metrics import Metric
from gbmtune.options import GBMOptions
from gbmtune.tuning.records import Trial

_LEAST_FOR_IMPORTANCE = 4
_VERBOSITY = Lock()


def distributions(config: Config, idle: tuple[str, ...] = ()) -> dict[str, BaseDistribution]:
    """The search space as Optuna's distributions. An option that the user has fixed is not searched."""
    found: dict[str, BaseDistribution] = {}
    for name, values in config.search.space.items():
        if name in config.options or name in idle:
            continue
        if not isinstance(values, Range):
            found[name] = CategoricalDistribution(values)
        elif isinstance(getattr(GBMOptions().updated({name: values.low}), name), int):
            found[name] = IntDistribution(int(values.low), int(values.high), log=values.log)
        else:
            found[name] = FloatDistribution(values.low, values.high, log=values.log)
    return found


def frozen_trial(
    trial: Trial, value: float, config: Config, space: dict[str, BaseDistribution]
) -> optuna.trial.FrozenTrial | None:
    """The trial at the nearest point of the space, or None if one of its options has no place there."""
    options, point = config.trial_options(trial.changes, trial.origin), {}
    for name, distribution in space.items():
        given = getattr(options, name)
        if isinstance(distribution, IntDistribution | FloatDistribution) and given is not None:
            point[name] = min(max(given, distribution.low), distribution.high)
        elif isinstance(distribution, CategoricalDistribution) and given in distribution.choices:
            point[name] = given
        elif isinstance(distribution, CategoricalDistribution) and _are_numbers(given, *distribution.choices):
            point[name] = min(distribution.choices, key=lambda choice: abs(choice - given))
        else:
            return None
    return optuna.trial.create_trial(params=point, distributions=space, value=value)


def _are_numbers(*values: object) -> bool:
    return all(isinstance(value, int | float) for value in values)


class Study(optuna.Study):
    """A study in memory that callbacks and samplers may stop. Optuna's own allows that only inside `optimize`."""

    is_stopped = False

    @classmethod
    def new(cls, name: str = "search", maximize: bool = False, sampler: Any = None, pruner: Any = None) -> Self:
        storage, ways = optuna.storages.InMemoryStorage(), optuna.study.StudyDirection
        with _VERBOSITY:
            verbosity = optuna.logging.get_verbosity()
            optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce the study
            try:
                storage.create_new_study([ways.MAXIMIZE if maximize else ways.MINIMIZE], name)
            finally:
                optuna.logging.set_verbosity(verbosity)
        return cls(name, storage, sampler, pruner)

    def stop(self) -> None:
        self.is_stopped = True
        with suppress(RuntimeError):  # not inside `optimize`
            super().stop()


def option_importances(
    trials: list[Trial], config: Config, metric: Metric, idle: tuple[str, ...] = ()
) -> dict[str, float]:
    """How much each searched option mattered to the score, in shares of one. Empty when too few trials differ."""
    space, study = distributions(config, idle), Study.new()
    for trial in trials:
        if trial.score is not None and (frozen := frozen_trial(trial, metric.loss(trial.score), config, space)):
            study.add_trial(frozen)
    if len({trial.value for trial in study.get_trials(deepcopy=False)}) < _LEAST_FOR_IMPORTANCE:
        return {}
    return optuna.importance.get_param_importances(study)
