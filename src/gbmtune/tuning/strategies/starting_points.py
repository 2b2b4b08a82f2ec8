"""The first trials: the default options, and then the config's list."""

from collections import deque

from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial
from gbmtune.tuning.strategies.base import Proposal, Strategy


class StartingPoints(Strategy):
    def __init__(self, problem: Problem) -> None:
        self._waiting = deque(Proposal(*start) for start in problem.config.starts)

    def ask(self, number: int, recorded: Trial | None) -> Proposal:
        return self._waiting.popleft()

    def done(self) -> bool:
        return not self._waiting
