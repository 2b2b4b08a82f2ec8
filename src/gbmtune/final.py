"""From tuned trials to the one model that is kept: choosing a blend, and refitting its members on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.engine.kernels.layout import Array
from gbmtune.engine.threads import over_ranges
from gbmtune.evaluation import outcome_of
from gbmtune.fold import Fold
from gbmtune.intervals import adaptive_intervals
from gbmtune.metrics import METRICS, metric_for
from gbmtune.model import Model
from gbmtune.options import GBMOptions
from gbmtune.training import fit, settle, validated

_STEPS = 16
_LARGE = 10**6  # values in a table on which threads serve one fit as well as they serve several
_WORTH_A_MEMBER = 2e-4  # of the loss


def choose_blend(
    oof_raws: Sequence[Array], truth: Dataset, options: GBMOptions, metric: str | None, most: int
) -> dict[int, float]:
    """Weights for at most `most` of the candidates, by position, heaviest first. They add up to 1.

    Starting from the best one, the candidate that most improves the average is added, again and again. Whole-number
    votes fit noise far less than free weights would.
    """
    options, loss = settle(options, truth)
    chosen = metric_for(metric, loss)
    if chosen.name in ("accuracy", "f1"):  # too coarse to choose weights by
        chosen = METRICS[loss.metric] if most > 1 else chosen

    def cost(raw: Array) -> float:
        return chosen.score(outcome_of(raw, truth, options, chosen.name)) * (-1 if chosen.maximize else 1)

    costs = [cost(raw) for raw in oof_raws]
    votes = [int(np.argmin(costs))]
    summed, best_cost, best_votes = oof_raws[votes[0]], min(costs), votes
    for size in range(2, _STEPS + 1):
        allowed = range(len(oof_raws)) if len(set(votes)) < most else sorted(set(votes))
        new_cost, index = min((cost((summed + oof_raws[index]) / size), index) for index in allowed)
        votes, summed = [*votes, index], summed + oof_raws[index]
        shortfall = 1 + best_cost if chosen.maximize else best_cost  # scores to maximise end at 1
        if new_cost < best_cost - _WORTH_A_MEMBER * shortfall * (len(set(votes)) - len(set(best_votes))):
            best_cost, best_votes = new_cost, votes
    members = sorted(dict.fromkeys(best_votes), key=best_votes.count, reverse=True)
    return {index: best_votes.count(index) / len(best_votes) for index in members}


def refit_rounds(best_rounds: Sequence[int], train_share: float) -> int:
    """The rounds for a fit on all rows, from the folds' best. More rows bear more trees."""
    return max(1, round(float(np.mean(best_rounds)) / train_share))


def fit_final(
    dataset: Dataset,
    recipe: Sequence[tuple[GBMOptions, float]],
    *,
    metric: str | None = None,
    oof: tuple[Array, Dataset] | None = None,
    threads: int = 1,
    callback: Callable[[int], object] | None = None,
) -> Model:
    """Fit each of the recipe's options on all rows, and blend them by weight.

    `oof` holds the blend's out-of-fold raw scores and their rows, which set its threshold, scores and intervals.
    """
    fold, fitted = Fold(dataset, None), {}
    side_by_side = 1 if dataset.matrix.size > _LARGE else min(threads, len(recipe))

    def fit_member(at: int, _: int) -> None:
        fitted[at] = fit(fold, recipe[at][0], metric=metric, threads=threads // side_by_side, callback=callback).model

    over_ranges(fit_member, len(recipe), 1, side_by_side)
    models = [fitted[at] for at in range(len(recipe))]
    members = tuple(replace(model.members[0], weight=weight) for model, (_, weight) in zip(models, recipe, strict=True))
    model = replace(models[0], members=members)
    return calibrated(model, *oof, threads) if oof else model


def calibrated(model: Model, raw: Array, truth: Dataset, threads: int = 1) -> Model:
    """As `validated`, and with intervals that widen where these held-out raw scores err more."""
    model = validated(model, raw, truth)
    if model.classes is not None:
        return model
    return replace(model, intervals=adaptive_intervals(truth.matrix, model.loss.link(raw), truth.y, threads))
