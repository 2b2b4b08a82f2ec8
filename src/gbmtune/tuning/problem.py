"""A study's table, read and split once: the test rows first, then the folds."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from gbmtune.config import Config
from gbmtune.data.dataset import Dataset, dataset_for, make_datasets
from gbmtune.data.read import as_table, filled_table
from gbmtune.data.reading import Reading
from gbmtune.data.roles import Roles
from gbmtune.data.splits import Split, holdout, make_folds
from gbmtune.data.study_table import StudyTable, load_labelled
from gbmtune.demo import TARGETS, demo_source
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.fold import Fold
from gbmtune.metrics import Metric
from gbmtune.training import check, settle, task_for
from gbmtune.tuning.naming import checked_name, digest, name_like
from gbmtune.tuning.policy import fold_count
from gbmtune.tuning.trial import Bench

_ROLES = [field.name for field in fields(Roles) if field.name in Config.model_fields]


@dataclass(frozen=True)
class Problem:
    config: Config
    name: str
    from_memory: bool
    test_from_memory: bool
    table: StudyTable
    rows: pl.DataFrame  # all but the test rows
    splits: list[Split]  # of `rows`
    bench: Bench
    test_rows: Any  # rows set aside, the user's own file or frame, or None

    @property
    def roles(self) -> Roles:
        return self.table.roles

    @property
    def source(self) -> str:
        if self.from_memory:
            return "a table in memory"
        return self.config.data.name if self.config.data else f"{self.config.demo} (demo)"

    @property
    def metric(self) -> Metric:
        return self.bench.metric

    @cached_property
    def dataset(self) -> Dataset:
        return make_datasets(self.rows, None, self.roles)[0]

    @cached_property
    def truth(self) -> Dataset:
        """The rows of the out-of-fold scores, in their order."""
        return self.dataset.take(np.concatenate([valid for _, valid in self.splits]))

    @cached_property
    def train_share(self) -> float:
        return float(np.mean([len(train) for train, _ in self.splits])) / self.rows.height

    @cached_property
    def cells(self) -> int:
        """Rows x features x outputs in the first fold's fit. Of a sparse feature, only the unusual values count."""
        fold = self.bench.folds[0]
        cells = max(0, fold.train.matrix.size - fold.binned()[1].spared_cells)
        return cells * settle(self.config.trial_options(0, {}), fold.train)[1].outputs

    def test_dataset(self, like: Dataset) -> Dataset:
        """The test rows, encoded as these training rows were."""
        weight, group, read = self.roles.weight, self.roles.group, self.config.read
        return dataset_for(like.schema, like.target, self.test_rows, weight, read_options=read, group=group)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the trials and their test. Budgets, threads and the final model's settings do not."""
        settings = self.config.plain()
        data = {"fingerprint": self.table.fingerprint, "rows": self.rows.height}
        if self.test_rows is not None:
            test = self.test_dataset(self.bench.folds[0].train)
            data |= {"test_fingerprint": digest(test.matrix.tobytes() + test.y.tobytes()), "test_rows": len(test.y)}
        validation = settings["validation"] | {"folds": len(self.splits)}
        del validation["folds_by_rows"]
        return {
            "data": data,
            "columns": {name: getattr(self.roles, name) for name in _ROLES},
            "metric": self.metric.name,
            "validation": validation,
            **{key: settings[key] for key in ("options", "search", "seed", "importance_repeats")},
            "gbmtune": version("gbmtune"),  # another release may grow other trees
        }

    @cached_property
    def key(self) -> str:
        # The order of the space's options matters, as they are drawn in that order; that of dropped columns does not.
        columns = self.identity["columns"] | {
            "drop": sorted(self.roles.drop),
            "kinds": sorted(self.roles.kinds.items()),
        }
        identity = self.identity | {"columns": columns, "options": sorted(self.identity["options"].items())}
        return digest(json.dumps(identity).encode())

    @property
    def description(self) -> str:
        folds, data = len(self.splits), self.identity["data"]
        validation = f"in {folds} folds" if folds > 1 else f"with {len(self.splits[0][1]):,} held out to validate"
        test = f", and {data['test_rows']:,} test rows" if "test_rows" in data else ""
        goal = f"{'maximising' if self.metric.maximize else 'minimising'} {self.metric.name}"
        ways = {"forward in": self.roles.time, "by groups of": self.roles.group}
        split = "".join(f", split {way} {name!r}" for way, name in ways.items() if name is not None)
        return f"{data['rows']:,} rows {validation}{test}{split}; {goal}"


def load_problem(config: Config, rows: Any = None, test_rows: Any = None) -> Problem:
    """`rows` and `test_rows` are tables in memory, in place of the config's files. All bad input is refused here."""
    threads = thread_count(config.threads)
    source, stem, target = _source(config, rows)
    roles = Roles(**{name: getattr(config, name) for name in _ROLES})
    roles = replace(roles, target=target, task=task_for(config.trial_options(0, {}).loss, config.task))
    name = checked_name(config.study) if config.study is not None else name_like(f"{stem}-{target}")
    study = load_labelled(source, roles, config.read)
    table, roles, validation = study.table, study.roles, config.validation

    test_from_memory = test_rows is not None
    test_rows = test_rows if test_from_memory else config.test_data
    if test_rows is None and validation.test_fraction:
        kept, held = holdout(table, roles, validation.test_fraction, config.seed)
        table, test_rows = table[kept], table[held]
    splits = make_folds(table, roles, fold_count(validation, table.height), validation.holdout_fraction, config.seed)

    def prepared(split: Split) -> Fold:
        fold = Fold(*make_datasets(table[split[0]], table[split[1]], roles))
        fold.binned(threads=max(1, threads // len(splits)))  # now, so that a cluster's workers need not each do it
        return fold

    with ThreadPoolExecutor(threads) as pool:
        folds = list(pool.map(prepared, splits))
    if (options := config.trial_options(0, {})).loss == "huber" and options.huber_delta is None:
        # Left to each fit, it would differ between the folds, and so would the meaning of their scores.
        config = Config.load(config, huber_delta=settle(options, make_datasets(table, None, roles)[0])[0].huber_delta)
    first, *others = config.extreme_options()
    metric = check(folds[0], first, config.metric)
    for fold, options in [*((fold, first) for fold in folds[1:]), *((folds[0], options) for options in others)]:
        check(fold, options, metric.name)

    bench = Bench(folds, metric, config.importance_repeats)
    problem = Problem(config, name, rows is not None, test_from_memory, study, table, splits, bench, test_rows)
    if test_rows is not None:  # a test target that the loss cannot score must not wait until the search is over
        train = folds[0].train
        settle(first, train)[1].check(problem.test_dataset(train).y, training=False)
    return problem


def with_test_data(config: Config) -> pl.DataFrame:
    """The rows of the config's two files together."""
    source, _, target = _source(config, None)
    data = filled_table(source, reading := Reading(config.read))
    # Joined as text, since two files may type a column differently. A file's labels 0 and 1 are still numbers.
    both = pl.concat([data, filled_table(config.test_data, Reading(config.read))], how="diagonal_relaxed")
    return both.select(data.columns).with_columns(as_table(both.select(target), config.read) if reading.untyped else [])


def _source(config: Config, rows: Any) -> tuple[Any, str, str]:
    """The table's source, a word for it, and its target."""
    if rows is None and config.data is None:
        if config.target not in (None, TARGETS[config.demo]):
            raise InputError(f"A target, {config.target!r}, is named, but no table. Name one with --data.")
        return demo_source(config.demo, config.seed), config.demo, TARGETS[config.demo]
    if config.target is None:
        raise InputError("Name the column to predict with --target (target= in Python).")
    if rows is not None or config.data is None:
        return rows, "table", config.target
    return config.data, config.data.with_name(config.data.name.removesuffix(".gz") or "table").stem, config.target
