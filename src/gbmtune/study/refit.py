"""Training a finished study's recipe on all its rows, or on new ones."""

from functools import partial
from typing import Any

from gbmtune.data.read_options import ReadOptions
from gbmtune.engine.threads import thread_count
from gbmtune.errors import GbmtuneError, InputError
from gbmtune.features.fold import Fold
from gbmtune.interrupts import raise_if_set, stoppable_pool, wait_for
from gbmtune.model.model import Model
from gbmtune.model.scorers import is_known
from gbmtune.study.console import Console
from gbmtune.study.recorder import Recorder
from gbmtune.study.tune import joined, path_or_rows, prepare_problem, start_workers, take_objects
from gbmtune.tracking.load import load_recipe
from gbmtune.tracking.store import Store
from gbmtune.tracking.tags import REFITTED
from gbmtune.tuning.final_model import fit_blend
from gbmtune.tuning.problem import with_test_data
from gbmtune.tuning.recipe import refit_config
from gbmtune.tuning.search import Search


def refit(
    study: str | None = None,
    data: Any = None,
    *,
    metric: Any = None,
    folds: Any = None,
    threads: int | None = None,
    quiet: bool = False,
    **read_options: Any,
) -> Model:
    """Train the study's winning recipe on every row of `data`, by default the study's own table with any test file.

    The model is registered under the alias `refit`. No rows are left to score it on, and `best` does not move.
    A study holds neither its own scorer nor its own splitter, so `metric` and `folds` give those again.
    """
    console = Console(quiet)
    study, stored = load_recipe(study)
    if data is None and stored["from_memory"]:
        raise InputError(f"The study {study!r} was tuned on a table in memory, so pass the data to refit it on.")
    path, rows = path_or_rows(data)
    rows = (
        joined(rows, ReadOptions(**read_options), (), stored["config"]["target"]) if isinstance(rows, tuple) else rows
    )
    supplied = take_objects(settings := {"metric": metric, "folds": folds})
    config, weights = refit_config(stored, study=study, data=path, threads=threads, **settings, **read_options)
    if metric is None and not is_known(name := str(config.metric)):
        raise InputError(
            f"The study's metric, {name!r}, is not stored. Pass it again with --metric (metric= in Python)."
        )
    keeps_folds = folds is None and (config.fold_column or (config.valid_data and data is None))
    if folds is None and stored.get("own_folds") and not keeps_folds:
        raise InputError("The study had its own folds, which these rows lack. Pass --folds (folds= in Python).")
    if not keeps_folds:
        if data is None and config.valid_data:
            raise InputError("The study has a validation table, so other folds need the data to refit on too.")
        config = config.model_copy(update={"fold_column": None, "valid_data": None})
    if data is None and config.test_data:
        rows = with_test_data(config)
    problem = prepare_problem(config.model_copy(update={"test_data": None}), console, rows, supplied=supplied)

    # The members are validated on these rows first: that sets their rounds, and any threshold, for this table.
    search = Search(problem)
    with start_workers(problem) as submit:
        for result in search.run(submit):
            if result and result.trial.error:
                raise GbmtuneError(f"The recipe failed on these rows: {result.trial.error}")
    with stoppable_pool(1) as (pool, stop):
        check = partial(raise_if_set, stop)
        model = wait_for(
            pool.submit(
                fit_blend, search, dict(enumerate(weights)), Fold(problem.dataset), thread_count(config.threads), check
            )
        )

    with Recorder.open(Store.current(), problem, console, is_refit=True) as recorder:
        version = recorder.publish_refit(model, stored)
    console.say(f"Registered as version {version} of {study}, with the alias {REFITTED}. No test rows have scored it.")
    console.say(f'Reload:  gbmtune.load_best("{study}", alias="{REFITTED}").predict(table)')
    console.say(f"Predict: gbmtune predict FILE --study {study} --alias {REFITTED}")
    return model
