import os
import shutil

import pytest

import gbmtune.tracking  # noqa: F401  turns MLflow's telemetry off before any test imports it
from tests.helpers import houses, recorded_trials, tune

# A developer's own store is never touched.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("MLFLOW_REGISTRY_URI", None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """One uninterrupted study: its folder, its result and its trials."""
    home = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        houses().write_csv("houses.csv")
        return home, tune("houses.csv"), recorded_trials()


@pytest.fixture
def tuned(reference, folder):
    """The reference study's result, in a working folder that is a copy of its own."""
    shutil.copytree(reference[0], folder, dirs_exist_ok=True)
    return reference[1]


@pytest.fixture
def store(tuned):
    """A working folder whose database already exists, which saves making one."""
