"""What every search strategy provides."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gbmtune.config.settings import Changes, Origin
from gbmtune.tuning.records import Trial


class Proposal(NamedTuple):
    origin: Origin
    changes: Changes


class Strategy(ABC):
    """A strategy is not stored. A continued search rebuilds it, by repeating its calls in their first order."""

    @abstractmethod
    def ask(self, number: int, recorded: Trial | None) -> Proposal:
        """The options for this trial. `recorded` is that trial, if an earlier run of the study finished it."""

    def tell(self, trial: Trial) -> None:  # noqa: B027
        """Hear how a trial ended, whichever strategy proposed it. Trials are told in order."""

    def done(self) -> bool:
        """Whether the strategy has nothing more to propose."""
        return False
