"""From the columns to the predictions: the members' raw scores, their average and the link."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np
from onnx import helper

from gbmtune.data.names import unused_name
from gbmtune.data.schema import Schema
from gbmtune.data.target import Target
from gbmtune.engine.losses import Loss
from gbmtune.errors import InputError
from gbmtune.model.member import Member
from gbmtune.model.onnx.columns import encoded
from gbmtune.model.onnx.features import Features
from gbmtune.model.onnx.graph import OPSETS, Port, Tensor, constant, make_graph, stack, take, where
from gbmtune.model.onnx.trees import forest_scores


def to_onnx(
    schema: Schema,
    target: Target,
    members: Sequence[Member],
    loss: Loss,
    smoothing: float | None,
    nonnegative: bool,
    threshold: float | None,
) -> bytes:
    """The file's content, from these fields of a Model."""
    if schema.history:
        raise InputError(
            f"ONNX cannot express the forecast of {target.name!r}, which looks up each series' past. "
            "Save the model as a .gbm file."
        )
    inputs, by_column = zip(*map(encoded, schema.inputs), strict=True)
    raws = _member_scores(members, [feature for features in by_column for feature in features])

    def average(parts: list[Tensor]) -> Tensor:
        return reduce(add, (part * member.weight for part, member in zip(parts, members, strict=True)))

    prediction, probabilities = (unused_name(name, schema.names) for name in ("prediction", "probabilities"))
    if not (classes := len(target.labels)):
        predicted = (average(raws) if loss.identity_link else average(raws).then("Exp")).reshape(-1)
        outputs = [Port(prediction, predicted.then("Max", 0) if nonnegative else predicted, ["rows"], target.name)]
    else:
        if smoothing is None:
            chances = _probabilities(average(raws), classes)
        else:
            chances = average([_probabilities(raw, classes) for raw in raws]) * (1 - smoothing) + smoothing / classes
        outputs = [
            Port(prediction, take(target.classes, _decisions(chances, target, threshold)), ["rows"], target.name),
            Port(probabilities, chances, ["rows", classes], f"Of the classes {list(target.labels)}."),
        ]

    prefix = "gbmtune."
    while any(name.startswith(prefix) for name in schema.names):
        prefix += "."
    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
    graph = make_graph(inputs, outputs, prefix)
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="gbmtune").SerializeToString()


def _member_scores(members: Sequence[Member], columns: list[Tensor]) -> list[Tensor]:
    """Each member's raw scores [rows, outputs]. All forests read one matrix."""
    features, places, read = Features(columns), {columns[0]: 0}, []
    for member in members:
        own = [*(columns[index] for index in member.features.plain), *map(features.of, member.features.derived)]
        read.append(np.array([places.setdefault(own[at], len(places)) for at in member.forest.edges.sources], int))
    matrix, raws = stack(list(places)).transpose(1, 0), []
    for member, sources in zip(members, read, strict=True):
        raw = forest_scores(member.forest, matrix, sources)
        if network := member.network:
            raw += features.of(network) * float(member.options.network_share) + network.prior
        if anchor := member.anchor:  # outside a forecast, that is the user's offset
            offset = columns[anchor.level].reshape(-1, 1)
            raw += offset.then("Max", 0).then("Log") if member.options.has_log_link and not anchor.is_raw else offset
        raws.append(raw)
    return raws


def _probabilities(raw: Tensor, classes: int) -> Tensor:
    return (raw * np.arange(2) if classes == 2 else raw).then("Softmax", axis=1)


def _decisions(chances: Tensor, target: Target, threshold: float | None) -> Tensor:
    """As `predicted_classes`."""
    if threshold is None or target.positive is None:
        return chances.then("ArgMax", dtype=np.int64, axis=1, keepdims=0)
    is_positive = chances.then("Gather", constant(target.positive), axis=1) > threshold
    return where(is_positive, target.positive, constant(1 - target.positive))
