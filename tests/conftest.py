import os
import shutil

import pytest

import gbmtune.tracking  # noqa: F401  turns MLflow's telemetry off before any test imports it
from tests.helpers import houses, recorded_trials, tune

# A developer's own store is never touched.
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME"):
    os.environ.pop(name, None)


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


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    offline = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=offline) as it:
        yield it
