import os

import pytest

import gbmtune.tracking  # noqa: F401  turns MLflow's telemetry off before any test imports it

# A developer's own store is never touched.
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("MLFLOW_REGISTRY_URI", None)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
