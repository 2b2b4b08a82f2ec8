"""What a search bought, in words for the summary and the report."""

from collections import defaultdict

from gbmtune.model.model import Model
from gbmtune.tuning.blend import Blender
from gbmtune.tuning.search import Search

_MOST_FEATURES = 4
_WORTHWHILE = 0.002  # of the loss, over the latter half of the search


def search_payoff(search: Search) -> str:
    """The gain over the starting points, and whether more trials are likely to help. Empty if there are no trials."""
    trials, most = search.candidates, search.problem.config.final.blend
    blender = Blender(search.fits[trials[0].number].model, search.problem.held_out)
    count, starts = len(search.trials), sum(trial.is_start for trial in search.trials.values())
    if count == starts:
        return "Only starting points have run, so more trials may help."

    def loss_before(number: int) -> float:
        """Only the candidates' predictions are kept, so an earlier blend may have been a little better."""
        earlier = [trial for trial in trials if trial.number < number]
        return blender.loss(blender.averaged(search.blended(search.choose(earlier, most)))) if earlier else float("inf")

    first, half, last = loss_before(starts), loss_before((starts + count) // 2), loss_before(search.total)
    if last < half * (1 - _WORTHWHILE):
        outlook = "It was still improving, so more trials may help."
    else:
        outlook = "Its latter half added next to nothing, so more trials are unlikely to help."
    if not 0 < first < float("inf"):
        return outlook
    gain = max(0.0, 1 - last / first)
    found = f"cut the validation error by {gain:.1%}" if gain >= 0.0005 else "did not cut the validation error"
    return f"The search {found}, against its {starts} starting point{'s' * (starts > 1)}. {outlook}"


def features_found(model: Model) -> list[str]:
    """The derived features that the model's trees gain most from. A category's plain encoding is no find."""
    shares: defaultdict[str, float] = defaultdict(float)
    for member in model.members:
        gains = member.forest.gains(len(member.features.inputs))
        derived = zip(member.features.derived, gains[len(member.features.plain) :] / (gains.sum() or 1), strict=True)
        for feature, share in [*derived, *([(member.network, 1.0)] if member.network else [])]:
            if len(feature.inputs) > 1:
                shares[feature.describe([model.schema.features[i].name for i in feature.inputs])] += (
                    member.weight * share
                )
    return [words for words in sorted(shares, key=lambda words: -shares[words]) if shares[words] >= 0.005][
        :_MOST_FEATURES
    ]
