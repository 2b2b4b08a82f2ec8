"""The search strategies. A new one is a file here, and an entry in `strategies_for`."""

from gbmtune.tuning.problem import Problem
from gbmtune.tuning.strategies.base import Strategy
from gbmtune.tuning.strategies.own_sampler import OwnSampler
from gbmtune.tuning.strategies.starting_points import StartingPoints
from gbmtune.tuning.strategies.tpe import TPE


def strategies_for(problem: Problem) -> list[Strategy]:
    """The search asks the first strategy that is not done, and tells every strategy of every trial."""
    return [StartingPoints(problem), OwnSampler(problem) if problem.supplied.sampler else TPE(problem)]
