"""What a study writes to MLflow, and when."""

import platform
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import count
from typing import TYPE_CHECKING, Any

import yaml
from filelock import Timeout

from gbmtune.errors import StoreError
from gbmtune.model.model import Model
from gbmtune.study.console import Console
from gbmtune.study.result import TuneResult
from gbmtune.study.stored import result_files
from gbmtune.tracking import tags
from gbmtune.tracking.store import Store, active_run_id
from gbmtune.tracking.writer import Writer
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial, TrialFit, TrialResult
from gbmtune.tuning.search import Search
from gbmtune.tuning.space import distributions

if TYPE_CHECKING:  # the modules that import MLflow are loaded by the writing thread, while the first trials run
    from gbmtune.tracking.study_run import StudyRun

_PROGRESS_SECONDS = 2.0
_LIBRARIES = ["gbmtune", "numba", "numpy", "polars", "optuna", "mlflow"]


class Recorder:
    """Its public methods queue their work and return at once, unless they have an answer to give."""

    _study: StudyRun

    def __init__(self, store: Store, problem: Problem, console: Console) -> None:
        self._store, self._problem, self._console = store, problem, console
        self.writer = Writer(store)
        self._active_run = active_run_id()  # MLflow keeps it for each thread, so the writing thread cannot ask
        self._resources = ExitStack()
        self._is_open = self._may_have_history = False
        self._recorded: dict[int, Trial] = {}
        self._charted = 0  # how many trials the parent's charts show
        self._phase, self._phase_at = "", 0.0  # what its description says, and since when

    @classmethod
    @contextmanager
    def open(cls, store: Store, problem: Problem, console: Console, is_refit: bool = False) -> Iterator[Recorder]:
        """Hold the study's lock for the block, and end its parent run as the block ends."""
        if store.registry_server:
            raise StoreError(
                "MLFLOW_REGISTRY_URI names a server, which refuses models that lie on this disk. "
                "Set MLFLOW_TRACKING_URI to that server too."
            )
        # requests mutes this as it loads in the writer's thread, but numba undoes new filters while it compiles.
        warnings.filterwarnings("ignore", "SOCKS support in urllib3")
        recorder = cls(store, problem, console)
        with closing(recorder.writer) as writer:
            try:
                recorder._lock()
                recorder._may_have_history = store.may_hold(problem.key)
                writer.queue(lambda: recorder._open(is_refit))
                yield recorder
                writer.answer(lambda: recorder._close("FINISHED"))
            except BaseException as error:
                status = "FAILED" if isinstance(error, Exception) else "KILLED"
                writer.abandon(lambda: recorder._close(status))
                if kept := sum(trial.state != "failed" for trial in list(recorder._recorded.values())):
                    console.say(f"Stopped. {kept} finished trials are kept: run the same command again to continue.")
                    console.say(f'The best model so far:  gbmtune.load_best("{problem.name}", alias="so-far")')
                raise

    def history(self) -> tuple[list[Trial], dict[int, TrialFit]]:
        """The trials that earlier runs of this study finished, and the fits that the search needs."""

        def read() -> tuple[list[Trial], dict[int, TrialFit]]:
            trials, fits = self._study.history(self._problem)
            self._recorded = {trial.number: trial for trial in trials}
            first_missing = next(number for number in count() if number not in self._recorded)
            self._charted = min(self._charted, first_missing)  # those that run again are charted again
            return trials, fits

        return self.writer.answer(read) if self._may_have_history else ([], {})

    def add_trial(
        self,
        result: TrialResult,
    ) -> None:
        self.writer.queue(lambda: self._write_trial(result))

    def show_phase(self, phase: str, progress: str, at_once: bool = True) -> None:
        """Say on the parent run how far the study is. Unless `at_once`, that is done every few seconds at most."""
        words = f"**{phase}:** {progress}"
        if words != self._phase and (at_once or time.monotonic() - self._phase_at > _PROGRESS_SECONDS):
            self._phase, self._phase_at = words, time.monotonic()
            self.writer.queue(lambda: self._write_progress(words))

    def check(self) -> None:
        """Raise if a write has failed, and wait if the record is far behind the trials."""
        self.writer.check(lambda: self._is_open and bool(self._study.client.waiting))

    def add_files(self, files: Mapping[str, bytes]) -> None:
        self.writer.queue(lambda: self._study.log(files=files))

    def publish(self, search: Search, result: TuneResult, recipe: Mapping[str, Any]) -> TuneResult:
        """Register the final models, move the alias `best` if they deserve it, and log the outcome."""

        def write() -> TuneResult:
            from gbmtune.tracking.promotion import promote_unless_worse

            client, name = self._study.client, result.study
            scores = {tags.TEST + metric: score for metric, score in result.test_scores.items()}
            scored_on = "test" if result.verdict else "no" if result.refitted else "validation"
            labels, are_two = {tags.SCORED_ON: scored_on, **scores}, result.model is not result.scored_model
            version = scored = self._register(result.scored_model, recipe, labels, "scored" if are_two else "model")
            if are_two:
                labels = {tags.SCORED_ON: "no", tags.SCORED_VERSION: scored, **scores}
                version = self._register(result.model, recipe, labels)
            client.set_registered_model_tag(name, tags.FINISHED, time.time())
            is_best, remark = promote_unless_worse(client, name, version, result.model)
            run_id = self._study.run.info.run_id
            done = replace(
                result, run_id=run_id, version=version, scored_version=scored, is_best=is_best, promotion=remark
            )
            for each in {scored, version}:
                client.update_model_version(name, each, done.overview(version=each))
            self._write_outcome(search, done)
            return done

        return self.writer.answer(write)

    def publish_refit(self, model: Model, recipe: Mapping[str, Any]) -> str:
        def write() -> str:
            version = self._register(model, recipe, {tags.SCORED_ON: "no"})
            self._study.client.set_registered_model_alias(self._problem.name, tags.REFITTED, version)
            words = (
                f'**Refitted**, and not scored. Reload: `gbmtune.load_best("{self._problem.name}", version={version})`'
            )
            self._study.log(labels={tags.DESCRIPTION: words})
            return version

        return self.writer.answer(write)

    def links(self) -> tuple[str, str]:
        """Where to browse the study, and where its report is."""
        from gbmtune.tracking.study_run import report_link, trials_link

        store, run = self._store, self._study.run
        if store.is_server:
            return trials_link(store.address, run), report_link(store.address, run)
        return f"{store.shell_prefix}gbmtune ui --study {self._problem.name}", f"{run.info.artifact_uri}/report.html"

    def _register(self, model: Model, recipe: Mapping[str, Any], labels: Mapping[str, Any], name: str = "model") -> str:
        from gbmtune.tracking.models import register

        study, problem = self._study, self._problem
        return register(study.client, study.run.info, problem.name, model, recipe, problem.table.sample, labels, name)

    def _lock(self) -> None:
        name = self._problem.name
        with self._store.explained():
            try:
                self._resources.enter_context(self._store.lock(name).acquire(timeout=1))  # tidying holds it briefly
            except Timeout:
                raise StoreError(f"The study {name!r} is already running. Wait, or choose another --study.") from None

    def _open(self, is_refit: bool) -> None:
        problem = self._problem
        opened = self._store.open(create=True, say=self._console.say, before_retry=self.writer.refuse_if_late)
        client = self._resources.enter_context(opened)
        from gbmtune.tracking.study_run import StudyRun

        self.writer.refuse_if_late()  # there might be no time left to end the run
        self._study = StudyRun(client, self._store, problem, is_refit)
        self._is_open = True
        self._charted = int(self._study.run.data.metrics.get("trials", 0))
        self._resources.enter_context(self._study.heartbeat())
        if self._active_run:
            self._study.link_to(self._active_run)
        if not is_refit:
            self._study.save_view(
                problem.metric.loss(0) < problem.metric.loss(1), distributions(problem.config, problem.idle_options)
            )
        versions = {f"version.{name}": version(name) for name in _LIBRARIES}
        versions["version.python"] = platform.python_version()
        schema = problem.dataset.schema
        columns = [f"{column.name!r}: {column.kind} {column.reason}".strip() for column in schema.columns]
        settings = {"extends": None} | problem.config.plain() | {"study": problem.name}
        self._study.log(
            params=_flat(problem.identity),
            labels={**problem.config.tags, tags.DATA: problem.source, **versions},
            files={
                "config.yaml": yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode(),
                "data.txt": "\n".join(
                    [problem.description, *problem.table.decisions, *problem.table.warnings, "", *columns, ""]
                ).encode(),
            },
        )

    def _close(self, status: str) -> None:
        """Runs once: when it is over the lock is free, and the study may be another process's."""
        with self._resources:
            if self._is_open:
                self._is_open = False
                self._study.end(status)

    def _write_trial(self, result: TrialResult) -> None:
        from gbmtune.tracking.trial_run import log_trial

        plots = _trial_plots(result.fit, result.trial.number) if result.fit else {}
        log_trial(self._study.client, self._study.run, result, plots)
        self._recorded[result.trial.number] = result.trial

    def _write_progress(self, phase: str) -> None:
        """Chart the trials in their order, up to the first that has not ended."""
        metric = self._problem.metric
        points: list[tuple[str, float, int]] = []
        best, number = None, 0
        while trial := self._recorded.get(number):
            if trial.score is not None:
                if best is None or metric.loss(trial.score) < metric.loss(best):
                    best = trial.score
                if number >= self._charted:
                    points += [("trial_score", trial.score, number), ("score", best, number)]
            number += 1
        if number > self._charted:
            points.append(("trials", number, number))
        self._study.log(labels={tags.DESCRIPTION: phase}, points=points)
        self._charted = max(number, self._charted)

    def _write_outcome(self, search: Search, result: TuneResult) -> None:
        """As metrics and tags, not params: extending the study changes them."""
        from gbmtune.report import search as charts
        from gbmtune.report.png import bars_png, chart_png
        from gbmtune.tracking.study_run import report_link
        from gbmtune.tracking.trial_run import fit_files

        best, trials = result.best_trial, [trial for _, trial in sorted(search.trials.items())]
        fit = search.fits[best.number]
        files = fit_files(fit) | _trial_plots(fit, best.number)
        files["search.png"] = chart_png(charts.search_chart(trials, self._problem.metric))
        if result.option_importance:
            files["options.png"] = bars_png(charts.option_bars(result.option_importance))
        values = {f"importance.{name}": share for name, share in result.option_importance.items()}
        values |= {tags.TEST + name: score for name, score in result.test_scores.items()}
        values["best_round"] = best.best_rounds[0]
        if verdict := result.verdict:
            values |= {"test_score": verdict.score, "test_score_low": verdict.low, "test_score_high": verdict.high}
            values |= {f"test_score_{name}": baseline.score for name, baseline in verdict.baselines.items()}
        options, summary = asdict(result.options), "\n".join(result.summary())
        self._study.log(
            labels={
                "best_trial": result.best_trial.number,
                "verdict": result.conclusion,
                **{f"best.{name}": options[name] for name in result.searched},
                tags.DESCRIPTION: result.overview(report_link=report_link("", self._study.run)),
            },
            points=[(key, value, 0) for key, value in values.items()],
            files=files | result_files(result) | {"summary.txt": f"{summary}\n".encode()},
        )


def _trial_plots(fit: TrialFit, number: int) -> dict[str, bytes]:
    from gbmtune.report.png import bars_png, chart_png
    from gbmtune.report.search import curve_chart, importance_bars

    curve, importance = curve_chart(fit.model.history, number), importance_bars(fit.importance, number)
    # A wider curve would stretch the run's page, which shows it.
    return {"curve.png": chart_png(curve, width=540), "importance.png": bars_png(importance)}


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Sections become dotted keys, one level deep: below that, keys may be users' text."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key}.{name}": each for name, each in value.items()} if isinstance(value, dict) else {key: value}
    return flat
