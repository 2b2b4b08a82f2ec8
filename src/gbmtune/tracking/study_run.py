"""A study as an MLflow parent run."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Event, Thread
from typing import Any

from mlflow.entities import Metric, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from gbmtune.errors import StoreError
from gbmtune.formatting import markdown
from gbmtune.tracking import runs, tags, trial_run
from gbmtune.tracking.client import ABSENT, PRESENT, Client, ignoring
from gbmtune.tracking.store import Store, user
from gbmtune.tuning.problem import Problem
from gbmtune.tuning.records import Trial, TrialFit
from gbmtune.tuning.search import needed, outdated


def trials_link(base: str, parent: Run) -> str:
    """The page of the study's trials in the UI that is served at `base`."""
    query = f"workflowType=machine_learning&viewStateShareKey={parent.data.tags.get(tags.VIEW, 'trials')}"
    return f"{base.rstrip('/')}/#/experiments/{parent.info.experiment_id}/runs?{query}"


def report_link(base: str, parent: Run) -> str:
    page = f"#/experiments/{parent.info.experiment_id}/runs/{parent.info.run_id}/artifacts/report.html"
    return f"{base.rstrip('/')}/{page}" if base else page


class StudyRun:
    """The problem's parent run: the one there is, or a new one. The caller holds the study's lock."""

    def __init__(self, client: Client, store: Store, problem: Problem, is_refit: bool) -> None:
        self.client, name, key = client, problem.name, problem.key
        runs.end_dead_studies(client, store, name)
        for parent in runs.parent_runs(client, name, "attributes.status = 'RUNNING'"):
            raise StoreError(
                f"The study {name!r} is being run by {parent.data.tags[tags.OWNER]}. Choose another --study or, "
                f"if that process has died, try again in {runs.SILENCE_SECONDS} seconds."
            )
        experiment_id = _experiment(client, store, problem)
        parents = [run for run in runs.parent_runs(client, name) if run.info.experiment_id == experiment_id]
        claim = {tags.OWNER: runs.owner(), tags.LOCK: store.lock_id(name), tags.HEARTBEAT: str(time.time())}
        claim[tags.DESCRIPTION] = "**Starting.**"
        if same := [parent for parent in parents if parent.data.tags[tags.KEY] == key]:
            self.run = same[0]
            self.log(labels=claim)
            client.update_run(self.run.info.run_id, status="RUNNING")
            return
        if client.search_runs([experiment_id], f"tags.`{tags.KEY}` = '{key}'", ViewType.DELETED_ONLY, 1):
            client.say(f"The study {name!r} was deleted in MLflow, so it starts anew.")
        elif parents and not is_refit:
            client.say(
                f"The data, target, split or search differ from those of the earlier {name!r}, so this is a new study. "
                "The earlier one stays, and its model versions still load."
            )
        identity = {tags.FORMAT: tags.FORMAT_VERSION, tags.STUDY: name, tags.KEY: key, tags.GROUP: key}
        identity |= {"mlflow.user": user(), **({tags.REFIT: "true"} if is_refit else {tags.VIEW: f"trials-{key}"})}
        self.run = client.create_run(
            experiment_id, time.time(), identity | claim, f"{name} refit" if is_refit else name
        )

    def history(self, problem: Problem) -> tuple[list[Trial], dict[int, TrialFit]]:
        """The finished trials, and the fits that the search needs. Failed, damaged and outdated ones will run again."""
        for run in runs.trial_runs(self.client, self.run, "attributes.status = 'FAILED'"):
            runs.discard_trial(self.client, run)
        trials, found = {}, {}
        # A trial that the user has deleted still counts: the later ones were planned from it.
        for run in runs.trial_runs(self.client, self.run, "attributes.status = 'FINISHED'", deleted_too=True):
            trial = Trial.from_json(run.data.tags[tags.TRIAL])
            trials[trial.number], found[trial.number] = trial, run

        def discard(number: int) -> None:
            runs.discard_trial(self.client, found[number])
            del trials[number]

        if stale := outdated(trials.values(), problem):
            self.client.say(f"A tighter time budget shaped {len(stale)} of the recorded trials, so they run again.")
        for number in sorted(stale, reverse=True):  # were the first to go first, a kill would hide why the rest must
            discard(number)
        fits = {}
        for trial in needed(list(trials.values()), problem):
            if fit := trial_run.read_fit(self.client, found[trial.number]):
                fits[trial.number] = fit
            else:
                self.client.say(f"The files of trial {trial.number} are lost or damaged, so it runs again.")
                discard(trial.number)
        return list(trials.values()), fits

    def log(
        self,
        *,
        params: Mapping[str, Any] | None = None,
        labels: Mapping[str, Any] | None = None,
        points: Iterable[tuple[str, float, int]] = (),
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        """Add params, tags, metric points (key, value, step) and artifacts to the parent run."""
        now = int(1000 * time.time())
        self.client.log_batch(
            self.run.info.run_id,
            [Metric(key, value, now, step) for key, value, step in points],
            trial_run.params(params or {}),
            [RunTag(key, str(value)) for key, value in (labels or {}).items()],
            synchronous=True,
        )
        if files:
            self.client.upload(self.run.info.artifact_uri, files)

    def link_to(self, run_id: str) -> None:
        """Make the study a child of the user's run, unless that is in another store."""
        with ignoring(ABSENT):
            if run_id != self.run.info.run_id and self.client.get_run(run_id):
                self.log(labels={tags.PARENT: run_id})

    def save_view(self, ascending: bool, options: Iterable[str]) -> None:
        """Store what `trials_link` opens: this study's trials, best first, with as many options as fit on a screen."""
        columns = ["metrics.`score`", f"tags.`{tags.STATE}`"]
        shown = sorted(options, key=lambda name: name not in ("tree_depth", "learning_rate", "row_sample"))[:3]
        view = {
            "searchFilter": f"tags.`{tags.GROUP}` = '{self.run.data.tags[tags.KEY]}'",
            "orderByKey": columns[0],
            "orderByAsc": ascending,
            "selectedColumns": [*columns, *(f"params.`{name}`" for name in shown)],
        }
        tag = f"mlflow.sharedViewState.{self.run.data.tags.get(tags.VIEW, 'trials')}"
        self.client.set_experiment_tag(self.run.info.experiment_id, tag, json.dumps(view))

    def end(self, status: str) -> None:
        runs.end_run(self.client, self.run, status)

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Show those who cannot see its lock that the study is alive."""
        stop = Event()

        def beat() -> None:
            while not stop.wait(runs.HEARTBEAT_SECONDS):
                with suppress(MlflowException, OSError, StoreError):  # the next trial's record reports it
                    self.log(labels={tags.HEARTBEAT: time.time()})

        Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _experiment(client: Client, store: Store, problem: Problem) -> str:
    name = problem.config.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or problem.name
    found = client.get_experiment_by_name(name)
    if found is not None and found.lifecycle_stage != "active":
        # A deleted experiment keeps its name, and only a live one can be renamed.
        aside = f"{name} (deleted, {found.experiment_id})"
        client.restore_experiment(found.experiment_id)
        client.rename_experiment(found.experiment_id, aside)
        client.delete_experiment(found.experiment_id)
        client.say(f"{name!r} was deleted in MLflow, so it starts anew. The old one is in the bin as {aside!r}.")
    if found is None or found.lifecycle_stage != "active":
        location = None
        if store.artifacts:
            (folder := store.artifacts / store.file_name(name)).mkdir(parents=True, exist_ok=True)
            location = folder.as_uri()
        marks = {tags.FORMAT: tags.FORMAT_VERSION, "mlflow.experimentKind": "custom_model_development"}
        with ignoring(PRESENT):
            client.create_experiment(name, location, marks)
        found = client.get_experiment_by_name(name)
    if tags.FORMAT not in found.tags:
        client.set_experiment_tag(found.experiment_id, tags.FORMAT, tags.FORMAT_VERSION)
    if tags.DESCRIPTION not in found.tags and name == problem.name:
        # The browser, not the experiment, decides whether the UI opens on its GenAI page. That page shows this link.
        link = f"#/experiments/{found.experiment_id}/runs?workflowType=machine_learning"
        words = f"Predicts {markdown(problem.dataset.target.name)}. [Open the training runs]({link})"
        client.set_experiment_tag(found.experiment_id, tags.DESCRIPTION, words)
    store.adopt(found.artifact_location)
    return found.experiment_id
