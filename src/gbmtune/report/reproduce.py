"""The command that runs a study again."""

import shlex
from dataclasses import dataclass

import yaml

from gbmtune.config.settings import Config

SETTINGS_FILE = "study.yaml"
_FLAGS = ["data", "target", "test_data", "task", "metric", "weight", "group", "time", "seed", "trials", "study"]
_SPEED_ONLY = {"threads": None, "time_budget": None}


@dataclass(frozen=True)
class Reproduction:
    command: str  # for the shell or, for a table in memory, Python
    settings: str | None  # the YAML file that the command reads, unless flags say it all


def reproduction(config: Config, study: str, trials: int, table_in_memory: bool, test_in_memory: bool) -> Reproduction:
    """`trials` is the number that ran, which takes the place of any time budget."""
    settings = config.plain() | _SPEED_ONLY | {"study": study, "trials": trials}
    text = yaml.safe_dump({"extends": None} | settings, sort_keys=False, allow_unicode=True)
    if table_in_memory or test_in_memory:
        tables = ["table"] * table_in_memory + ["test_data=test_table"] * test_in_memory
        return Reproduction(f'gbmtune.tune({", ".join(tables)}, config="{SETTINGS_FILE}")', text)

    default = Config.load().plain() | _SPEED_ONLY
    given = {name: settings[name] for name in _FLAGS if settings[name] != default[name]}
    flags = {name.replace("_", "-"): value for name, value in given.items()}
    if settings["drop"] and all(name.strip() and name.isprintable() and not {*name} & {*',"'} for name in config.drop):
        given["drop"], flags["drop"] = settings["drop"], ",".join(config.drop)
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    if default | given == settings and all(word.isprintable() for word in words):
        return Reproduction(shlex.join(["gbmtune", "tune", *words]), None)
    return Reproduction(f"gbmtune tune --config {SETTINGS_FILE}", text)
