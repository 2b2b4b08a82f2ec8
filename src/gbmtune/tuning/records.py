"""What a search hands on: plain records, which tracking stores and the report reads."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from gbmtune.config.settings import Origin
from gbmtune.model.importance import Importance
from gbmtune.model.model import Model

TrialState = Literal["complete", "pruned", "failed"]

# The baselines in a study's verdict.
UNTUNED, CONSTANT, NAIVE = "untuned", "constant", "naive"


@dataclass(frozen=True)
class Trial:
    """All that later trials and the final model need to know of a trial. Small, so a study keeps every one.

    Its JSON form is stored with each MLflow run: a new field needs a default.
    """

    number: int
    state: TrialState
    changes: dict[str, Any]  # the starting point or the sampled options
    rounds: int = 0  # the limit on rounds that applied, which the work limit may have lowered
    score: float | None = None  # the mean over all folds; an estimate of that for a pruned trial
    fold_scores: list[float] = field(default_factory=list)
    best_rounds: list[int] = field(default_factory=list)
    work: float = 0.0  # counted, for the first fold
    started: float = 0.0  # seconds since the epoch
    seconds: float = 0.0
    error: str | None = None
    origin: Origin = "sampled"
    fold_gains: list[float] = field(default_factory=list)  # the shares of the starting blend's loss that it removes
    budget_limit: float | None = None  # the work at which a time budget cut its fits short, if one did
    skipped_network: bool = False  # the budget left no time for the network that its options ask for
    hurried: dict[str, float] = field(default_factory=dict)  # the higher learning rate, if its work was too limited

    @property
    def is_start(self) -> bool:
        return self.origin != "sampled"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Trial:
        return cls(**json.loads(text))


@dataclass(frozen=True)
class TrialFit:
    """The bulky results of a trial. All but `oof` describe its fit on the first fold."""

    model: Model
    importance: Importance
    oof: np.ndarray  # raw scores [outputs, the validation rows of each fold that ran]


@dataclass(frozen=True)
class TrialResult:
    """A trial that has just ended."""

    trial: Trial
    options: dict[str, Any]  # every GBMOptions field
    scores: dict[str, float]  # each usual metric's mean over the folds that ran
    fit: TrialFit | None  # None for a failed trial
