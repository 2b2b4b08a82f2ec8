"""What happened in each round of one fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FitHistory:
    """The loss after every round that ran. Rounds count from 1, so the best loss is `valid[best_round - 1]`."""

    train: list[float]
    valid: list[float]  # empty without validation rows
    best_round: int
    best_valid: float | None
    metric: str  # what the curves measure, such as "rmse" or "log_loss"
