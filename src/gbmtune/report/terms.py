"""The terms that matter in each text column. A model holds only their hashes, so a sample of the rows spells them."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from gbmtune.data.parse.words import joined, phrase_keys, split_words
from gbmtune.model.model import Model
from gbmtune.report.chart import class_name

_MOST_COLUMNS, _MOST_CLASSES, _MOST_TERMS = 4, 12, 12


@dataclass(frozen=True)
class TellingTerms:
    column: str
    sides: list[tuple[str, list[str]]]  # what the terms point to, and the terms, the weightiest first


def telling_terms(model: Model, sample: pl.DataFrame, leading: list[str]) -> list[TellingTerms]:
    schema, found = model.schema, []
    texts = {column.name for column in schema.scored if column.kind == "text"}
    for name in [name for name in leading if name in texts][:_MOST_COLUMNS]:
        at = next(at for at, slots in enumerate(schema.slots) if slots.features[0] in schema.features_of[name])
        keys, weights = schema.scorers[at].keys, schema.scorers[at].weights
        assert weights is not None  # a column's first scorer is the linear model of its words
        rows = Counter(
            phrase for words in split_words(sample[name]).to_list() for phrase in {*zip(words), *pairwise(words)}
        )
        phrases = sorted(phrase for phrase, count in rows.items() if count > 1)
        _, places, known = np.intersect1d(keys, phrase_keys(phrases), return_indices=True)
        phrases = [phrases[each] for each in known]
        # A rare term's weight is mostly noise, and a common one moves many rows.
        effects = weights[places] * np.array([rows[phrase] for phrase in phrases])[:, None] ** 0.25
        sides = [
            (side, [joined(phrases[each]) for each in np.argsort(-effect)[:_MOST_TERMS] if effect[each] > 0])
            for side, effect in _sides(model, effects)
        ]
        if sides := [(side, terms) for side, terms in sides if terms]:
            found.append(TellingTerms(name, sides))
    return found


def _sides(model: Model, effects: np.ndarray) -> list[tuple[str, np.ndarray]]:
    target = model.target
    if not target.labels:
        return [(f"higher {target.name}", effects[:, 0]), (f"lower {target.name}", -effects[:, 0])]
    if len(target.labels) == 2:
        return [(class_name(target, 1), effects[:, 0]), (class_name(target, 0), -effects[:, 0])]
    if effects.shape[1] < len(target.labels):  # only the commonest classes have a score
        return []
    shown = np.sort(np.argsort(-np.abs(effects).sum(axis=0))[:_MOST_CLASSES])
    return [(class_name(target, at), effects[:, at]) for at in shown.tolist()]
