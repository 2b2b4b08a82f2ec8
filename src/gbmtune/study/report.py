"""A finished study's report.html: which rows each part looks at, and what happens when one cannot be made."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

import numpy as np

from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.interrupts import interruptibly
from gbmtune.model.metrics import Outcome
from gbmtune.report.bars import Bars
from gbmtune.report.sampling import affordable_predictions, sample
from gbmtune.study.console import Console
from gbmtune.study.recorder import Recorder
from gbmtune.study.result import TuneResult
from gbmtune.tuning.search import Search

T = TypeVar("T")

REPORT_FILE = "report.html"
_COVERAGE = 0.9
_FEWEST_ROWS, _MOST_ROWS = 500, 100_000  # of held-out ones
_PART_SECONDS = 0.7  # a part starts only with this much of a time budget left


@dataclass(frozen=True)
class HeldOut:
    """Predictions for rows that the model behind them was not trained on."""

    kind: str  # "test", "out-of-fold" or "validation"
    total: int  # of such rows; the outcome may hold a sample
    outcome: Outcome
    coverage: float | None = None  # of the intervals, on test rows
    widths: tuple[float, ...] = ()  # theirs: narrow, middle and wide


def write_report(
    recorder: Recorder, search: Search, result: TuneResult, console: Console, deadline: float
) -> str | None:
    """Log the report, and say where it is. The model is registered by now, and no fault here fails the study."""
    try:
        page = interruptibly(lambda: _page(recorder, search, result, console, deadline))
    except Exception as error:
        console.say(f"The report could not be made ({error!r}). The study and its model are complete.")
        return None
    recorder.add_files({REPORT_FILE: page})
    is_local = recorder.artifact_uri.startswith("file:")
    return f"{recorder.artifact_uri}/{REPORT_FILE}" if is_local else f"{REPORT_FILE}, among the study's artifacts"


def _page(recorder: Recorder, search: Search, result: TuneResult, console: Console, deadline: float) -> bytes:
    # These import matplotlib and Jinja, which the first trial must not wait for.
    from gbmtune.report.correlated import correlated_columns
    from gbmtune.report.dependence import dependence_charts, partial_dependence
    from gbmtune.report.errors import analyse_errors
    from gbmtune.report.page import render
    from gbmtune.report.reproduce import reproduction
    from gbmtune.report.shapley import shapley_summary

    problem, model, importance = search.problem, result.model, search.fits[result.best_trial.number].importance
    config, threads = problem.config, thread_count(problem.config.threads)
    trained_on = problem.dataset if result.refitted else problem.folds[0].train
    left_out: list[str] = []

    def part(name: str, make: Callable[[], T]) -> T | None:
        if time.monotonic() + _PART_SECONDS > deadline:
            left_out.append(f"{name}, to keep the time budget")
            return None
        try:
            with np.errstate(all="ignore"):
                return make()
        except Exception as error:
            left_out.append(f"{name}, which failed with {error!r}")
            console.say(f"The report leaves out {left_out[-1]}.")
            return None

    bars = Bars.largest(importance.columns, importance.mean, importance.std)
    held_out = part("the errors", lambda: _held_out(search, result, threads))
    errors = held_out and part("the errors", lambda: analyse_errors(held_out.outcome, model.target))
    shapley = part("the SHAP summary", lambda: shapley_summary(model, trained_on.matrix, threads))
    leading = [name for name, value in zip(bars.names, bars.values, strict=True) if value > 0]
    dependence = part(
        "partial dependence",
        lambda: dependence_charts(model, partial_dependence(model, trained_on.matrix, leading, threads)),
    )
    alike = part("the search for look-alike columns", lambda: correlated_columns(trained_on, bars.names))

    return render(
        result=result,
        problem=problem,
        pictures=recorder.pictures,
        option_bars=recorder.option_bars,
        best_options={name: asdict(result.options)[name] for name in result.searched},
        importance_bars=bars,
        alike=alike or [],
        shapley=shapley,
        dependence=dependence,
        held_out=held_out,
        errors=errors,
        promised_coverage=_COVERAGE,
        left_out=left_out,
        again=reproduction(config, result.study, len(result.trials), problem.from_memory, problem.test_from_memory),
    )


def _held_out(search: Search, result: TuneResult, threads: int) -> HeldOut:
    problem, model = search.problem, result.model
    if (every := problem.test) is None:
        rows = sample(len(problem.held_out.y), _MOST_ROWS // model.loss.outputs + _FEWEST_ROWS)
        raw = np.sum([weight * search.fits[number].oof[:, rows] for number, weight in result.blend.items()], axis=0)
        data, kind = problem.held_out.take(rows), "out-of-fold" if len(problem.folds) > 1 else "validation"
        return HeldOut(kind, len(problem.held_out.y), model.outcome(raw, data.y, data.weights))

    test = every.take(sample(len(every.y), int(np.clip(affordable_predictions(model), _FEWEST_ROWS, _MOST_ROWS))))
    outcome = model.outcome(model.raw_scores(test.matrix, threads), test.y, test.weights)
    held_out = HeldOut("test", len(every.y), outcome)
    try:
        lower, upper = model.bounds(test.matrix, outcome.predicted, _COVERAGE, threads).to_numpy().T
    except InputError:  # the model predicts classes, or had too few rows to calibrate on
        return held_out
    widths = tuple(np.quantile(upper - lower, [0.1, 0.5, 0.9]).tolist())
    return replace(held_out, coverage=float(np.mean((lower <= test.y) & (test.y <= upper))), widths=widths)
