"""A study from its table to its registered model."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from gbmtune.config.settings import Config
from gbmtune.data.io.sources import index_beside, is_column_name
from gbmtune.data.read_options import ReadOptions
from gbmtune.data.table import with_target
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.formatting import number
from gbmtune.interrupts import interruptibly
from gbmtune.model.scorers import imported_scorer, scorer_name
from gbmtune.model.training import engine_is_cached
from gbmtune.study.console import Console
from gbmtune.study.recorder import Recorder
from gbmtune.study.result import TuneResult, make_result
from gbmtune.tracking.store import Store
from gbmtune.tuning.final_model import FinalModel, final_model_seconds, make_final_model
from gbmtune.tuning.optuna_study import Callbacks
from gbmtune.tuning.problem import Problem, load_problem
from gbmtune.tuning.recipe import recipe_to_dict
from gbmtune.tuning.search import Search
from gbmtune.tuning.supplied import Supplied
from gbmtune.tuning.trial import warm_up
from gbmtune.tuning.workers import Submit, thread_workers

_RECORD_SECONDS = 0.05  # a generous guess for one trial


def tune(
    data: Any = None,
    target: Any = None,
    *,
    config: Config | str | os.PathLike[str] | None = None,
    test_data: Any = None,
    valid_data: Any = None,
    sampler: Any = None,
    pruner: Any = None,
    callbacks: Any = None,
    scheduler: Any = None,
    quiet: bool = False,
    **settings: Any,
) -> TuneResult:
    """Tune a model on a file or a frame, record the study in MLflow, and register its final model.

    `target` names a column, or holds the values; `test_data` and `valid_data` are then pairs of rows and values.
    `settings` are the command line's flags: `trials`, `time_budget`, `metric`, `task`, `drop`, `time`, `group`,
    `weight`, `study` and more, and any field of GBMOptions to hold fixed.
    `metric` may be a scikit-learn scorer, and `folds` a splitter or pairs of indexes. `sampler`, `pruner` and
    `callbacks` are Optuna's.
    `scheduler` is a Dask scheduler's address or a `distributed.Client`. The same call continues a stopped study.
    """
    started = time.monotonic()
    supplied = take_objects(settings, sampler=sampler, pruner=pruner, callbacks=callbacks or ())
    if is_column_name(target, data):
        target = str(target)
    elif target is not None:
        given = Config.load(config, **settings)
        # Each of these may name a pandas index.
        indexes = tuple(filter(None, (given.weight, given.group, *(given.series or ()))))
        indexes += tuple(index_beside(data, given.time))
        data, target = with_target(data, target, given.read, indexes)
        test_data, valid_data = (
            joined(each, given.read, (*indexes, *data.columns), target) for each in (test_data, valid_data)
        )
    (path, rows), (test_path, test_rows) = path_or_rows(data), path_or_rows(test_data)
    valid_path, valid_rows = path_or_rows(valid_data)
    loaded = Config.load(config, data=path, test_data=test_path, valid_data=valid_path, target=target, **settings)
    return run_study(
        loaded, Console(quiet), started, scheduler, rows, test_rows, replace(supplied, valid_data=valid_rows)
    )


def joined(table: Any, read: ReadOptions, wanted: tuple[str, ...], target: str) -> Any:
    """A pair of rows and targets as one table, also where it is alone in a list, as LightGBM takes it."""
    pair = table[0] if isinstance(table, list) and len(table) == 1 and isinstance(table[0], tuple) else table
    if not isinstance(pair, tuple):
        return table
    if len(pair) != 2:
        raise InputError("Give a pair of rows and targets. Weights go in a column of the rows, named by weight=.")
    return with_target(pair[0], pair[1], read, wanted, target)[0]


def take_objects(settings: dict[str, Any], **others: Any) -> Supplied:
    """Move a scorer and a splitter out of `settings`, which keeps the scorer's name."""
    metric, folds = settings.get("metric"), settings.get("folds")
    if isinstance(metric, str):
        metric = imported_scorer(metric) if ":" in metric else None
    elif metric is not None:
        settings["metric"] = scorer_name(metric)
    is_count = folds is None or isinstance(folds, Real | str)
    return Supplied(metric, None if is_count else settings.pop("folds"), **others)


def run_study(
    config: Config,
    console: Console,
    started: float,
    scheduler: Any = None,
    rows: Any = None,
    test_rows: Any = None,
    supplied: Supplied | None = None,
) -> TuneResult:
    deadline = started + (config.time_budget or math.inf) - config.final.reserve_seconds
    problem, store = prepare_problem(config, console, rows, test_rows, supplied), Store.current()
    with ExitStack() as workers:
        submit = workers.enter_context(start_workers(problem, scheduler))  # may refuse, so nothing is written before
        with Recorder.open(store, problem, console) as recorder:
            search = Search(problem, *recorder.history())
            with workers:
                _run_trials(search, submit, recorder, console, deadline)
            recorder.show_phase("Fitting the final model", _progress(search))
            final = make_final_model(search, thread_count(config.threads), deadline - time.monotonic())
            result = make_result(search, final)
            result = recorder.publish(search, result, recipe_to_dict(search, final))
            has_report = write_report(recorder, search, final, result, console, deadline + config.final.reserve_seconds)

    console.say("")
    for line in result.summary():
        console.say(line)
    console.say("")
    browse, report = recorder.links()
    if has_report:
        console.say(f"Report:  {report}")
    console.say(f"Browse:  {browse}")
    console.say(f"Reload:  {result.reload_call}.predict(table)")
    if store.is_shadowed:
        console.say(f'MLflow:  mlflow.set_tracking_uri("{store.uri}"); mlflow.pyfunc.load_model("{result.model_uri}")')
    return result


def write_report(
    recorder: Recorder, search: Search, final: FinalModel, result: TuneResult, console: Console, deadline: float
) -> bool:
    """Log the report. The model is registered by now, and no fault here fails the study."""
    from gbmtune.report.page import report_page  # the first trial must not wait for matplotlib and Jinja

    try:
        page = interruptibly(lambda: report_page(search, final, result, deadline, console.say))
    except Exception as error:
        console.say(f"The report could not be made ({error!r}). The study and its model are complete.")
        return False
    recorder.add_files({"report.html": page})
    return True


def path_or_rows(data: Any) -> tuple[Any, Any]:
    """A path belongs in the config, and a table in memory does not."""
    return (data, None) if isinstance(data, str | os.PathLike) else (None, data)


def prepare_problem(
    config: Config, console: Console, rows: Any = None, test_rows: Any = None, supplied: Supplied | None = None
) -> Problem:
    """Read, split and check everything, and tell the user what was decided. Nothing is written."""
    problem = interruptibly(lambda: load_problem(config, rows, test_rows, supplied))
    if rows is None and config.data is None:
        console.say(f"No table was named, so this is the bundled demo, {config.demo}.")
    console.say(f"Study {problem.name}: {problem.description}")
    for line in [*problem.table.decisions, *(f"Warning: {warning}" for warning in problem.table.warnings)]:
        console.say(line)
    if not engine_is_cached():
        console.say("Compiling the engine. This happens once, and takes a few seconds.")
    interruptibly(lambda: warm_up(problem.objective, config.extreme_options()[0]))
    return problem


@contextmanager
def start_workers(problem: Problem, scheduler: Any = None) -> Iterator[Submit]:
    config = problem.config
    if scheduler is None:
        with thread_workers(
            problem.objective, thread_count(config.threads), min(config.trials, config.search.lag)
        ) as submit:
            yield submit
    else:
        from gbmtune.tuning.cluster import cluster_workers, connect

        with connect(scheduler) as client, cluster_workers(client, problem.objective) as submit:
            yield submit


def _run_trials(search: Search, submit: Submit, recorder: Recorder, console: Console, deadline: float) -> None:
    if search.trials:
        console.say(f"Continuing: {len(search.trials)} of {search.total} trials are done.")
    threads, callbacks = thread_count(search.problem.config.threads), Callbacks(search.problem, search.trials)
    in_all = deadline - time.monotonic()
    with console.progress(len(search.trials), search.total) as show:
        for result in search.run(submit):
            if result is not None:
                recorder.add_trial(result)
                if result.trial.error:
                    console.say(f"Trial {result.trial.number} failed: {result.trial.error}")
            recorder.check()
            best = search.candidates[:1]
            show(len(search.trials), _best_so_far(search))
            recorder.show_phase("Searching", _progress(search), at_once=False)
            if callbacks.catch_up(search.trials) and best:
                console.say(f"A callback ends the search after {len(search.trials)} of {search.total} trials.")
                return
            left = deadline - time.monotonic() - recorder.writer.backlog * _RECORD_SECONDS
            if final_model_seconds(search, threads, left, in_all) > left and best and len(search.trials) < search.total:
                console.say(f"The time budget ends the search after {len(search.trials)} of {search.total} trials.")
                return


def _best_so_far(search: Search) -> str:
    return "".join(f"best {search.problem.metric.name} {number(best.score)}" for best in search.candidates[:1])


def _progress(search: Search) -> str:
    return f"{len(search.trials)} of {search.total} trials, {_best_so_far(search) or 'no score yet'}"
