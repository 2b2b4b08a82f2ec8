"""What a finished study returns, and its summary in words."""

import math
import warnings
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from gbmtune.config.settings import Config
from gbmtune.data.series.lags import AHEAD
from gbmtune.formatting import markdown, number, printable
from gbmtune.model.metrics import METRICS, Outcome
from gbmtune.model.model import Model
from gbmtune.model.predictions import prediction_names
from gbmtune.model.thresholds import best_threshold, precision_and_recall
from gbmtune.options import GBMOptions
from gbmtune.tuning.final_model import FinalModel
from gbmtune.tuning.optuna_study import optuna_study
from gbmtune.tuning.payoff import features_found, search_payoff
from gbmtune.tuning.problem import Problem, row_indexes
from gbmtune.tuning.records import CONSTANT, NAIVE, UNTUNED, Trial
from gbmtune.tuning.search import Search
from gbmtune.tuning.space import Study, distributions, option_importances
from gbmtune.tuning.verdict import Verdict

_LEADING_COLUMNS, _MOST_WARNINGS = 5, 3


@dataclass(frozen=True, repr=False)
class TuneResult:
    study: str
    model: Model  # the one to ship, which has learned from the test share too
    scored_model: Model  # the one that the test rows scored; `model` itself where there was no second fit
    rows: int  # that `model` learned from
    scored_rows: int  # that `scored_model` learned from
    test_rows: int
    options: GBMOptions  # the best trial's, with the rounds that were fitted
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
    payoff: str  # what the search bought, in words
    features_found: list[str]  # the derived features that `model` gains most from
    threshold_advice: str  # where no row is labelled positive
    threshold_effect: str  # the threshold, with its precision and recall out of fold
    out_of_fold: pl.DataFrame  # the blend's predictions for the validation rows, by `row` of the user's table
    config: Config
    records: list[Trial]  # every trial, in order
    maximize: bool  # whether a higher score is better
    naive: str = ""  # the naive forecast that a forecast's verdict compares it with, in words
    naive_scores: dict[str, float] = field(default_factory=dict)  # on the test rows
    run_id: str = ""
    version: str = ""  # of `model` in the registry
    scored_version: str = ""
    is_best: bool = True  # False if a better earlier version has kept the alias
    promotion: str = ""  # how it compares with the version that had the alias

    @cached_property
    def optuna_study(self) -> Study:
        """The trials, for Optuna's plots and analysis. Changing it changes no record."""
        idle = tuple(name for name in self.config.search.space if name not in self.searched)
        return optuna_study(self.study, self.config, idle, self.maximize, self.records)

    @property
    def model_uri(self) -> str:
        return f"models:/{self.study}/{self.version}"

    @property
    def reload_call(self) -> str:
        return f'gbmtune.load_best("{self.study}"{"" if self.is_best else f", version={self.version}"})'

    @property
    def rows_seen(self) -> str:
        """Which rows each of the two models learned from."""
        learned, tested = f"Version {self.version} learned from", f"{self.test_rows:,} test rows"
        if self.rows == self.scored_rows:
            return (
                f"{learned} {self.rows:,} rows"
                + f", and none of the {tested} that scored it" * bool(self.test_rows)
                + "."
            )
        return (
            f"{learned} all {self.rows:,} rows. The test scores are those of version {self.scored_version}: "
            f"the same recipe, fitted on {self.scored_rows:,} rows without the {tested}."
        )

    @property
    def aliases(self) -> str:
        if not self.is_best:
            return f"Version {self.version} did not become 'best'. {self.promotion}"
        return f"'best' is version {self.version}, and 'scored' version {self.scored_version}. {self.promotion}".strip()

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
        return [f"{name:<16} {line}" for name, text in self._facts().items() for line in text.splitlines()]

    def overview(self, report_link: str = "", version: str = "") -> str:
        """The summary in Markdown, for the page of the run or of a version. MLflow folds it after four lines."""
        facts = self._facts()
        call = f'gbmtune.load_best("{self.study}", version={version})' if version else self.reload_call
        head = f"**{markdown(facts.pop('Verdict'))}**  \nReload: `{call}`"
        head += f" · [Open the report]({report_link})" * bool(report_link)
        first = {name: facts.pop(name, "") for name in ("Test", "Test baselines", "Warning", "Labels")}
        lines = [
            f"- **{name}:** {markdown(line)}" for name, text in (first | facts).items() for line in text.splitlines()
        ]
        return "\n\n".join([head, "\n".join(lines)])[:5000]

    def _facts(self) -> dict[str, str]:
        best, options, model = self.best_trial, asdict(self.options), self.model
        folds, leading = len(best.fold_scores), self.importance.filter(pl.col("importance") > 0)[:_LEADING_COLUMNS]
        rows = [
            ("Trials", self._trials()),
            ("Best options", ", ".join(f"{name}={number(options[name], 3)}" for name in self.searched)),
            ("Best round", ", ".join(map(str, best.best_rounds)) + (" (by fold)" if folds > 1 else "")),
            ("Validation", f"{model.metric} {number(best.score)} ({f'{folds} folds' if folds > 1 else 'holdout'})"),
            ("Final model", self.final_model),
            ("Cutoff", self._cutoff()),
            ("Threshold", self.threshold_effect),
            *(self._test_rows(self.verdict) if self.verdict else []),
            ("Verdict", self.conclusion),
            ("Search", self.payoff),
            ("Features found", "; ".join(printable(words, 120) for words in self.features_found)),
            ("Labels", self.threshold_advice),
            ("Rows", self.rows_seen),
            ("Aliases", self.aliases),
            ("Leading columns", ", ".join(printable(name, 40) for name in leading["column"])),
            ("Warning", "\n".join(map(printable, self.warnings[-_MOST_WARNINGS:]))),
        ]
        return dict(rows)

    def _cutoff(self) -> str:
        if (history := self.model.schema.history) is None:
            return ""
        span = history.calendar.span(history.windows.horizon)
        return f"{self.model.cutoff}; it forecasts {span} on from there, or from newer actuals given with --history"

    def _trials(self) -> str:
        states, starts = self.trials["state"].to_list(), int((self.trials["origin"] != "sampled").sum())
        counts = {f"starting point{'s' * (starts > 1)}": starts}
        counts |= {state: states.count(state) for state in ("pruned", "failed")}
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        return f"{len(states)}{f' ({kinds})' if kinds else ''}; the best is trial {self.best_trial.number}"

    def _test_rows(self, verdict: Verdict) -> list[tuple[str, str]]:
        names = {UNTUNED: "untuned model", CONSTANT: "constant", NAIVE: "naive forecast"}
        naive = ", ".join(f"{name} {number(score, 4)}" for name, score in self.naive_scores.items())
        interval = f"95% interval {number(verdict.low)} to {number(verdict.high)}"
        others = [f"{name} {number(score, 4)}" for name, score in self.test_scores.items() if name != verdict.metric]
        return [
            ("Test", f"{verdict.metric} {number(verdict.score)} ({interval}); {', '.join(others)}"),
            (
                "Test baselines",
                ", ".join(f"{names[key]} {number(each.score)}" for key, each in verdict.baselines.items()),
            ),
            ("Naive", naive and f"{self.naive}: {naive}"),
        ]


def make_result(search: Search, final: FinalModel) -> TuneResult:
    problem, best, trials = search.problem, search.candidates[0], [trial for _, trial in sorted(search.trials.items())]
    searched, rows = list(distributions(problem.config, problem.idle_options)), []
    for trial in trials:
        options = asdict(problem.options(trial.changes, trial.origin)) | trial.hurried
        facts = {"number": trial.number, "origin": trial.origin, "state": trial.state, "score": trial.score}
        gain = fmean(trial.fold_gains) if trial.fold_gains else None
        rows.append(facts | {name: options[name] for name in searched} | {"work": trial.work, "gain": gain})
    outcome = final.scored.outcome(final.oof, problem.held_out.y, problem.held_out.weights, problem.held_out.scales)
    return TuneResult(
        study=problem.name,
        model=final.model,
        scored_model=final.scored,
        rows=final.rows,
        scored_rows=final.scored_rows,
        test_rows=len(problem.test or ()),
        options=final.options.get(best.number) or search.fitted_options(best),
        searched=searched,
        option_importance=option_importances(trials, problem.config, problem.metric, problem.idle_options),
        best_trial=best,
        importance=search.fits[best.number].importance.table(),
        blend=final.blend,
        refitted=final.refitted,
        verdict=final.verdict,
        test_scores=final.test_scores,
        trials=pl.DataFrame(rows, infer_schema_length=None, strict=False),
        notes=[*problem.table.decisions, *problem.table.warnings],
        warnings=list(problem.table.warnings),
        payoff=search_payoff(search),
        features_found=features_found(final.model),
        threshold_advice=_threshold_advice(problem, final.scored, outcome),
        threshold_effect=_threshold_effect(problem, outcome),
        out_of_fold=_out_of_fold(problem, final.scored, outcome),
        config=problem.config,
        records=trials,
        maximize=problem.metric.maximize,
        naive=final.naive.description if final.naive else "",
        naive_scores=final.naive.scores if final.naive else {},
    )


def _out_of_fold(problem: Problem, model: Model, outcome: Outcome) -> pl.DataFrame:
    columns: list[Any] = [outcome.predicted]
    if model.target.labels:
        columns = [pl.Series(model.target.labels).gather(outcome.decisions), *outcome.predicted.T]
    folds = np.arange(len(problem.folds)).repeat([len(fold.valid or ()) for fold in problem.folds])
    places = {"row": problem.table.positions[row_indexes(problem.held_out)].astype(np.int64), "fold": folds}
    if history := model.schema.history:  # a row is forecast from each cutoff within a horizon of it
        places["ahead"] = problem.held_out.column(model.schema.features_of[history.name][AHEAD]).astype(np.int64)
    return pl.DataFrame(places | dict(zip(prediction_names(model), columns, strict=True))).sort(*places)


def _threshold_effect(problem: Problem, outcome: Outcome) -> str:
    if outcome.threshold is None:
        return ""
    (precision, recall), wanted = precision_and_recall(outcome), problem.config.threshold
    words = f"positive above a probability of {outcome.threshold:.3g}"
    words += f"; out of fold, the precision is {precision:.1%} and the recall {recall:.1%}"
    if wanted and wanted.precision and precision < wanted.precision - 1e-9:
        warnings.warn(missed := f"No threshold reaches a precision of {wanted.precision:.1%}.", stacklevel=1)
        return f"{words}. {missed}"
    return words


def _threshold_advice(problem: Problem, model: Model, outcome: Outcome) -> str:
    """If no held-out row is labelled positive, say so, with the threshold that gives the validation rows' best f1."""
    test = problem.test
    if (positive := model.target.positive) is None:
        return ""
    judged = model.outcome(model.raw_scores(test.scored_by(model.schema).matrix), test.y, None) if test else outcome
    if (judged.decisions == positive).any():
        return ""
    outcome = replace(outcome, threshold=best_threshold(outcome, METRICS["f1"]))
    name, (precision, recall) = printable(model.target.spellings[positive], 40), precision_and_recall(outcome)
    rows, usual = "test" if test else "validation", model.threshold or 0.5
    said = f"No {rows} row is labelled {name!r}, as none has a probability above {usual:.3g}."
    if not recall:
        return said
    return (
        f"{said} A threshold of {outcome.threshold:.3g} would find {recall:.0%} of the true ones, with {precision:.0%} "
        "of its labels right. Set it with --threshold, or tune with --metric f1."
    )


def _luck(metric: str, score: float) -> float:
    """Series share their surprises, which the interval cannot see, so the last hundredth of an error proves nothing."""
    return METRICS[metric].loss(score) / 100 if metric in METRICS else 0.0


def verdict_in_words(verdict: Verdict | None, cause: str = "Tuning") -> str:
    """A gain counts only if its whole 95% interval is above zero. `cause` is what set the final model apart."""
    if verdict is None:
        return "None, as no test rows were set aside. The validation score chose the winner, so it flatters it."
    if (naive := verdict.baselines.get(NAIVE)) and naive.gain_low <= _luck(verdict.metric, naive.score):
        if naive.gain_high < 0:
            return "The forecast is no better than naive: the naive one is clearly better on the test rows."
        return "The forecast is no better than naive, as far as the test can show: the difference may be luck."
    if not naive and not verdict.baselines[CONSTANT].gain_low > -math.inf:  # a score may also be NaN
        return "The test rows can show no skill and no gain: they are one row, one group, or all of one target value."
    if not naive and verdict.baselines[CONSTANT].gain_low <= 0:
        return "The model shows no skill: it is not clearly better than a constant. There is no gain from tuning."
    skill = f"The model clearly beats {'the naive forecast' if naive else 'a constant'}."
    if (untuned := verdict.baselines.get(UNTUNED)) is None:
        return skill
    if untuned.gain_low > 0:
        return f"{skill} {cause} helped: it clearly beats the untuned model too."
    if untuned.gain_high < 0:
        return f"{skill} {cause} did harm: the untuned model does better on the test rows."
    return f"{skill} Tuning brought no clear gain over the untuned model."
