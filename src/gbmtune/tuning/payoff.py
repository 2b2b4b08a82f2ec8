"""What a search bought, in words for the summary and the report."""

import math
from collections import defaultdict

from gbmtune.model.model import Model
from gbmtune.tuning.blend import Blender
from gbmtune.tuning.search import Search

_MOST_FEATURES = 4
_WORTHWHILE = 0.002  # of the loss, over the latter half of the search


def search_payoff(search: Search) -> str:
    """The gain over the starting points, and whether more trials are likely to help."""
    count, starts = len(search.trials), sum(trial.is_start for trial in search.trials.values())
    if count == starts:
        return "Only starting points have run, so more trials may help."

    def loss_before(number: int) -> tuple[float, float]:
        """The loss of the best blend of earlier candidates, and the share of it that choosing gains by luck alone."""
        if not (earlier := [trial for trial in search.candidates if trial.number < number]):
            return math.inf, 0.0
        blend = search.choose(earlier, search.problem.config.final.blend)
        blender = Blender(search.fits[next(iter(blend))].model, search.problem.held_out, search.problem.metric)
        return blender.loss(blender.averaged(search.blended(blend))), blender.noise / 2

    (first, _), (half, _), (last, luck) = map(loss_before, (starts, (starts + count) // 2, search.total))
    if last < half * (1 - max(_WORTHWHILE, luck)):
        outlook = "It was still improving, so more trials may help."
    else:
        outlook = "Its latter half brought no clear gain, so more trials are unlikely to help."
    if not 0 < first < math.inf:
        return outlook
    gain, against = 1 - last / first, f"its {starts} starting point{'s' * (starts > 1)}"
    if gain <= max(luck, 0.0005):
        return f"The search did not clearly beat {against} on the validation rows. More trials are unlikely to help."
    return f"The search cut the validation error by {gain:.1%}, against {against}. {outlook}"


def features_found(model: Model) -> list[str]:
    """The derived features that the model's trees gain most from. A category's plain encoding is no find."""
    shares: defaultdict[str, float] = defaultdict(float)
    for member in model.members:
        gains = member.forest.gains(len(member.features.inputs))
        derived = zip(member.features.derived, gains[len(member.features.plain) :] / (gains.sum() or 1), strict=True)
        for feature, share in [*derived, *([(member.network, 1.0)] if member.network else [])]:
            columns = {model.schema.features[index].column for index in feature.inputs}
            if len(feature.inputs) > 1 and columns <= model.schema.names:  # pairs of lags would tell a user nothing
                shares[feature.describe([model.schema.features[i].name for i in feature.inputs])] += (
                    member.weight * share
                )
    return [words for words in sorted(shares, key=lambda words: -shares[words]) if shares[words] >= 0.005][
        :_MOST_FEATURES
    ]
