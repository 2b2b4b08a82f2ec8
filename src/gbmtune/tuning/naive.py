"""What a forecast is judged against: the naive forecasts, on test rows whose errors are far from independent."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.data.future import history_of
from gbmtune.features.anchor import Anchor
from gbmtune.model.metrics import Metric
from gbmtune.model.model import Model
from gbmtune.tuning.verdict import score_model


@dataclass(frozen=True)
class Naive:
    description: str
    model: Model
    scores: dict[str, float]


def better_naive(constant: Model, test: Dataset, metric: Metric) -> Naive:
    """Whichever does best on the test rows: repeating the last value, or a last season."""
    history, (member,) = history_of(constant.schema), constant.members
    forest, found = replace(member.forest, start=np.zeros(1)), []
    for season in (1, *history.windows.seasons):
        members = (replace(member, forest=forest, anchor=Anchor.naive(constant.schema, season)),)
        words = "the last value" if season == 1 else f"the last {history.calendar.span(season).removeprefix('1 ')}"
        model = replace(constant, members=members)
        found.append(Naive(f"repeating {words}", model, score_model(model, test, metric)))
    return min(found, key=lambda naive: metric.loss(naive.scores[metric.name]))


def in_blocks(test: Dataset, model: Model, naive: Model) -> Dataset:
    """The rows in groups that the bootstrap can take for independent: stretches of a series, as long as luck lasts."""
    history, matrix = history_of(test.schema), test.scored_by(model.schema).matrix
    series, steps = history.series_of(matrix), history.calendar.steps(matrix[:, history.time]).astype(np.int64)
    order = np.lexsort((steps, series))
    errors = [((test.y - each.link(each.raw_scores(matrix))) / test.scales)[order] for each in (model, naive)]
    # A drift that was guessed right by luck shows in the model's errors, or in its gains.
    follows = np.diff(series[order]) == 0
    gains = np.abs(errors[1]) - np.abs(errors[0])
    persistence = max(_autocorrelation(each - each.mean(), follows) for each in (errors[0], gains))
    length, span = math.ceil(2 * (1 + persistence) / max(1 - persistence, 1e-6)), int(np.ptp(steps)) + 1
    blocks = (steps - steps.min()) * max(1, span // length) // span
    return replace(test, groups=series * (blocks.max() + 1) + blocks)


def _autocorrelation(values: np.ndarray, follows: np.ndarray) -> float:
    pairs = values[1:][follows], values[:-1][follows]
    return max(0.0, float(np.sum(pairs[0] * pairs[1]) / (np.sum(pairs[0] ** 2 + pairs[1] ** 2) / 2 or 1)))
