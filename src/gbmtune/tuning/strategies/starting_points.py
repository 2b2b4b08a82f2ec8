"""The first trials: the default options, and then the config's list."""

from collections import deque

from gbmtune.config.settings import Config
from gbmtune.tuning.records import Trial
from gbmtune.tuning.strategies.base import Proposal, Strategy


class StartingPoints(Strategy):
    def __init__(self, config: Config) -> None:
        default = [Proposal("default", {})] * config.search.default_first
        self._waiting = deque(default + [Proposal("start", changes) for changes in config.search.starts])

    def ask(self, number: int, recorded: Trial | None) -> Proposal:
        return self._waiting.popleft()

    def done(self) -> bool:
        return not self._waiting
