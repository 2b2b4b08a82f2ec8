"""Loading a study's model."""

import sqlite3
from contextlib import suppress

from gbmtune.errors import ModelFileError
from gbmtune.model.model import Model, load_model
from gbmtune.tracking import database, tags
from gbmtune.tracking.store import Store


def load_best(study: str | None = None, *, alias: str = tags.BEST, trial: int | None = None) -> Model:
    """The study's final model; without a name, that of the study that finished last.

    `alias="refit"` gives the model that `gbmtune refit` made, `alias="so-far"` that of the best trial of a study that
    is running or was stopped, and `trial` that of one trial. A study that has never finished gives its best trial so
    far, with a warning.
    """
    return load_described(study, alias, trial)[0]


def load_described(study: str | None, alias: str, trial: int | None) -> tuple[Model, str]:
    """The model, and which one it is. The usual case is answered without MLflow, whose import takes over a second."""
    store = Store.current()
    if trial is None and store.database and store.artifacts and store.database.exists():
        with suppress(sqlite3.Error, ModelFileError):  # the long way round says what is wrong
            database.relocate(store.database, store.artifacts)
            if found := database.aliased(store.database, study, alias):
                name, version, folder = found
                return load_model(folder / tags.MODEL_FILE), f"Version {version} of {name!r}"

    from gbmtune.tracking.finding import fetch_model

    return fetch_model(store, study, alias, trial)
