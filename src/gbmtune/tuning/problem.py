"""A study's table, read and split once: the test rows first, then the folds."""

import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.config.settings import Changes, Config, Origin
from gbmtune.data.copies import is_mostly_copies
from gbmtune.data.cycles import without_false_cycles
from gbmtune.data.dataset import Dataset
from gbmtune.data.find_series import better_kinds, find_series
from gbmtune.data.limits import check_memory
from gbmtune.data.offset import loss_for_offset, with_offset
from gbmtune.data.own_splits import check_roles, own_splits, splits_by_code
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Roles
from gbmtune.data.splits import Split, encoded_rows, holdout, make_folds
from gbmtune.data.study_table import Parts, StudyTable, load_study_table, load_test_table
from gbmtune.data.table import as_table, filled_table
from gbmtune.demo import TARGETS, demo_source
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError
from gbmtune.features.fold import Fold
from gbmtune.model.metrics import Metric
from gbmtune.model.scorers import check_scorable
from gbmtune.model.training import check_options, resolve_options, task_for
from gbmtune.options import GBMOptions
from gbmtune.tuning.backtest import backtest
from gbmtune.tuning.memory import peak_bytes
from gbmtune.tuning.policy import counted_cells, fold_count, work_limit
from gbmtune.tuning.sampling import held_out_share, search_sample
from gbmtune.tuning.supplied import Supplied
from gbmtune.tuning.trial import Objective

_TEST_FRACTION = 0.2
_WIDE, _LEADING_COLUMNS = 1000, (10, 256)
_MOST_CHARACTERS = 120
_NOT_IN_A_NAME = re.compile(r"[^\w.-]+")  # a name must survive `models:/NAME@best`, a search filter and a shell


def name_like(wanted: str) -> str:
    name = _NOT_IN_A_NAME.sub("_", wanted).strip("_.-") or "study"
    return name if len(name) <= _MOST_CHARACTERS else f"{name[: _MOST_CHARACTERS // 2]}-{digest(name.encode())}"


def checked_name(name: str) -> str:
    if name != name_like(name):
        raise InputError(
            f"The study's name is {name!r}, but it may hold only letters and digits with _ . - between them, "
            f"{_MOST_CHARACTERS} at most. Try {name_like(name)!r}."
        )
    return name


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass(frozen=True)
class Problem:
    config: Config
    name: str
    from_memory: bool
    test_from_memory: bool
    table: StudyTable
    dataset: Dataset  # all but the test rows
    test: Dataset | None  # the rows set aside, or the user's own test table
    objective: Objective
    supplied: Supplied
    full_train: Dataset  # the first fold's training rows, of which the trials may see only a sample

    @property
    def folds(self) -> list[Fold]:
        return self.objective.folds

    @property
    def has_test_share(self) -> bool:
        """Whether the test rows were set aside from the table. A test file is never trained on."""
        return len(self.dataset) < len(self.table.dataset)

    @property
    def is_sampled(self) -> bool:
        return len(self.folds[0].train) < len(self.full_train)

    @property
    def has_own_folds(self) -> bool:
        return self.supplied.folds is not None or self.table.fold_codes is not None

    @property
    def source(self) -> str:
        if self.from_memory:
            return "a table in memory"
        return self.config.data.name if self.config.data else f"{self.config.demo} (demo)"

    @property
    def metric(self) -> Metric:
        return self.objective.metric

    @cached_property
    def held_out(self) -> Dataset:
        """The rows of the out-of-fold scores, in their order."""
        return self.table.dataset.take_parts([fold.valid for fold in self.folds if fold.valid])

    @property
    def idle_options(self) -> tuple[str, ...]:
        """Those that change nothing on this table, and so are not searched."""
        has_text = any(column.kind == "text" for column in self.dataset.schema.scored)
        return () if has_text else ("text_terms", "text_characters")

    @cached_property
    def fold_rows(self) -> float:
        """The mean number of training rows in a fold."""
        return float(np.mean([len(fold.train) for fold in self.folds]))

    def options(self, changes: Changes, origin: Origin) -> GBMOptions:
        """A trial's options. Huber's default delta is the study's: left to each fit, it would differ between folds."""
        options = self.config.trial_options(changes, origin)
        # What is derived from a pilot model's leading columns assumes that few of them matter. Other trials see all.
        trusts_pilot = options.network_share or options.pair_features or options.grid_features or options.cross_features
        if self.width > _WIDE and trusts_pilot and "leading_columns" not in changes | self.config.options:
            usual = int(np.clip(2 * options.max_leaves, *_LEADING_COLUMNS))  # so the search tries few and many
            options = replace(options, leading_columns=options.leading_columns or usual)
        if options.loss == "huber" and options.huber_delta is None:
            return replace(options, huber_delta=self.objective.metric_options["huber_delta"])
        return options

    @cached_property
    def width(self) -> float:
        """The features of a row. Of a sparse feature, only the unusual values count."""
        fold = self.folds[0]
        return max(0.0, len(fold.train.schema.features) - fold.binned()[1].spared_cells / len(fold.train))

    @cached_property
    def outputs(self) -> int:
        return resolve_options(self.config.extreme_options()[0], self.folds[0].train)[1].outputs

    @property
    def cells(self) -> float:
        """Rows x features x outputs in the first fold's fit."""
        return len(self.folds[0].train) * self.width * self.outputs

    def work_limit(self, is_start: bool, growth: float = 1) -> float:
        """For one fit, on `growth` times the first fold's rows."""
        cells = growth * len(self.folds[0].train) * counted_cells(self.width, self.outputs)
        return work_limit(self.config.search.work_limit, cells, is_start)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the trials and their test. Budgets, threads and the final model's settings do not."""
        settings, target = self.config.plain(), self.dataset.target
        data = {"fingerprint": self.table.fingerprint, "rows": self.dataset.table_rows}
        if test := self.test:
            data |= {"test_fingerprint": digest(test.matrix.tobytes() + test.y.tobytes()), "test_rows": len(test)}
            data |= {} if self.has_test_share else {"own_test": True}
        validation = settings["validation"] | {"folds": len(self.folds)}
        validation["test_fraction"] = _test_fraction(self.config, self.has_own_folds, self.table.dataset)
        del validation["folds_by_rows"]
        if self.has_own_folds:
            parts = [row_indexes(part) for fold in self.folds for part in (fold.train, fold.valid) if part]
            validation["own_folds"] = digest(b"".join(hashlib.sha256(rows.tobytes()).digest() for rows in parts))
        own = {name: type(given).__name__ for name in ("sampler", "pruner") if (given := getattr(self.supplied, name))}
        inferred = {
            "task": target.task,
            "positive": None if target.positive is None else target.labels[target.positive],
        }
        roles = self.table.roles
        in_order = {"drop": sorted(roles.drop), "kinds": dict(sorted(roles.kinds.items()))}
        return {
            "data": data,
            "columns": asdict(roles) | inferred | in_order,
            "metric": self.metric.name,
            **({"scorer": self.metric.digest} if self.metric.is_scorer else {}),
            **own,
            "validation": validation,
            **{key: settings[key] for key in ("options", "search", "seed", "importance_repeats")},
            "gbmtune": version("gbmtune"),  # another release may grow other trees
        }

    @cached_property
    def key(self) -> str:
        # The order of the space's options matters, as they are drawn in that order.
        identity = self.identity | {"options": sorted(self.identity["options"].items())}
        return digest(json.dumps(identity).encode())

    @property
    def description(self) -> str:
        folds, data = len(self.folds), self.identity["data"]
        validation = f"in {folds} folds" if folds > 1 else f"with {self.held_out.table_rows:,} held out to validate"
        test = f", and {data['test_rows']:,} test rows" if "test_rows" in data else ""
        goal = f"{'maximising' if self.metric.maximize else 'minimising'} {self.metric.name}"
        ways = {"forward in": self.table.roles.time, "by groups of": self.table.roles.group}
        split = "".join(f", split {way} {name!r}" for way, name in ways.items() if name is not None)
        sample = f"; trials train on a sample of {len(self.folds[0].train):,}" * self.is_sampled
        return f"{data['rows']:,} rows {validation}{test}{split}{sample}; {goal}"


def load_problem(config: Config, rows: Any = None, test_rows: Any = None, supplied: Supplied | None = None) -> Problem:
    """`rows` and `test_rows` are tables in memory, in place of the config's files. All bad input is refused here."""
    threads, supplied = thread_count(config.threads), supplied or Supplied()
    valid = config.valid_data if supplied.valid_data is None else supplied.valid_data
    own_folds = sum(each is not None for each in (supplied.folds, config.fold_column, valid))
    if own_folds > 1:
        raise InputError("Set the folds in one way only: by folds, fold_column or valid_data.")
    if valid is not None and config.validation.test_fraction:
        raise InputError("A test share would take rows from the validation table. Give --test-data in its place.")
    if supplied.metric is None and ":" in (config.metric or ""):
        raise InputError(f"A config never imports code, so pass --metric {config.metric} (metric= in Python) too.")
    source, stem, target = _source(config, rows)
    roles = Roles(**{field.name: getattr(config, field.name) for field in fields(Roles)})
    roles = replace(roles, target=target, task=task_for(config.extreme_options()[0].loss, config.task))
    name = checked_name(config.study) if config.study is not None else name_like(f"{stem}-{target}")
    table = load_study_table(source, roles, config.read, config.fold_column, valid)
    if own_folds and (roles.horizon or roles.series):
        raise InputError("A forecast is validated from cutoffs, so it cannot take your own folds.")
    table, history = (table, None) if own_folds else find_series(table)
    if not own_folds and (kinds := better_kinds(table, history)):
        roles = replace(table.roles, kinds={**table.roles.kinds, **kinds})
        table, history = find_series(load_study_table(source, roles, config.read))
    if table.roles.offset:
        config, table = _with_offset(config, table, table.roles.offset)
    own_test, fraction = (
        config.test_data if test_rows is None else test_rows,
        _test_fraction(config, bool(own_folds), table.dataset),
    )
    if history:
        config = config.for_forecast()
        table, data, test, splits = backtest(table, history, config, own_test, fraction > 0)
    else:
        table, data, test, splits = _split(table, config, own_test, fraction, supplied.folds)
    full_train = splits[0][0]
    if len(splits) == 1:
        splits = [(search_sample(full_train, config, table.roles), splits[0][1])]
    sizes = [len(train) for train, _ in splits]
    if is_sampled := sizes[0] < len(full_train):
        config = config.for_sample()
    first, *others = config.extreme_options()
    check_memory(peak_bytes(config, table.dataset, sizes, is_sampled, threads), "This study")
    with ThreadPoolExecutor(threads) as pool:  # now, so that a cluster's workers need not each do it
        folds = list(pool.map(lambda split: Fold(*split), splits))
        list(pool.map(lambda fold: fold.binned(threads=max(1, threads // len(folds))), folds))

    metric = check_options(folds[0], first, config.metric if supplied.metric is None else supplied.metric)
    if config.threshold and data.target.positive is None:
        raise InputError(f"A threshold needs two classes, but {target!r} has {len(data.target.labels) or 'none'}.")
    for fold, options in [*((fold, first) for fold in folds[1:]), *((folds[0], options) for options in others)]:
        check_options(fold, options, metric)
    if test:  # a test target that the loss cannot score must not wait until the search is over
        resolve_options(first, data)[1].check(test.y, training=False)
    scoring, loss = resolve_options(first, data)
    for number, fold in enumerate(folds):
        check_scorable(metric, loss, fold.valid or fold.train, f"the validation rows of fold {number}")
    if test:
        check_scorable(metric, loss, test, "the test rows")
    loss.check(data.y, training=True)  # the rows outside a sample too
    if config.metric is None and (scoring.huber_delta or 0) > 1e150:  # Huber's loss would be too large for a float
        metric = check_options(folds[0], first, "mae")
    metric_options = {name: getattr(scoring, name) for name in ("loss", "quantile", "huber_delta", "tweedie_power")}
    objective = Objective(folds, metric, metric_options, config.importance_repeats, config.seed)
    return Problem(
        config, name, rows is not None, test_rows is not None, table, data, test, objective, supplied, full_train
    )


def _split(table: StudyTable, config: Config, own_test: Any, fraction: float, own_folds: Any) -> Parts:
    """Any table but a set of series. `fraction` is the test's share, unless there is a table `own_test`."""
    data, roles, validation, test = table.dataset, table.roles, config.validation, None
    if roles.time:
        data = without_false_cycles(data, roles.time, 1 - fraction * (own_test is None))
        table = replace(table, dataset=data, roles=replace(roles, horizon=0))
    if own_test is not None:
        table, test = load_test_table(table, own_test, config.read)
    elif fraction:
        data, test = map(data.take, holdout(data, roles, fraction, config.seed))
    splits = _own_splits(table, data, own_folds)
    table = replace(table, warnings=(*table.warnings, *check_roles(splits, data, roles)))
    if roles.group is None and not is_mostly_copies(data.groups):
        data, table = replace(data, groups=None), replace(table, dataset=replace(table.dataset, groups=None))
    splits = splits or make_folds(
        data,
        roles,
        fold_count(validation, len(data)),
        held_out_share(validation.holdout_fraction, config, data),
        config.seed,
    )
    return Parts(table, data, test, [(data.take(train), data.take(valid)) for train, valid in splits])


def _with_offset(config: Config, table: StudyTable, name: str) -> tuple[Config, StudyTable]:
    """An exposure gets a loss with a log link, unless the user has named a loss."""
    decisions = []
    if all(each.loss is None for each in config.extreme_options()) and (loss := loss_for_offset(table.dataset, name)):
        config = config.model_copy(update={"options": config.options | {"loss": loss}})
        decisions.append(f"Loss: {loss}, as the target is never below 0 and has an exposure")
    if len(links := {each.has_log_link for each in config.extreme_options()}) > 1:
        raise InputError("An offset multiplies under some of the searched losses and adds under others. Fix the loss.")
    data, decision = with_offset(table.dataset, name, links.pop())
    return config, replace(table, dataset=data, decisions=(*table.decisions, decision, *decisions))


def row_indexes(data: Dataset) -> Array:
    """Where these rows are in the study's table."""
    rows = encoded_rows(data)
    return rows if data.sources is None else data.sources[rows]


def _test_fraction(config: Config, has_own_folds: bool, data: Dataset) -> float:
    asked = config.validation.test_fraction
    return asked if asked is not None else 0 if has_own_folds else held_out_share(_TEST_FRACTION, config, data)


def _own_splits(table: StudyTable, data: Dataset, folds: Any) -> list[Split]:
    """The user's folds, if any, among the rows of `data`."""
    if folds is not None:
        return own_splits(
            folds,
            data if table.roles.group else replace(data, groups=None),
            table.positions[row_indexes(data)],
            table.given_rows,
        )
    return [] if table.fold_codes is None else splits_by_code(table.fold_codes[row_indexes(data)])


def with_test_data(config: Config) -> pl.DataFrame:
    """The rows of the config's two files together."""
    source, _, target = _source(config, None)
    data = filled_table(source, reading := ReadState(config.read), (target,))
    # Joined as text, since two files may type a column differently. A file's labels 0 and 1 are still numbers.
    both = pl.concat([data, filled_table(config.test_data, ReadState(config.read), (target,))], how="diagonal_relaxed")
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
