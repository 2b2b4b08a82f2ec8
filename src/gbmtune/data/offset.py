"""The user's offset column: an exposure, or a score that predictions start from."""

import re
from dataclasses import replace

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.data.names import words_of
from gbmtune.data.schema import Offset
from gbmtune.errors import InputError
from gbmtune.options import LossName

_LOG_NAME = re.compile(r"\b(log|ln|offset|margin)")
_LARGEST_LOG = 50


def loss_for_offset(data: Dataset, name: str) -> LossName | None:
    """The loss to expect where the user names none: one with a log link, unless the offset is to be added."""
    values, y = _values(data, name), data.y
    if data.target.labels or y.min() < 0 or not y.any() or np.isnan(values).any():
        return None
    is_count = not (y % 1).any()
    if _is_logged(data, name) and _has_log_name(name):
        return "poisson" if is_count else "tweedie"
    # What is added is a correction, which may be below 0, or another prediction, of about the target's size.
    if values.min() < 0 or (not is_count and 0.5 < values.mean() / y.mean() < 2):
        return None
    return "poisson" if is_count else "tweedie"


def _has_log_name(name: str) -> bool:
    return bool(_LOG_NAME.search(" ".join(words_of(name))))


def _is_logged(data: Dataset, name: str) -> bool:
    """No exposure is below 0. Other logs are named so, and the target follows them better when they are undone."""
    values = _values(data, name)
    if np.abs(values).max() > _LARGEST_LOG or not (values.min() < 0 or _has_log_name(name)):
        return False
    if values.min() < 0 or data.y[values == 0].any():  # no exposure, no count
        return True
    # These are Poisson's log likelihoods of one rate for all rows.
    counted = data.y > 0
    undone, plain = (data.y[counted] @ np.log(each[counted] / each.sum()) for each in (np.exp(values), values))
    return bool(undone >= plain)


def with_offset(data: Dataset, name: str, has_log_link: bool) -> tuple[Dataset, str]:
    """The rows under a schema that knows the offset, and a sentence that says what it was taken for."""
    if data.target.labels:
        raise InputError(f"An offset needs a number to predict, but {data.target.name!r} holds classes.")
    offset = Offset(name, not has_log_link or _is_logged(data, name))
    data = replace(data, schema=replace(data.schema, offset=offset))
    data.schema.check_offset(values := _values(data, name))
    if not offset.is_raw and (zeros := np.count_nonzero(values == 0)):
        raise InputError(f"The exposure {name!r} is 0 in {zeros:,} rows, which can teach no rate. Remove them.")
    if has_log_link and offset.is_raw and re.search(r"(?i)log_?(10|2)(?!\d)", name):
        raise InputError(f"The offset {name!r} must be a natural log, or the exposure itself.")
    taken = "added to the prediction"
    if has_log_link:
        taken = "the log of an exposure" if offset.is_raw else "an exposure, to which the prediction is proportional"
    return data, f"Offset {name!r}: {taken}"


def _values(data: Dataset, name: str) -> np.ndarray:
    return data.column(data.schema.features_of[name][0])
