"""What the study tests share: a small table, quick settings, and a view of the record."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from mlflow.entities import ViewType

import gbmtune
from gbmtune.config.settings import Config
from gbmtune.data.dataset import dataset_for
from gbmtune.data.inference import make_dataset
from gbmtune.study.tune import start_workers
from gbmtune.tracking import tags
from gbmtune.tracking.store import Store
from gbmtune.tuning.problem import load_problem
from gbmtune.tuning.records import Trial
from gbmtune.tuning.search import Search

# Every feature of the default study, at a size that takes a moment. It is its own file, so tuning the default's
# numbers changes no test.
QUICK = Path(__file__).with_name("quick.yaml")


def houses(rows=400, seed=0):
    random = np.random.default_rng(seed)
    area, age, town = random.uniform(20, 200, rows), random.integers(0, 80, rows), random.choice([*"abcd"], rows)
    price = 3 * area - age + 60 * (town == "b") + random.normal(0, 10, rows)
    return pl.DataFrame({"area": area, "age": age, "town": town, "noise": random.normal(size=rows), "price": price})


def make_datasets(rows, valid_rows, roles, y=None, valid_y=None):
    train = make_dataset(rows, roles, y)
    return train, dataset_for(train.schema, train.target, valid_rows, y=valid_y)


def tune(data=None, target="price", **settings):
    settings = {"config": QUICK, "study": "houses", "threads": 2, "quiet": True} | settings
    return gbmtune.tune(houses() if data is None else data, target, **settings)


def problem(table=None, **settings):
    return load_problem(Config.load(QUICK, **{"target": "price"} | settings), houses() if table is None else table)


def searched(study, trials=(), fits=None):
    """Run the search to its end, with no record."""
    search = Search(study, trials, fits)
    with start_workers(study) as submit:
        for _ in search.run(submit):
            pass
    return search


def essence(trials):
    """All of the trials but their timing, in order."""
    return [vars(trial) | {"started": 0, "seconds": 0} for trial in sorted(trials, key=lambda trial: trial.number)]


def runs(view=ViewType.ACTIVE_ONLY):
    """The current store's parent runs and trial runs."""
    with Store.current().open() as client:
        found = client.search_runs([each.experiment_id for each in client.search_experiments()], run_view_type=view)
    return [run for run in found if tags.KEY in run.data.tags], [run for run in found if tags.TRIAL in run.data.tags]


def recorded_trials():
    return essence(Trial.from_json(run.data.tags[tags.TRIAL]) for run in runs()[1])


def statuses():
    return {run.info.status for group in runs(ViewType.ALL) for run in group}


def command(*arguments, **options):
    line = [sys.executable, "-m", "gbmtune", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
