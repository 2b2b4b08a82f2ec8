"""Choosing the final model's trials and their weights, by greedy ensemble selection on out-of-fold scores."""

from collections.abc import Sequence

import numpy as np

from gbmtune.arrays import Array
from gbmtune.data.dataset import Dataset
from gbmtune.model.metrics import METRICS
from gbmtune.model.model import Model

_STEPS = 16
_WORTH_A_MEMBER = 2e-4  # of the loss


def choose_blend(oof_raws: Sequence[Array], held_out: Dataset, model: Model, most: int) -> dict[int, float]:
    """Weights for at most `most` of the candidates, by position, heaviest first. They add up to 1.

    Starting from the best one, the candidate that most improves the average is added, again and again. Whole-number
    votes fit noise far less than free weights would.
    """
    chosen = METRICS[model.metric]
    if chosen.thresholded:  # too coarse to choose weights by
        chosen = METRICS[model.loss.metric]

    def cost(raw: Array) -> float:
        return chosen.loss(chosen.score(model.outcome(raw, held_out.y, held_out.weights)))

    costs = [cost(raw) for raw in oof_raws]
    votes = [int(np.argmin(costs))]
    summed, best_cost, best_votes = oof_raws[votes[0]], min(costs), votes
    for size in range(2, _STEPS + 1):
        allowed = range(len(oof_raws)) if len(set(votes)) < most else sorted(set(votes))
        new_cost, index = min((cost((summed + oof_raws[index]) / size), index) for index in allowed)
        votes, summed = [*votes, index], summed + oof_raws[index]
        if new_cost < best_cost - _WORTH_A_MEMBER * best_cost * (len(set(votes)) - len(set(best_votes))):
            best_cost, best_votes = new_cost, votes
    members = sorted(dict.fromkeys(best_votes), key=best_votes.count, reverse=True)
    return {index: best_votes.count(index) / len(best_votes) for index in members}
