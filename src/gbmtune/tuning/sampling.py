"""On a large table the trials train on a sample, and fewer rows are held out."""

from dataclasses import replace

import numpy as np

from gbmtune.config.settings import Config
from gbmtune.data.dataset import Dataset
from gbmtune.data.roles import Roles
from gbmtune.data.splits import holdout

_LEAST_OF_THE_RARER_CLASS = 4000  # in the sample
_FEWEST_GROUPS = 1000  # with fewer, a sample of whole groups would be unlike the table


def sample_size(config: Config, data: Dataset) -> float:
    """How many rows the trials need to train on. Up to twice as many are all used."""
    if config.search.rows is None or not config.final.refit or data.schema.history:
        return np.inf
    if data.target.positive is None:
        return config.search.rows
    rarer = int(np.bincount(data.y.astype(np.intp), minlength=2).min())
    return max(config.search.rows, _LEAST_OF_THE_RARER_CLASS * len(data) / max(1, rarer))


def held_out_share(share: float, config: Config, data: Dataset) -> float:
    """Half a sample's rows score a model closely enough, and the others are of more use to train on."""
    return share if _has_few_groups(data) else min(share, sample_size(config, data) / 2 / len(data))


def search_sample(train: Dataset, config: Config, roles: Roles) -> Dataset:
    """Stratified, and from all times. Groups stay whole, if there are many."""
    if len(train) <= 2 * (rows := sample_size(config, train)):
        return train
    free = replace(train, order=None, groups=None if _has_few_groups(train) else train.groups)
    return train.take(holdout(free, roles, 1 - rows / len(train), config.seed)[0])


def _has_few_groups(data: Dataset) -> bool:
    return data.groups is not None and int(np.count_nonzero(np.bincount(data.groups))) < _FEWEST_GROUPS
