"""The user's offset column: an exposure, or a score that predictions start from."""

from dataclasses import replace

import numpy as np

from gbmtune.data.dataset import Dataset
from gbmtune.data.names import words_of
from gbmtune.data.schema import Offset
from gbmtune.errors import InputError

_LOG_WORDS = {"log", "ln", "offset", "margin"}


def is_logged(data: Dataset, name: str) -> bool:
    """Whether the column holds logs: no exposure is below 0, and users call a log by that name, or the offset."""
    words = {word.rstrip("0123456789") for word in words_of(name)}
    return bool(_LOG_WORDS & words or name.lower().startswith(("logexp", "lnexp")) or (_values(data, name) < 0).any())


def is_count_with_exposure(data: Dataset, name: str) -> bool:
    """Whether the Poisson loss is the one to expect, where the user names none."""
    is_count = not data.target.labels and bool(((data.y >= 0) & (data.y % 1 == 0)).all())
    return is_count and (not is_logged(data, name) or bool({"log", "ln"} & set(words_of(name))))


def with_offset(data: Dataset, name: str, has_log_link: bool) -> tuple[Dataset, str]:
    """The rows under a schema that knows the offset, and a sentence that says what it was taken for."""
    if data.target.labels:
        raise InputError(f"An offset needs a number to predict, but {data.target.name!r} holds classes.")
    offset = Offset(name, not has_log_link or is_logged(data, name))
    data = replace(data, schema=replace(data.schema, offset=offset))
    data.schema.check_offset(values := _values(data, name))
    if not offset.is_raw and (zeros := np.count_nonzero(values == 0)):
        raise InputError(f"The exposure {name!r} is 0 in {zeros:,} rows, which can teach no rate. Remove them.")
    if has_log_link and offset.is_raw and np.abs(values).max() > 100:
        raise InputError(f"The offset {name!r} was taken for logs, but holds {values[np.abs(values).argmax()]:g}.")
    taken = "added to the prediction"
    if has_log_link:
        taken = "the log of an exposure" if offset.is_raw else "an exposure, to which the prediction is proportional"
    return data, f"Offset {name!r}: {taken}"


def _values(data: Dataset, name: str) -> np.ndarray:
    return data.column(data.schema.features_of[name][0])
