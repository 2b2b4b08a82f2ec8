"""The target: numbers, or classes with their labels as the user wrote them."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gbmtune.data.columns import is_flat
from gbmtune.data.kinds import detect_kind
from gbmtune.data.kinds.boolean import Boolean
from gbmtune.data.kinds.number import Number
from gbmtune.data.names import listed
from gbmtune.data.parse.coded import Coded, uncoded
from gbmtune.data.parse.numbers import Notation
from gbmtune.data.parse.text import MISSING_TEXT, LevelCodes, as_coded, as_text, find_levels, is_true_false, tidy
from gbmtune.data.read_options import ReadState
from gbmtune.data.roles import Label, Roles, Task
from gbmtune.data.schema import validator
from gbmtune.errors import InputError

MOST_CLASSES, _FEW_LABELS = 1000, 12
_QUICK = (pl.Int8, pl.Int32, pl.Int64, pl.Float32, pl.Float64)  # labels of these types need not pass through text


@dataclass(frozen=True)
class Target:
    name: str
    labels: tuple[Label, ...] = ()  # sorted; none for regression
    spellings: tuple[str, ...] = ()  # the labels as text: a file's TRUE is the label True
    positive: int | None = None  # index into the labels, where there are two
    notation: Notation | None = None
    unit: str | None = None

    @property
    def task(self) -> Task:
        return "classification" if self.labels else "regression"

    @cached_property
    def classes(self) -> np.ndarray | None:
        return np.array(self.labels) if self.labels else None

    def encode(self, values: pl.Series, reading: ReadState) -> np.ndarray:
        """Float64 numbers or class indices; NaN where the row has no target."""
        if self.labels and (isinstance(self.labels[0], str) or values.dtype != pl.String):
            return self._class_indices(values)
        is_boolean = self.labels and isinstance(self.labels[0], bool)
        column = Boolean(self.name) if is_boolean else Number(self.name, notation=self.notation, unit=self.unit)
        parsed = uncoded(column.parse(values, reading))
        if self.labels:
            return self._class_indices(parsed)
        y = parsed.cast(pl.Float64).to_numpy()
        if np.isinf(y).any():
            raise InputError(f"The target {self.name!r} is infinite in row {np.isinf(y).argmax() + 1:,}.")
        return y

    def _class_indices(self, values: pl.Series) -> np.ndarray:
        if isinstance(values.dtype, _QUICK) and self.classes is not None and self.classes.dtype.kind in "if":
            numbers = values.to_numpy()
            places = self.classes.searchsorted(numbers).clip(max=len(self.classes) - 1)
            if (self.classes[places] == numbers).all():
                return places.astype(np.float64)
        y = self._codes.of(values)
        if np.isnan(y).any():
            unknown = as_text(values).filter(np.isnan(y)).drop_nulls().unique(maintain_order=True).to_list()
            if unknown := [label for label in unknown if label.strip() not in MISSING_TEXT]:
                raise InputError(
                    f"The target {self.name!r} holds {listed(unknown)}, which the training rows do not: "
                    f"their classes are {listed(self.labels)}."
                )
        return y

    @cached_property
    def _codes(self) -> LevelCodes:
        return LevelCodes([v if isinstance(v, str) else str(v).lower().removesuffix(".0") for v in self.labels])

    def index_of(self, label: Label) -> int | None:
        """The class that a user means, whichever type a flag, YAML or JSON has given its label."""
        index = self._codes.of_one(str(label))
        return None if np.isnan(index) else int(index)

    def describe(self) -> str:
        if not self.labels:
            return f"Target {self.name!r}: regression"
        positive = "" if self.positive is None else f"; the positive class is {self.labels[self.positive]!r}"
        return f"Target {self.name!r}: {len(self.labels)} classes ({listed(self.labels)}){positive}"

    def to_dict(self) -> dict[str, Any]:
        return validator(Target).dump_python(self, mode="json")

    @staticmethod
    def from_dict(stored: Any) -> Target:
        """The inverse of to_dict; raises ValueError for anything that to_dict cannot have written."""
        target = validator(Target).validate_python(stored)
        count = len(target.labels)
        if count == 1 or len(set(target.labels)) != count or len(set(target.spellings)) != count:
            raise ValueError("the target's labels are not distinct classes")
        if len({type(label) for label in target.labels}) > 1:
            raise ValueError("the target's labels are of several types")
        if target.positive not in ((0, 1) if count == 2 else (None,)):
            raise ValueError("the positive class is not one of two classes")
        return target


def learn_target(
    values: pl.Series, roles: Roles, reading: ReadState, verbatim: bool = False
) -> tuple[Target, np.ndarray]:
    """The target that these values make, and their encoding. With `verbatim`, every distinct text is a class."""
    name, dtype = values.name, values.dtype
    if not is_flat(values) or isinstance(dtype, pl.Date | pl.Datetime | pl.Time):
        raise InputError(f"The target {name!r} must hold numbers or labels, but holds {dtype}.")
    if roles.task == "regression" and isinstance(dtype, pl.Enum | pl.Categorical):
        values = values.cast(pl.String)
    column, detected, strays = detect_kind(values, reading, "number" if roles.task == "regression" else None)
    unit = getattr(column, "unit", None)
    if column.kind == "date" and values.cast(pl.Float64, strict=False).count() > values.count() / 2:
        column, detected, strays = detect_kind(values, reading, "number")  # a count of days, whatever its name
    if (
        unit
        and dtype == pl.String
        and (roles.task == "classification" or (not roles.task and values.n_unique() <= _FEW_LABELS))
    ):
        column, detected, strays = detect_kind(values, reading, "category")  # such as `1 star` to `5 stars`
    parsed, notation = values if isinstance(detected, Coded) else detected, getattr(column, "notation", None)
    if not parsed.count() or (parsed.dtype.is_float() and np.isnan(parsed.to_numpy()).all()):
        raise InputError(f"The target {name!r} has no values.")
    if roles.task == "regression" and column.kind not in ("number", "boolean"):
        found = listed(values.drop_nulls().unique(maintain_order=True).to_list(), 3)
        raise InputError(f"Regression needs numbers, but the target {name!r} holds {found}.")

    if roles.task == "regression" or (roles.task is None and column.kind == "number" and not _two_valued(parsed)):
        if roles.positive is not None:
            raise InputError(f"A positive class is given, but {name!r} is a regression target.")
        column.note_strays(strays, reading)
        target = Target(name, notation=notation, unit=unit)
        return target, target.encode(parsed, reading)

    # A text file cannot tell 1 from "1", so there labels that all read as numbers or booleans get that type.
    is_text = isinstance(dtype, pl.String | pl.Categorical | pl.Enum)
    is_value = column.kind == "number" or (
        is_text and column.kind == "boolean" and is_true_false(as_coded(values).spellings)
    )
    keeps_text = is_text and not (reading.untyped and is_value and strays.is_empty())
    parsed = values if keeps_text else parsed
    if (distinct := parsed.unique()).count() > MOST_CLASSES:
        raise InputError(
            f"The target {name!r} has {distinct.count():,} different values, but the limit is {MOST_CLASSES:,} "
            "classes. If they are numbers, pass --task regression."
        )
    if keeps_text:
        labels = spellings = _text_labels(values, reading, verbatim)
    else:
        labels = sorted({label or type(label)() for label in distinct if label is not None and label == label})
        spellings = [str(label) for label in labels]
        if is_text:
            spellings = [values[(parsed == label).arg_max()].strip() for label in labels]
    if len(labels) < 2:
        raise InputError(f"The target {name!r} has only one class ({listed(labels)}), so there is nothing to learn.")
    target = Target(name, tuple(labels), tuple(spellings), notation=notation)
    y = target.encode(parsed, reading)
    return replace(target, positive=_positive(target, y, roles.positive)), y


def _two_valued(numbers: pl.Series) -> bool:
    def distinct(values: pl.Series) -> int:
        return sum(value is not None and value == value for value in values.unique().head(5))

    return distinct(numbers.head(100)) <= 2 and distinct(numbers) == 2


def _text_labels(values: pl.Series, reading: ReadState, verbatim: bool) -> list[Any]:
    counts = as_coded(values).spellings
    if verbatim:
        return sorted(as_text(values).drop_nulls().unique())
    levels = find_levels(counts)
    if reading.untyped:
        return levels
    # A frame's labels come back with their spaces, so that they equal the user's own column.
    commonest = {tidy(spelling): spelling for spelling, _ in reversed(Counter(counts).most_common())}
    return sorted(commonest[level] for level in levels)


def _positive(target: Target, y: np.ndarray, asked: Label | None) -> int | None:
    if asked is None:
        return int(np.count_nonzero(y == 1) <= np.count_nonzero(y == 0)) if len(target.labels) == 2 else None
    if len(target.labels) != 2:
        raise InputError(f"A positive class needs two classes, but {target.name!r} has {len(target.labels)}.")
    if (index := target.index_of(asked)) is None:
        raise InputError(f"The positive class is {asked!r}, but the classes are {listed(target.labels)}.")
    return index
