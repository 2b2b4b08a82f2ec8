"""The rules that decide where a search spends its work. Their numbers are in the config.

No rule reads a clock, so a study is the same on any machine and any number of threads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from gbmtune.config.settings import Cost, Pruning, Validation, WorkLimit
from gbmtune.model.metrics import Metric
from gbmtune.tuning.records import Trial

_MOST_RATE = 0.4
_FULL_FEATURES, _FULL_OUTPUTS = 200, 4


def fold_count(validation: Validation, rows: int) -> int:
    if validation.folds is not None:
        return validation.folds
    steps = validation.folds_by_rows
    return steps[max((least for least in steps if least <= rows), default=min(steps))]


def counted_cells(features: float, outputs: int) -> float:
    """What a row counts for in the work limit. Ever more features or classes earn ever less."""
    width = min(features, _FULL_FEATURES * (features / _FULL_FEATURES) ** 0.25)
    return width * min(outputs, _FULL_OUTPUTS * (outputs / _FULL_OUTPUTS) ** 0.05)


def hurried_rate(rate: float, reach: float, rounds: float) -> float:
    """The learning rate at which so many rounds get as far as `reach`, which is rounds times rate."""
    return max(rate, min(_MOST_RATE, round(reach / max(rounds, 1), 3)))


def work_limit(limit: WorkLimit | None, cells: float, is_start: bool) -> float:
    """The most work for one fit on this many rows x features x outputs."""
    if limit is None:
        return math.inf
    return max(limit.least, limit.per_cell * cells) * (limit.start_factor if is_start else 1)


def sampler_value(loss: float, work: float, cost: Cost | None) -> float:
    """What the sampler minimises: the loss, raised by a fixed share for each doubling of the work."""
    if cost is None:
        return loss
    return loss + abs(loss) * math.expm1(cost.weight * math.log2(1 + work / cost.free_work))


def best_first(trials: Sequence[Trial], metric: Metric) -> list[Trial]:
    """The complete trials, best first. Of equals, the earliest wins."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (metric.loss(fmean(trial.fold_scores)), trial.number))


@dataclass(frozen=True)
class PruningThreshold:
    """What a trial must show, after some of its folds, to go on."""

    most_loss: float  # a trial goes on with a mean loss over those folds of at most this,
    least_gain: float  # or with a mean gain for the blend of at least this


def leader_shifts(seen: Sequence[Trial], metric: Metric) -> dict[int, float]:
    """The leader's mean score over all folds less its mean over the first few, to estimate a pruned trial's score."""
    leader = [score for trial in best_first(seen, metric)[:1] for score in trial.fold_scores]
    return {folds: fmean(leader) - fmean(leader[:folds]) for folds in range(1, len(leader))}


def pruning_thresholds(
    seen: Sequence[Trial], metric: Metric, pruning: Pruning | None, by_gain: bool = False
) -> dict[int, PruningThreshold]:
    """The threshold after each number of folds. A trial that is level with the leader always goes on."""
    if pruning is None or not (leaders := best_first(seen, metric)):
        return {}
    leader = leaders[0].fold_scores
    found = {}
    for folds in range(1, len(leader)):
        earlier = [trial for trial in seen if len(trial.fold_scores) >= folds]
        if len(earlier) >= pruning.after:
            keep, lead = pruning.keep[min(folds, len(pruning.keep)) - 1], fmean(leader[:folds])
            most_loss, least_gain = metric.loss(lead), math.inf
            if by_gain:
                gains = [fmean(trial.fold_gains[:folds]) for trial in earlier if trial.fold_gains]
                least_gain = max(0.0, float(np.quantile(gains, 1 - keep)) if gains else 0.0)
            else:
                losses = [metric.loss(fmean(trial.fold_scores[:folds])) for trial in earlier]
                most_loss = max(most_loss, float(np.quantile(losses, keep)))
            found[folds] = PruningThreshold(most_loss, least_gain)
    return found
