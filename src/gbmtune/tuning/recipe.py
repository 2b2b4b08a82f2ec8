"""How a final model was made, as stored beside it, so that `refit` can make its like from other rows."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from gbmtune.config.settings import Config
from gbmtune.errors import StoreError
from gbmtune.tuning.final_model import FinalModel
from gbmtune.tuning.search import Search

_FORMAT = 1


def recipe_to_dict(search: Search, final: FinalModel) -> dict[str, Any]:
    problem, members = search.problem, []
    for number, weight in final.blend.items():
        options = asdict(search.options(search.trials[number]))
        if number in final.options:  # as they grew with the table, but for the rounds, which a refit finds anew
            options = asdict(final.options[number]) | {"rounds": max(options["rounds"], final.options[number].rounds)}
        free = {name: value for name, value in options.items() if name not in problem.config.options}
        members.append({"trial": number, "weight": weight, "options": free})
    # What the study's table settled stays settled, whatever the next table looks like.
    config = problem.config.plain() | problem.identity["columns"] | {"metric": problem.metric.name}
    facts = {"from_memory": problem.from_memory, "own_folds": problem.has_own_folds}
    return {"format": _FORMAT, "config": config, **facts, "members": members}


def refit_config(stored: Mapping[str, Any], **settings: Any) -> tuple[Config, list[float]]:
    """A study of exactly the recipe's members with no test share, and the members' weights."""
    if stored["format"] > _FORMAT:
        raise StoreError("A later release of gbmtune wrote this study. Upgrade gbmtune to refit it.")
    starts = [member["options"] for member in stored["members"]]
    config = Config.load(
        # A study that is older than forecasts has no horizon, and must not become one.
        Config.model_validate({"horizon": 0} | stored["config"] | {"time_budget": None, "threads": None}),
        trials=len(starts),
        test_fraction=0,
        search={"default_first": False, "base": {}, "starts": starts, "work_limit": None, "rows": None},
        final={"refit": True},
        **settings,
    )
    return config, [member["weight"] for member in stored["members"]]
