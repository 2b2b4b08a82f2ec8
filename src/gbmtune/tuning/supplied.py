"""What a caller gives a study as objects. No config can hold them, and they are never stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gbmtune.errors import InputError
from gbmtune.tuning.space import optuna


@dataclass(frozen=True)
class Supplied:
    metric: Any = None  # a scikit-learn scorer
    folds: Any = None  # a scikit-learn splitter, or pairs of indexes
    valid_data: Any = None  # a table in memory
    sampler: optuna.samplers.BaseSampler | None = None
    pruner: optuna.pruners.BasePruner | None = None
    callbacks: Sequence[Callable[[optuna.Study, optuna.trial.FrozenTrial], None]] = ()

    def __post_init__(self) -> None:
        for name, kind in (("sampler", optuna.samplers.BaseSampler), ("pruner", optuna.pruners.BasePruner)):
            if not isinstance(given := getattr(self, name), kind | None):
                raise InputError(f"The {name} is {given!r}, but it must be an instance of one of optuna.{name}s.")
        if not isinstance(self.callbacks, Sequence) or not all(map(callable, self.callbacks)):
            raise InputError("callbacks must be a list of functions that take (study, trial).")

    @property
    def names(self) -> list[str]:
        """The keywords of `tune` that must be given again to get the same trials."""
        return [name for name, given in vars(self).items() if given is not None and name != "callbacks"]
