"""What a finished study returns, and its summary in words."""

import math
from dataclasses import asdict, dataclass

import polars as pl

from gbmtune.formatting import number, printable
from gbmtune.model.model import Model
from gbmtune.options import GBMOptions
from gbmtune.tuning.records import CONSTANT, UNTUNED, Trial
from gbmtune.tuning.verdict import Verdict

_LEADING_COLUMNS, _MOST_WARNINGS = 5, 3


@dataclass(frozen=True, repr=False)
class TuneResult:
    study: str
    model: Model  # exactly the one that was scored and registered
    options: GBMOptions  # the best trial's
    searched: list[str]  # the names of the options that were searched
    option_importance: dict[str, float]  # each one's share of what sets the best trials apart
    best_trial: Trial
    importance: pl.DataFrame  # the best trial's, as `permutation_importance` gives it
    blend: dict[int, float]  # the final model's trials, by number, with their weights
    refitted: bool
    verdict: Verdict | None  # None without test rows
    test_scores: dict[str, float]
    trials: pl.DataFrame  # one row for each trial: its origin, state, score and searched options
    notes: list[str]  # on the data: what was decided, and then the warnings
    warnings: list[str]
    run_id: str = ""
    version: str = ""  # of the registered model

    @property
    def model_uri(self) -> str:
        return f"models:/{self.study}/{self.version}"

    def __repr__(self) -> str:
        return "\n".join(self.summary())

    @property
    def conclusion(self) -> str:
        """The verdict, which credits the search only if one of its trials is in the final model."""
        if self.trials.filter(pl.col("number").is_in(list(self.blend)), origin="sampled").is_empty():
            return verdict_in_words(self.verdict, "Blending the starting points, not the search,")
        return verdict_in_words(self.verdict, "Tuning and blending" if len(self.blend) > 1 else "Tuning")

    @property
    def final_model(self) -> str:
        if len(self.blend) > 1:
            members = ", ".join(f"{trial} ({weight:.0%})" for trial, weight in self.blend.items())
            return f"a blend of trials {members}, refitted"
        return f"trial {next(iter(self.blend))}, {'refitted' if self.refitted else 'as it was validated'}"

    def summary(self) -> list[str]:
        best, options, model = self.best_trial, asdict(self.options), self.model
        folds, leading = len(best.fold_scores), self.importance.filter(pl.col("importance") > 0)[:_LEADING_COLUMNS]
        rows = [
            ("Trials", self._trials()),
            ("Best options", ", ".join(f"{name}={number(options[name], 3)}" for name in self.searched)),
            ("Best round", ", ".join(map(str, best.best_rounds)) + (" (by fold)" if folds > 1 else "")),
            ("Validation", f"{model.metric} {number(best.score)} ({f'{folds} folds' if folds > 1 else 'holdout'})"),
            ("Final model", self.final_model),
            ("Threshold", "" if model.threshold is None else f"positive above a probability of {model.threshold:.3g}"),
            *(self._test_rows(self.verdict) if self.verdict else []),
            ("Verdict", self.conclusion),
            ("Leading columns", ", ".join(printable(name, 40) for name in leading["column"])),
            *(("Warning", printable(warning)) for warning in self.warnings[-_MOST_WARNINGS:]),
        ]
        return [f"{name:<16} {text}" for name, text in rows if text]

    def _trials(self) -> str:
        states, starts = self.trials["state"].to_list(), int((self.trials["origin"] != "sampled").sum())
        counts = {f"fixed starting point{'s' * (starts > 1)}": starts}
        counts |= {state: states.count(state) for state in ("pruned", "failed")}
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return f"{len(states)}{f' ({kinds})' if kinds else ''}; the best is trial {self.best_trial.number}"

    def _test_rows(self, verdict: Verdict) -> list[tuple[str, str]]:
        names = {UNTUNED: "best starting point", CONSTANT: "constant"}
        interval = f"95% interval {number(verdict.low)} to {number(verdict.high)}"
        others = [f"{name} {number(score, 4)}" for name, score in self.test_scores.items() if name != verdict.metric]
        return [
            ("Test", f"{verdict.metric} {number(verdict.score)} ({interval}); {', '.join(others)}"),
            (
                "Test baselines",
                ", ".join(f"{names[key]} {number(each.score)}" for key, each in verdict.baselines.items()),
            ),
        ]


def verdict_in_words(verdict: Verdict | None, cause: str = "Tuning") -> str:
    """A gain counts only if its whole 95% interval is above zero. `cause` is what set the final model apart."""
    if verdict is None:
        return "None, as no test rows were set aside. The validation score chose the winner, so it flatters it."
    if verdict.baselines[CONSTANT].gain_low == -math.inf:
        return "The test rows can show no skill and no gain: they are one row, one group, or all of one target value."
    if verdict.baselines[CONSTANT].gain_low <= 0:
        return "The model shows no skill: it is not clearly better than a constant. There is no gain from tuning."
    skill = "The model clearly beats a constant."
    if (untuned := verdict.baselines.get(UNTUNED)) is None:
        return skill
    if untuned.gain_low > 0:
        return f"{skill} {cause} helped: it clearly beats the best starting point too."
    if untuned.gain_high < 0:
        return f"{skill} {cause} did harm: the best starting point does better on the test rows."
    return f"{skill} Tuning brought no clear gain over the best starting point."
