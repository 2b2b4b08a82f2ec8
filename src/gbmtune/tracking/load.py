"""Finding a study, and loading its models."""

import json
import re
import sqlite3
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from gbmtune.errors import InputError, ModelFileError, StoreError
from gbmtune.model.metrics import METRICS
from gbmtune.model.model import Model, load_model
from gbmtune.tracking import internals, tags
from gbmtune.tracking.client import Client
from gbmtune.tracking.runs import all_pages, model_location, parent_runs, registered_version, trial_runs
from gbmtune.tracking.store import Store

if TYPE_CHECKING:
    from mlflow.entities import Run


@dataclass(frozen=True)
class Origin:
    """Which of a study's models was loaded: a registered version, or else a trial's."""

    study: str
    version: int | None = None
    trial: int | None = None
    trial_run_id: str | None = None

    def __str__(self) -> str:
        return f"{f'Trial {self.trial}' if self.version is None else f'Version {self.version}'} of {self.study!r}"


def load_best(
    study: str | None = None, *, alias: str = tags.BEST, trial: int | None = None, version: int | str | None = None
) -> Model:
    """The study's model to ship; without a name, that of the study that finished last.

    `alias="scored"` gives the model that the test rows scored, `alias="refit"` the one that `gbmtune refit` made, and
    `alias="so-far"` that of the best trial of a study that is running or was stopped. `version` names a registered
    version, and `trial` one trial. A study that has never finished gives its best trial so far, with a warning.
    """
    return load_described(study, alias, trial, version)[0]


def load_described(
    study: str | None, alias: str, trial: int | None, version: int | str | None = None
) -> tuple[Model, Origin]:
    """The model, and which one it is. The usual case is answered without MLflow, whose import takes over a second."""
    if (alias != tags.BEST) + (trial is not None) + (version is not None) > 1:
        raise InputError("Choose the model by one of alias, trial and version, not by several.")
    which = alias if version is None else version_number(version)
    store = Store.current()
    if trial is None and store.database and store.database.exists() and not store.registry:
        with suppress(sqlite3.Error, PermissionError, ModelFileError):  # `fetch_model` says what is wrong
            store.mend_dead_paths()
            if found := internals.find_version(store.database, study, which):
                name, number, location = found
                for old, new in store.moves().items():
                    location = location.replace(f"{old}/", f"{new}/")
                if folder := internals.local_path(location):
                    return load_model(folder / tags.MODEL_FILE), Origin(name, int(number))
    return fetch_model(store, study, which, trial)


def version_number(version: int | str) -> int:
    if not re.fullmatch(r"v?[1-9][0-9]{0,8}", str(version)):
        raise InputError(f"The version is {version!r}, but it must be a whole number from 1.")
    return int(str(version).removeprefix("v"))


def fetch_model(store: Store, study: str | None, which: str | int, trial: int | None) -> tuple[Model, Origin]:
    """As `load_described`, through MLflow."""
    with store.open(read_only=True) as client:
        study = study or latest_study(client, store)
        if trial is None and (version := registered_version(client, study, which)):
            location, what = str(version.source), Origin(study, int(version.version))
        elif isinstance(which, int):
            raise no_such_version(client, store, study, which)
        else:
            run = _trial_run(client, store, study, which, trial)
            location = model_location(client, run)
            what = Origin(study, trial=int(run.data.tags[tags.NUMBER]), trial_run_id=run.info.run_id)
            if trial is None and which != tags.SO_FAR:
                warnings.warn(f"{what} is the best so far; the study has not finished.", stacklevel=4)
        try:
            return Model.from_bytes(client.download(location, tags.MODEL_FILE), "Its model file"), what
        except (ModelFileError, FileNotFoundError) as error:
            cause = error if isinstance(error, ModelFileError) else "Its model file is missing."
            advice = " Run the study's command again to rebuild it." if trial is None else ""
            raise ModelFileError(f"{what} cannot be loaded. {cause}{advice}") from None


def load_recipe(study: str | None) -> tuple[str, dict[str, Any]]:
    """The study's name, and how its best model was made."""
    store = Store.current()
    with store.open(read_only=True) as client:
        study = study or latest_study(client, store)
        if (version := registered_version(client, study, tags.BEST)) is None:
            raise no_such_study(client, store, study, "finished study")
        return study, json.loads(client.download(str(version.source), tags.RECIPE_FILE))


def latest_study(client: Client, store: Store) -> str:
    """The study that finished last or, if none has, the one that started last."""
    registered = all_pages(partial(client.search_registered_models, f"tags.`{tags.FINISHED}` != ''"))
    if finished := [
        (float(model.tags[tags.FINISHED]), model.name) for model in registered if tags.BEST in model.aliases
    ]:
        return max(finished)[1]
    if parents := parent_runs(client):
        return parents[0].data.tags[tags.STUDY]
    raise StoreError(f"There is no study in {store}. Run `gbmtune tune` first.")


def _trial_run(client: Client, store: Store, study: str, alias: str, trial: int | None) -> Run:
    """That trial of the study, or its best."""
    if not (parents := [run for run in parent_runs(client, study) if tags.REFIT not in run.data.tags]):
        raise no_such_study(client, store, study)
    if alias not in (tags.BEST, tags.SO_FAR):
        raise StoreError(f"The study {study!r} has no model with the alias {alias!r}.")
    version = registered_version(client, study, alias)
    latest = max(parents, key=lambda run: float(run.data.tags[tags.HEARTBEAT]))
    parent = next((run for run in parents if version and run.info.run_id == version.run_id), latest)
    wanted = f"tags.{tags.STATE} = 'complete'" if trial is None else f"tags.{tags.NUMBER} = '{int(trial)}'"
    runs = trial_runs(client, parent, f"attributes.status = 'FINISHED' AND {wanted}")
    if not runs:
        raise StoreError(f"The study {study!r} has no finished trial{'' if trial is None else f' {trial}'}.")
    metric = parent.data.params["metric"]
    return min(runs, key=lambda run: (as_loss(metric, run.data.metrics["score"]), int(run.data.tags[tags.NUMBER])))


def as_loss(metric: str, score: float) -> float:
    """A number of which less is better. A name that is not ours is a scorer's, for which more always is."""
    return METRICS[metric].loss(score) if metric in METRICS else -score


def no_such_study(client: Client, store: Store, study: str, what: str = "study") -> StoreError:
    names = dict.fromkeys(run.data.tags[tags.STUDY] for run in parent_runs(client))
    known = f" The latest studies are: {', '.join(list(names)[:10])}." if names else ""
    return StoreError(f"There is no {what} named {study!r} in {store}.{known}")


def no_such_version(client: Client, store: Store, study: str, version: int) -> StoreError:
    if (best := registered_version(client, study, tags.BEST)) is None:
        return no_such_study(client, store, study, "finished study")
    return StoreError(f"The study {study!r} has no version {version}. Its best is version {best.version}.")
