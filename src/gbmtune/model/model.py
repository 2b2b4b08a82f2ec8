"""A trained model: it predicts from raw rows, and saves itself."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gbmtune.arrays import Array
from gbmtune.data.dataset import dataset_for
from gbmtune.data.distributions import Distributions
from gbmtune.data.future import future_rows, history_of, with_actuals
from gbmtune.data.io.write import hstack_unique, replacing
from gbmtune.data.read_options import ReadOptions, ReadState
from gbmtune.data.schema import Schema
from gbmtune.data.target import Target
from gbmtune.engine.boosting import FitHistory
from gbmtune.engine.losses import Loss, loss_for
from gbmtune.engine.threads import thread_count
from gbmtune.errors import InputError, ModelFileError
from gbmtune.model.evaluation import Evaluation, drifted_columns
from gbmtune.model.file import pack, unpack
from gbmtune.model.fitted import FittedEstimator
from gbmtune.model.intervals import Intervals
from gbmtune.model.member import Member
from gbmtune.model.metrics import Outcome, predicted_classes, usual_scores
from gbmtune.model.predictor import Predictor
from gbmtune.model.scorers import chosen_metric, stored_metric
from gbmtune.model.shapley import columns_of_features, explain_members
from gbmtune.options import GBMOptions


@dataclass(frozen=True, eq=False, repr=False)
class Model(FittedEstimator):
    """A weighted average of its members. `options` and `history` are those of the first member."""

    schema: Schema
    target: Target
    members: tuple[Member, ...]
    history: FitHistory
    metric: str
    scores: dict[str, float] = field(default_factory=dict)  # on the validation rows
    threshold: float | None = None  # of the positive class's probability, where the metric needs one
    intervals: Intervals | None = None
    smoothing: float | None = None  # if set, probabilities are averaged, with this share spread evenly
    nonnegative: bool = False  # no training target was below 0, so no prediction is
    metric_options: dict[str, Any] = field(default_factory=dict)  # the loss that a study scores all its trials by
    test_scores: dict[str, float] = field(default_factory=dict)  # of the same recipe, fitted without the test rows
    distributions: Distributions | None = None  # of the training rows

    def __repr__(self) -> str:
        trees = sum(member.forest.trees for member in self.members)
        return f"<Model of {self.target.name!r}: {self.options.loss}, {trees} trees in {len(self.members)} forest(s)>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what is cached, which is as large again."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @property
    def options(self) -> GBMOptions:
        return self.members[0].options

    @property
    def classes(self) -> Array | None:
        """The labels, sorted; None for regression."""
        return self.target.classes

    @cached_property
    def loss(self) -> Loss:
        return loss_for(self.options, len(self.target.labels))

    @cached_property
    def scoring_loss(self) -> Loss:
        """It gives the metric its quantile, delta or power."""
        return loss_for(self.options.updated(self.metric_options), len(self.target.labels))

    @property
    def _sign(self) -> int:
        """Trees add up the logit of the second of two classes, and users are given that of the positive one."""
        return -1 if self.target.positive == 0 else 1

    def with_threshold(self, threshold: float) -> Model:
        """A copy that predicts the positive class above this probability. It has no scores, as those would change."""
        if self.target.positive is None:
            count = len(self.target.labels) or "none"
            raise InputError(f"A threshold needs two classes, but {self.target.name!r} has {count}.")
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold is {threshold}, but it must be a probability, from 0 to 1.")
        return replace(self, threshold=float(threshold), scores={}, test_scores={})

    def with_history(self, rows: Any, **read_options: Any) -> Model:
        """A copy of a forecast that also knows these actuals, and so starts from their end. Nothing is retrained."""
        schema = with_actuals(self.schema, self.target, rows, ReadState(ReadOptions(**read_options)))
        return replace(self, schema=schema, nonnegative=self.nonnegative and not (history_of(schema).values < 0).any())

    def future_rows(self, horizon: int | None = None) -> pl.DataFrame:
        """A forecast's rows to predict: each series that has not ended, at each of so many steps after the cutoff."""
        return future_rows(self.schema, horizon)

    @property
    def cutoff(self) -> str | None:
        """The last time that a forecast knows; None for any other model."""
        history = self.schema.history
        return history.calendar.label(history.cutoff) if history else None

    def link(self, raw: Array) -> Array:
        """Raw scores [outputs, rows] as predictions [rows], or as probabilities [rows, classes]."""
        predicted = self.loss.link(raw)
        return np.maximum(predicted, 0.0) if self.nonnegative else predicted

    def predict(self, rows: Any, threads: int | None = None) -> Array:
        """A number, or a label, for each row of a file, a polars or pandas frame, or an array."""
        return self.decided(self.link(self._raw_scores_of(rows, threads)))

    def decided(self, predicted: Array) -> Array:
        """The labels that these probabilities give. Numbers stay as they are."""
        if self.classes is None:
            return predicted
        return self.classes[predicted_classes(predicted, self.target.positive, self.threshold)]

    def predict_proba(self, rows: Any, threads: int | None = None) -> Array:
        """Probabilities [rows, classes], in the order of `classes`."""
        if self.classes is None:
            raise InputError(
                f"This model predicts the number {self.target.name!r}, not classes. "
                "Use predict, or train with task='classification'."
            )
        return self.link(self._raw_scores_of(rows, threads))

    def predict_raw(self, rows: Any, threads: int | None = None) -> Array:
        """Scores before the link: [rows], or [rows, classes]. Of two classes, the logit of the positive one."""
        raw = self._raw_scores_of(rows, threads)
        return raw[0] * self._sign if len(raw) == 1 else raw.T

    def predict_interval(self, rows: Any, coverage: float = 0.9, threads: int | None = None) -> pl.DataFrame:
        """`lower` and `upper` bounds that hold the target for this share of rows like the held-out ones."""
        matrix = self.schema.encode(rows)
        return self.bounds(matrix, self.link(self.raw_scores(matrix, threads)), coverage, threads)

    def bounds(self, matrix: Array, predicted: Array, coverage: float, threads: int | None = 1) -> pl.DataFrame:
        """`predict_interval`, for encoded rows and their predictions."""
        if self.intervals is None:
            cause = "had no held-out rows" if self.classes is None else "predicts classes; use predict_proba"
            raise InputError(f"There are no intervals, because this model {cause}.")
        lower, upper = self.intervals.bounds(matrix, predicted, coverage, thread_count(threads))
        least = 0.0 if self.nonnegative else self.loss.least_target
        return pl.DataFrame({"lower": np.maximum(lower, least), "upper": np.maximum(upper, least)})

    def explain(self, rows: Any, threads: int | None = None) -> pl.DataFrame:
        """Shapley values: a column for each of the user's, then `base_value`. Each row adds up to `predict_raw`.

        With more than two classes, each input row gives one row a class, and a last column, `class`, says which.
        """
        values, base = self.shapley_values(self.schema.encode(rows), threads)
        (outputs, columns, count), names = values.shape, self.schema.credited
        table = pl.DataFrame(
            list(map(pl.Series, names, values.transpose(1, 2, 0).reshape(columns, count * outputs), strict=True))
        )
        extra = [pl.Series("base_value", np.tile(base, count))]
        if outputs > 1:
            extra.append(pl.Series("class", self.target.labels).gather(np.tile(np.arange(outputs), count)))
        return hstack_unique(table, pl.DataFrame(extra))

    def shapley_values(self, matrix: Array, threads: int | None = 1) -> tuple[Array, Array]:
        """The values [outputs, the schema's columns, rows] and the base [outputs], for encoded rows."""
        values, base = explain_members(self.members, self.schema, self.average, matrix, thread_count(threads))
        return self._sign * values + 0.0, self._sign * base  # adding 0 keeps an unused column from showing -0.0

    def evaluate(
        self,
        rows: Any,
        y: Any = None,
        *,
        weight: Any = None,
        metric: Any = None,
        threads: int | None = None,
        **read_options: Any,
    ) -> Evaluation:
        """The scores on newly labelled rows, beside the test scores, and the columns that have drifted.

        The rows hold the target column, unless `y` gives its values. `weight` names a column, or holds the values.
        `metric` is one more to give, such as the user's own scorer, which no model holds.
        """
        name, weights = (weight, None) if isinstance(weight, str) else (None, weight)
        data = dataset_for(self.schema, self.target, rows, name, y, weights, ReadOptions(**read_options))
        if self.schema.history:
            data = data.take(np.flatnonzero(~self.schema.history.knows(data.matrix)))
            if not len(data):
                raise InputError(f"No row is later than the model's cutoff, {self.cutoff}, so none can test it.")
        self.scoring_loss.check(data.y, training=False)
        outcome = self.outcome(self.raw_scores(data.matrix, threads), data.y, data.weights, data.scales)
        try:
            chosen = stored_metric(self.metric, self.scoring_loss, data)
        except InputError:  # a scorer may have no score for these rows
            chosen = chosen_metric(None, self.scoring_loss, data)
        scores = usual_scores(outcome, chosen if metric is None else chosen_metric(metric, self.scoring_loss, data))
        if self.target.labels and not np.ptp(data.y):  # one class has no ranking
            scores = {name: score for name, score in scores.items() if name not in ("auc", "average_precision")}
        drift = drifted_columns(self.distributions, data, self.gain_shares) if self.distributions else None
        return Evaluation(len(data), scores, self.test_scores, self.scores, drift)

    @cached_property
    def gain_shares(self) -> dict[str, float]:
        """Each column's share of what the splits gained in training, with the features that are derived from it."""
        shares = sum(member.weight * member.gain_shares(len(self.schema.features)) for member in self.members)
        by_column = np.bincount(columns_of_features(self.schema), shares, len(self.schema.credited))
        return dict(zip(self.schema.credited, (by_column / (by_column.sum() or 1)).tolist(), strict=True))

    def _raw_scores_of(self, rows: Any, threads: int | None) -> Array:
        blocks = [self.raw_scores(block, threads) for block in self.schema.encode_blocks(rows)]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def raw_scores(self, matrix: Array, threads: int | None = 1) -> Array:
        """Raw scores [outputs, rows] of rows that the schema has encoded."""
        if offset := self.schema.offset:
            self.schema.check_offset(matrix[:, self.schema.features_of[offset.column][0]])
        return self._predictor.raw(matrix, self.average, 1 if len(matrix) == 1 else thread_count(threads))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.members)

    def average(self, raws: Iterable[Array], weights: Iterable[float]) -> Array:
        """The raw scores of a blend, from its members'."""
        form = np.asarray if self.smoothing is None else self.loss.link
        mean = reduce(np.add, (form(r) if w == 1 else w * form(r) for r, w in zip(raws, weights, strict=True)))
        if self.smoothing is None:
            return mean
        logs = np.log(mean.T * (1 - self.smoothing) + self.smoothing / mean.shape[1])
        return logs[1:] - logs[0] if len(logs) == 2 else logs

    def outcome(self, raw: Array, y: Array, weights: Array | None, scales: Array | None = None) -> Outcome:
        return Outcome(y, self.link(raw), weights, self.scoring_loss, self.target.positive, self.threshold, scales)

    def to_bytes(self) -> bytes:
        curves = {"train": np.array(self.history.train), "valid": np.array(self.history.valid)}
        return pack(
            {item.name: getattr(self, item.name) for item in fields(self)}
            | {"schema": self.schema.to_dict(), "target": self.target.to_dict(), "history": vars(self.history) | curves}
            | {"members": [member.to_dict() for member in self.members]}
            | {"intervals": self.intervals and self.intervals.to_dict()}
            | {"distributions": self.distributions and vars(self.distributions)}
        )

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "The model file") -> Model:
        try:
            stored = unpack(data)
            schema, history = Schema.from_dict(stored["schema"]), stored["history"]
            model = cls(
                schema,
                Target.from_dict(stored["target"]),
                tuple(Member.from_dict(member, schema.width) for member in stored["members"]),
                FitHistory(**history | {"train": history["train"].tolist(), "valid": history["valid"].tolist()}),
                str(stored["metric"]),
                dict(stored["scores"]),
                None if stored["threshold"] is None else float(stored["threshold"]),
                stored["intervals"] and Intervals.from_dict(stored["intervals"], schema.width),
                None if stored.get("smoothing") is None else float(stored["smoothing"]),
                bool(stored.get("nonnegative")),
                dict(stored.get("metric_options", {})),
                dict(stored.get("test_scores", {})),
                Distributions.from_dict(found, len(schema.inputs)) if (found := stored.get("distributions")) else None,
            )
            if {len(member.forest.start) for member in model.members} != {model.scoring_loss.outputs}:
                raise ValueError("the trees do not match the classes")
            if model.smoothing is not None and not (model.target.labels and 0 <= model.smoothing <= 1):
                raise ValueError("the smoothing is no share of the classes' probabilities")
        except ModelFileError:
            raise
        except Exception as error:  # damage can surface as almost any error, from zip, JSON, numpy or our own checks
            raise ModelFileError(f"{name} is damaged or is not a gbmtune model ({error}).") from error
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one portable file: ONNX if its name ends in .onnx. A failure leaves a file already there as it was."""
        content = self._to_onnx() if _is_onnx(path) else self.to_bytes()
        try:
            with replacing(Path(path)) as file:
                file.write(content)
        except OSError as error:
            raise ModelFileError(f"Cannot write the model to {path}: {error.strerror}.") from error

    def _to_onnx(self) -> bytes:
        if find_spec("onnx") is None:
            raise ModelFileError("Writing ONNX needs the onnx package, which is gbmtune's extra: pip install onnx")
        from gbmtune.model.onnx.export import to_onnx

        return to_onnx(
            self.schema, self.target, self.members, self.loss, self.smoothing, self.nonnegative, self.threshold
        )


def _is_onnx(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a file that `Model.save` wrote."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {path}: {error.strerror}.") from error
    if _is_onnx(path) and not data.startswith(b"PK"):
        raise ModelFileError(f"{path} is for ONNX Runtime. gbmtune reads the model that is saved as a .gbm file.")
    return Model.from_bytes(data, str(path))
