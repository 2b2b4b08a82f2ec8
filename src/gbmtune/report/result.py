"""What a finished study returns, and its summary in words."""

from dataclasses import asdict, dataclass, field

import numpy as np
import polars as pl

from gbmtune.evaluation import Verdict
from gbmtune.explain import Importance
from gbmtune.model import Model
from gbmtune.options import GBMOptions
from gbmtune.records import CONSTANT, UNTUNED, Trial
from gbmtune.report.text import number, printable

_LEADING_COLUMNS = 5


@dataclass(frozen=True, repr=False)
class TuneResult:
    study: str
    model: Model  # exactly the one that was scored and registered
    options: GBMOptions  # the best trial's
    searched: list[str]  # the names of the options that were searched
    best_trial: Trial
    importance: Importance  # the best trial's
    blend: dict[int, float]  # the final model's trials, by number, with their weights
    refitted: bool
    verdict: Verdict | None  # None without test rows
    test_scores: dict[str, float]
    trials: pl.DataFrame  # one row for each trial: its state, score and searched options
    notes: list[str] = field(default_factory=list)  # on the data
    run_id: str = ""
    version: str = ""  # of the registered model

    @property
    def model_uri(self) -> str:
        return f"models:/{self.study}/{self.version}"

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    def summary(self) -> list[str]:
        best, options = self.best_trial, asdict(self.options)
        states = self.trials["state"].to_list()
        others = [f"{states.count(state)} {state}" for state in ("pruned", "failed") if state in states]
        folds = len(best.fold_scores)
        rows = {
            "Trials": f"{len(states)}{f' ({_listed(others)})' if others else ''}; the best is trial {best.number}",
            "Best options": _listed([f"{name}={number(options[name], 3)}" for name in self.searched]),
            "Best round": _listed([str(each) for each in best.best_rounds]) + (" (by fold)" if folds > 1 else ""),
            "Validation": f"{self.model.metric} {number(best.score)} ({f'{folds} folds' if folds > 1 else 'holdout'})",
            "Final model": self._final_model(),
            **(_test_rows(self.verdict) if self.verdict else {}),
            "Verdict": verdict_in_words(self.verdict),
            "Leading columns": self._leading_columns(),
        }
        return [f"{name:<16} {text}" for name, text in rows.items() if text]

    def _final_model(self) -> str:
        if len(self.blend) > 1:
            members = _listed([f"{trial} ({weight:.0%})" for trial, weight in self.blend.items()])
            return f"a blend of trials {members}, refitted"
        return f"trial {next(iter(self.blend))}, {'refitted' if self.refitted else 'as it was validated'}"

    def _leading_columns(self) -> str:
        mean = self.importance.mean
        leading = [index for index in np.argsort(-mean, kind="stable")[:_LEADING_COLUMNS] if mean[index] > 0]
        return _listed([printable(self.importance.columns[index], 40) for index in leading])


def verdict_in_words(verdict: Verdict | None) -> str:
    """A gain counts only if its whole 95% interval is above zero."""
    if verdict is None:
        return "None, as no test rows were set aside. The validation score chose the winner, so it flatters it."
    if verdict.baselines[CONSTANT].gain_low == -np.inf:
        return "The test rows can show no skill and no gain: they are one row, one group, or all of one target value."
    if verdict.baselines[CONSTANT].gain_low <= 0:
        return "The model shows no skill: it is not clearly better than a constant. There is no gain from tuning."
    skill = "The model clearly beats a constant."
    if (untuned := verdict.baselines.get(UNTUNED)) is None:
        return skill
    if untuned.gain_low > 0:
        return f"{skill} Tuning helped: it clearly beats the best starting point too."
    if untuned.gain_high < 0:
        return f"{skill} Tuning did harm: the best starting point does better on the test rows."
    return f"{skill} Tuning brought no clear gain over the best starting point."


def _test_rows(verdict: Verdict) -> dict[str, str]:
    names = {UNTUNED: "best starting point", CONSTANT: "constant"}
    interval = f"95% interval {number(verdict.low)} to {number(verdict.high)}"
    return {
        "Test": f"{verdict.metric} {number(verdict.score)} ({interval})",
        "Test baselines": _listed([f"{names[name]} {number(each.score)}" for name, each in verdict.baselines.items()]),
    }


def _listed(items: list[str]) -> str:
    return ", ".join(items)
