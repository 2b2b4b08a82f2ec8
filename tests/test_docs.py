"""Every Python example of the README and the docs runs as written, on small tables and with few trials."""

import contextlib
import re
from pathlib import Path

import distributed
import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune.workflow import tune

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL))
}


def brief_tune(*given, trials=None, **settings):
    return tune(*given, **{"trials": 2, "rounds": 10, "folds": 2, "quiet": True} | settings)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the files and the finished studies that the examples name, and their table."""
    folder, random = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    size, town = random.uniform(1, 3, 300), random.choice(["north", "south"], 300)
    table = pl.DataFrame({"size": size, "town": town, "revenue": size + (town == "north") + random.normal(size=300)})
    table.write_csv(folder / "sales.csv")
    table.drop("revenue").write_csv(folder / "next_month.csv")
    table.rename({"revenue": "price"}).write_csv(folder / "diamonds.csv")
    table.select("size", "town", Survived=pl.col("revenue") > 2.5).write_csv(folder / "titanic.csv")
    with contextlib.chdir(folder):
        brief_tune("titanic.csv", "Survived")
        tune("diamonds.csv", "price", config="basic", trials=18, rounds=3, quiet=True)  # an example loads trial 17
        gbmtune.refit("diamonds-price", quiet=True)
    return folder, table


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, project, monkeypatch):
    folder, table = project
    monkeypatch.chdir(folder)
    monkeypatch.setattr(gbmtune, "tune", brief_tune, raising=False)
    # MLflow keeps the default store's relative path for the life of a process, and other tests have used it.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    with contextlib.ExitStack() as clusters:

        def local_client(address):
            local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
            return clusters.enter_context(distributed.Client(n_workers=1, **local))

        names = {"gbmtune": gbmtune, "table": table, "Client": local_client}
        for block in EXAMPLES[page]:
            code = block.replace("from distributed import Client\n", "\n")  # an example's address is never dialled
            assert "distributed" not in code
            exec(compile(code, page, "exec"), names)
