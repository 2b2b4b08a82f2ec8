"""What every release stored must still open. tests/fixtures/make.py writes a release's folder."""

import json
import tarfile
from pathlib import Path

import mlflow
import numpy as np
import pytest

import gbmtune

RELEASES = sorted(path.parent for path in Path(__file__).parents[1].glob("fixtures/*/expected.json"))


def test_there_are_stored_releases():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stored_study_and_model_open(release, folder):
    expected, rows = json.loads((release / "expected.json").read_text()), gbmtune.read_table(release / "rows.csv")
    chances = gbmtune.load_model(release / "model.gbm").predict_proba(rows.head(20))
    np.testing.assert_allclose(chances, expected["model"], rtol=1e-12)

    with tarfile.open(release / "store.tar.xz") as archive:
        archive.extractall(filter="data")
    for model in (gbmtune.load_best(), mlflow.pyfunc.load_model("models:/stored@best")):
        np.testing.assert_allclose(model.predict(rows.head(20)), expected["store"], rtol=1e-12)
    for model in (gbmtune.load_best("stored", trial=1), gbmtune.refit("stored", rows, quiet=True)):
        assert np.corrcoef(model.predict(rows), rows["amount"])[0, 1] > 0.7
