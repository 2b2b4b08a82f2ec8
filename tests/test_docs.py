"""The examples of the README and the docs run as written, on small tables and with few trials.

That is all Python, every config, and every gbmtune command. Those that start or need a server are only parsed here.
"""

import contextlib
import re
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

import distributed
import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

import gbmtune
from gbmtune.cli.main import COMMANDS, application
from gbmtune.study.tune import tune
from tests.forecast.tables import shops

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(python|sh|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|&& )(?:gbmtune|python -m experiments\.(?=tune)) ?(.*)", re.MULTILINE)
BRIEF_FLAGS = ["--trials=2", "--option=rounds=10", "--folds=2"]


def brief_tune(*given, trials=None, **settings):
    return tune(*given, **{"trials": 2, "rounds": 10, "folds": 2, "quiet": True} | settings)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the files and the finished studies that the examples name, and their table."""
    folder, random = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    size, town = random.uniform(1, 3, 300), random.choice(["north", "south"], 300)
    table = pl.DataFrame({"size": size, "town": town, "revenue": size + (town == "north") + random.normal(size=300)})
    table = table.with_columns(date=np.datetime64("2024-01-01") + random.permutation(300), id=1, notes=1, order_id=1)
    for name in ("sales", "new", "next_month"):
        table.write_csv(folder / f"{name}.csv")
    later = pl.col("date") + pl.duration(days=300)
    table.with_columns(pl.col("size", "revenue") + 0.01, later).write_csv(folder / "march.csv")
    table.rename({"revenue": "price"}).write_csv(folder / "diamonds.csv")
    for name in ("titanic", "labelled"):
        table.select("size", "town", Survived=pl.col("revenue") > 2.5).write_csv(folder / f"{name}.csv")
    table.select("size", "town", churned=pl.col("revenue") > 4).write_csv(folder / "customers.csv")
    table.select("size", "town", digit=pl.col("revenue").clip(1, 3).round()).write_csv(folder / "digits.csv")
    sold, early = shops(140).rename({"sales": "revenue"}), pl.col("date").dt.month() < 5
    for name, rows in {"shops": sold.filter(early), "latest": sold.filter(~early), "next_weeks": sold}.items():
        rows.write_csv(folder / f"{name}.csv")
    table.select("town", years="size", claims=pl.col("revenue").abs().round()).write_csv(folder / "policies.csv")
    with contextlib.chdir(folder):
        brief_tune("titanic.csv", "Survived")
        tune("diamonds.csv", "price", config="basic", trials=18, rounds=3, quiet=True)  # an example loads trial 17
        gbmtune.refit("diamonds-price", quiet=True)
    return folder, table


def run_commands(block):
    app = application(*COMMANDS)
    for name, *flags in (shlex.split(line, comments=True) for line in COMMAND.findall(block)):
        if name == "ui" or "--scheduler" in flags:
            typer.main.get_command(app).commands[name].make_context(name, flags)
            continue
        if name == "tune":  # the demo must not take the place of the small study of its name
            flags += BRIEF_FLAGS if "--target" in flags else [*BRIEF_FLAGS, "--study=demo"]
        result = CliRunner().invoke(app, [name, *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if "```python" in text or COMMAND.search(text)])
def test_the_examples_run(page, project, monkeypatch, tmp_path):
    (original, table), folder = project, tmp_path / "project"
    shutil.copytree(original, folder)  # so that no page depends on the studies that another has run
    monkeypatch.chdir(folder)
    monkeypatch.setattr(gbmtune, "tune", brief_tune, raising=False)
    # MLflow keeps the default store's relative path for the life of a process, and other tests have used it.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
    with contextlib.ExitStack() as clusters:

        def local_client(address):
            local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
            return clusters.enter_context(distributed.Client(n_workers=1, **local))

        names = {"gbmtune": gbmtune, "table": table, "Client": local_client}
        for language, block in BLOCK.findall(PAGES[page]):
            if language == "sh":
                run_commands(block)
            elif language == "yaml":
                Path("example.yaml").write_text(block)
                brief_tune("sales.csv", "revenue", config="example.yaml")
            elif "import onnxruntime" not in block or find_spec("onnxruntime"):  # it has no build for Python 3.15
                code = block.replace("from distributed import Client\n", "\n")  # an example's address is never dialled
                assert "distributed" not in code
                exec(compile(code, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        linked = (ROOT if page == "README.md" else ROOT / "docs") / (path or page)
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", PAGES.get(linked.name, ""), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]


def test_the_table_of_options_has_every_default():
    section = PAGES["python.md"].partition("## Options")[2].partition("\n## ")[0]
    listed = dict(re.findall(r"^\| `(\w+)` \| (\S+) \|", section, re.MULTILINE))
    assert listed == {name: str(value) for name, value in vars(gbmtune.GBMOptions()).items()}
