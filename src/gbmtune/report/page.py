"""A study's report, as one HTML file with no script and nothing to fetch: its parts, and the rows that each sees."""

import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from gbmtune.arrays import sample_rows
from gbmtune.config.settings import Config
from gbmtune.data.dataset import Dataset
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.formatting import number, printable
from gbmtune.model.metrics import Outcome
from gbmtune.model.model import Model
from gbmtune.model.shapley import permutations_for
from gbmtune.report.chart import SIDE, Chart, brief, class_name
from gbmtune.report.correlated import correlated_columns
from gbmtune.report.dependence import dependence_charts, partial_dependence
from gbmtune.report.errors import analyse_errors
from gbmtune.report.forecast import forecast_charts
from gbmtune.report.search import curve_chart, importance_bars, option_bars, search_chart
from gbmtune.report.shapley import shapley_summary
from gbmtune.report.terms import telling_terms
from gbmtune.tuning.final_model import FinalModel
from gbmtune.tuning.search import Search

_COVERAGE = 0.9
_FEWEST_ROWS, _MOST_ROWS = 500, 100_000  # of held-out ones
_PART_SECONDS = 0.7  # a part starts only with this much of a time budget left
# Work is counted, not timed, so a study always gets the same report. A unit is about a nanosecond of one core.
_PART_WORK, _SHAPLEY_WORK = 2.5e8, 1.5e9
_PREDICT_LEAF, _PREDICT_TREE, _SHAPLEY_LEAF, _VALUE = 0.015, 0.4, 3.0, 10.0
_DERIVED_FEATURE, _NETWORK = 60.0, 1000.0
_FLAGS = [
    "data",
    "target",
    "test_data",
    "task",
    "metric",
    "weight",
    "group",
    "time",
    "offset",
    "horizon",
    "seed",
    "trials",
    "study",
]
_SPEED_ONLY = {"threads": None, "time_budget": None}

_MEANINGS = {
    "rmse": "the typical size of an error, where large errors count more",
    "mae": "the mean size of an error",
    "mase": "the mean size of an error, over the usual change of its series from one season to the next",
    "r2": "the share of the target's variation that the model explains",
    "pinball": "the mean error, weighted to reward hitting the chosen quantile",
    "huber": "the mean squared error, where large errors count less",
    "deviance": "the error in relation to the size of the prediction",
    "log_loss": "how little probability the model gives the true class",
    "auc": "how often a row of the class is ranked above a row that is not; guessing gives 0.5",
    "average_precision": "the share of alarms that are true, averaged over all thresholds",
    "accuracy": "the share of rows that get the right label",
    "f1": "a balance of the share of true cases found and the share of alarms that are true",
}

_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.globals |= {"side": SIDE, "promised_coverage": _COVERAGE, "meanings": _MEANINGS, "class_name": class_name}
_TEMPLATES.filters |= {"text": printable, "number": number, "brief": brief}
_TEMPLATES.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}


@dataclass(frozen=True)
class HeldOut:
    """Predictions for rows that the model behind them was not trained on."""

    kind: str  # "test" or "validation"
    total: int  # of such rows; the outcome may hold a sample
    outcome: Outcome
    coverage: float | None = None  # of the intervals, on test rows
    widths: tuple[float, ...] = ()  # of the intervals: the first decile, the median and the last decile


def report_page(search: Search, final: FinalModel, result: Any, deadline: float, say: Callable[[str], None]) -> bytes:
    """`result` is the TuneResult. A part that fails, or that would pass the deadline, is left out and named."""
    problem, model, best = search.problem, final.model, search.candidates[0]
    fit, threads = search.fits[best.number], thread_count(problem.config.threads)
    trained_on = problem.dataset if final.refitted else problem.folds[0].train
    if len(trained_on) > _MOST_ROWS:
        trained_on = trained_on.take(sample_rows(len(trained_on), _MOST_ROWS))
    left_out: list[str] = []

    def part[T](name: str, make: Callable[[], T]) -> T | None:
        if time.monotonic() + _PART_SECONDS > deadline:
            left_out.append(f"{name}, to keep the time budget")
            return None
        try:
            with np.errstate(all="ignore"):
                return make()
        except Exception as error:
            left_out.append(f"{name}, which failed with {error!r}")
            say(f"The report leaves out {left_out[-1]}.")
            return None

    bars, matrix = importance_bars(fit.importance, best.number), trained_on.scored_by(model.schema).matrix
    own = [name for name in bars.names if name in model.schema.names]  # the history of a forecast is no column
    leading = [name for name, value in zip(bars.names, bars.values, strict=True) if value > 0]
    predictions, explanations = affordable_rows(model)
    if not (can_explain := explanations >= 2):
        left_out.append("the SHAP summary, which would take too long with so many columns")
    explanations //= 3 if problem.config.time_budget else 1  # to fit in `_PART_SECONDS`
    explained = matrix[sample_rows(len(matrix), int(np.clip(explanations, 16, 600)))]
    held_out = part("the errors", lambda: _held_out(search, final, threads))
    page = _TEMPLATES.get_template("report.html").render(
        result=result,
        problem=problem,
        search_chart=search_chart([trial for _, trial in sorted(search.trials.items())], problem.metric),
        curve_chart=curve_chart(fit.model.history, best.number),
        option_bars=option_bars(result.option_importance),
        importance_bars=bars,
        held_out=held_out,
        forecast=part("the forecast", lambda: _forecast(final, problem.test)) if final.naive else None,
        errors=held_out and part("the errors", lambda: analyse_errors(held_out.outcome, model.target)),
        shapley=part("the SHAP summary", lambda: shapley_summary(model, explained, threads)) if can_explain else None,
        terms=part("the terms that matter", lambda: telling_terms(model, problem.table.sample, leading)),
        dependence=part(
            "partial dependence",
            lambda: dependence_charts(model, partial_dependence(model, matrix, leading, predictions, threads)),
        ),
        alike=part("the search for look-alike columns", lambda: correlated_columns(trained_on, own)) or [],
        left_out=left_out,
        again=reproduction(
            problem.config,
            problem.name,
            len(search.trials),
            problem.from_memory,
            problem.test_from_memory,
            problem.supplied.names,
        ),
    )
    return page.encode()


def affordable_rows(model: Model) -> tuple[int, int]:
    """How many rows one part of the report may predict, and how many it may explain."""
    predicting = explaining = 0.0
    outputs, features = model.loss.outputs, model.schema.features
    # Members compute each derived feature, and their network, once between them.
    derived = {feature.identity for member in model.members for feature in member.features.derived}
    shared = _DERIVED_FEATURE * len(derived) + _NETWORK * any(member.network for member in model.members)
    for member in model.members:
        leaves, columns = len(member.forest.leaves), len({features[at].column for at in member.inputs})
        work = _PREDICT_LEAF * leaves + _PREDICT_TREE * member.forest.trees + _VALUE * (len(features) + 4 * outputs)
        work += shared / len(model.members)
        predicting += work
        if member.background is None:
            explaining += _SHAPLEY_LEAF * leaves + _VALUE * len(model.schema.columns) * outputs
        else:
            explaining += work * 2 * permutations_for(columns, len(member.background)) * (columns + 1)
    return int(_PART_WORK / predicting), int(_SHAPLEY_WORK / explaining)


def _forecast(final: FinalModel, test: Dataset | None) -> list[Chart]:
    assert final.naive and test
    return forecast_charts(final.scored, final.naive.model, test, _COVERAGE)


def _held_out(search: Search, final: FinalModel, threads: int) -> HeldOut:
    problem, model = search.problem, final.scored
    if (every := problem.test) is None:
        rows = sample_rows(len(problem.held_out.y), _MOST_ROWS // model.loss.outputs + _FEWEST_ROWS)
        raw = final.oof[:, rows]
        data = problem.held_out.take(rows)
        return HeldOut("validation", len(problem.held_out.y), model.outcome(raw, data.y, data.weights))

    test = every.take(sample_rows(len(every.y), int(np.clip(affordable_rows(model)[0], _FEWEST_ROWS, _MOST_ROWS))))
    test = test.scored_by(model.schema)
    outcome = model.outcome(model.raw_scores(test.matrix, threads), test.y, test.weights)
    held_out = HeldOut("test", len(every.y), outcome)
    try:
        lower, upper = model.bounds(test.matrix, outcome.predicted, _COVERAGE, threads).to_numpy().T
    except InputError:  # the model predicts classes, or had too few rows to calibrate on
        return held_out
    widths = tuple(np.quantile(upper - lower, [0.1, 0.5, 0.9]).tolist())
    return replace(held_out, coverage=float(np.mean((lower <= test.y) & (test.y <= upper))), widths=widths)


def reproduction(
    config: Config, study: str, trials: int, table_in_memory: bool, test_in_memory: bool, objects: Sequence[str] = ()
) -> tuple[str, str | None]:
    """The command that runs these trials again with no time budget, and the study.yaml that it reads, if any.

    `objects` are the keywords of `tune` that were given Python objects, which no config holds.
    """
    settings = config.plain() | _SPEED_ONLY | {"study": study, "trials": trials}
    text = yaml.safe_dump({"extends": None} | settings, sort_keys=False, allow_unicode=True)
    is_imported = ":" in (config.metric or "")  # a config file alone never imports a module
    if table_in_memory or test_in_memory or objects:
        tables = ["table"] * table_in_memory + ["test_data=test_table"] * test_in_memory
        arguments = [*tables, 'config="study.yaml"', *(f"{name}={name}" for name in objects)]
        arguments += [f"metric={config.metric!r}"] * (is_imported and "metric" not in objects)
        return f"gbmtune.tune({', '.join(arguments)})", text

    usual = Config.load()
    default = (usual if config.search.forecast else usual.for_forecast()).plain() | _SPEED_ONLY
    given = {name: settings[name] for name in _FLAGS if settings[name] != default[name]}
    flags = {name.replace("_", "-"): value for name, value in given.items()}
    if settings["drop"] and all(name.strip() and name.isprintable() and not {*name} & {*',"'} for name in config.drop):
        given["drop"], flags["drop"] = settings["drop"], ",".join(config.drop)
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    if default | given == settings and all(word.isprintable() for word in words):
        return shlex.join(["gbmtune", "tune", *words]), None
    return shlex.join(
        ["gbmtune", "tune", "--config", "study.yaml", *["--metric", str(config.metric)] * is_imported]
    ), text
