"""Which version of a study's model has the alias `best`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from gbmtune.errors import ModelFileError
from gbmtune.formatting import number, printable
from gbmtune.model.metrics import METRICS
from gbmtune.model.model import Model
from gbmtune.tracking import tags
from gbmtune.tracking.client import Client
from gbmtune.tracking.load import as_loss, latest_study, no_such_study, no_such_version, version_number
from gbmtune.tracking.runs import all_pages, registered_version
from gbmtune.tracking.store import Store

_ROLES = {"weight": "the weights", "group": "the groups", "time": "the time column", "offset": "the offset"}


@dataclass(frozen=True)
class _Entry:
    """A registered version, with all that a comparison needs."""

    version: ModelVersion
    model: Model
    run: Run

    @property
    def rows(self) -> int:
        return sum(int(self.run.data.params.get(key, 0)) for key in ("data.rows", "data.test_rows"))

    @property
    def test_scores(self) -> dict[str, float]:
        return recorded_test_scores(self.version, self.run, (*METRICS, self.model.metric))


def recorded_test_scores(version: ModelVersion, run: Run, names: Iterable[str]) -> dict[str, float]:
    # Before 0.3.0 only the run held them.
    found = (run.data.metrics if version.tags.get(tags.SCORED_ON) == "test" else {}) | version.tags
    return {name: float(found[tags.TEST + name]) for name in names if tags.TEST + name in found}


def promote(study: str | None = None, version: int | str | None = None) -> str:
    """Give the alias `best` to this version of the study's model, by default its newest, and return its URI."""
    store = Store.current()
    with store.open() as client:
        study = study or latest_study(client, store)
        if version is None:
            if registered_version(client, study, tags.BEST) is None:
                raise no_such_study(client, store, study, "finished study")
            versions = all_pages(partial(client.search_model_versions, f"name = '{study}'"))
            version = max(int(each.version) for each in versions)
        if (found := registered_version(client, study, wanted := version_number(version))) is None:
            raise no_such_version(client, store, study, wanted)
        _move_aliases(client, found)
    return f"models:/{study}/{found.version}"


def promote_unless_worse(client: Client, study: str, version: str, model: Model) -> tuple[bool, str]:
    """Whether the new version has become `best`, and what the user must know of the one that was."""
    candidate, holder = client.get_model_version(study, version), registered_version(client, study, tags.BEST)
    is_best, remark = True, ""
    if holder and str(holder.version) != version:
        try:
            stored = Model.from_bytes(client.download(str(holder.source), tags.MODEL_FILE))
            old = _Entry(holder, stored, client.get_run(str(holder.run_id)))
        except ModelFileError, MlflowException, FileNotFoundError:
            remark = f"It replaces version {holder.version}, which cannot be read for a comparison."
        else:
            is_best, remark = _compare(_Entry(candidate, model, client.get_run(str(candidate.run_id))), old)
    if is_best:
        _move_aliases(client, candidate)
    return is_best, remark


def _move_aliases(client: Client, version: ModelVersion) -> None:
    """`scored` goes with `best`, which moves last."""
    client.set_registered_model_alias(version.name, tags.SCORED, version.tags.get(tags.SCORED_VERSION, version.version))
    client.set_registered_model_alias(version.name, tags.BEST, version.version)


def _compare(new: _Entry, old: _Entry) -> tuple[bool, str]:
    kind, pair = "test", (new.test_scores, old.test_scores)
    if not all(pair):
        kind, pair = "validation", (new.model.scores, old.model.scores)
    shared = [name for name in (new.model.metric, old.model.metric, *pair[0]) if name in pair[0] and name in pair[1]]
    if new.model.scoring_loss.parameter != old.model.scoring_loss.parameter:  # these then measure different things
        shared = [name for name in shared if name not in ("pinball", "huber", "deviance")]
    if new.run.data.params.get("scorer") != old.run.data.params.get("scorer"):  # two scorers can share a name
        shared = [name for name in shared if name in METRICS]
    is_worse, scores = False, "no score in common"
    if shared:
        metric, (ours, theirs) = shared[0], (each[shared[0]] for each in pair)
        is_worse = as_loss(metric, ours) > as_loss(metric, theirs)
        scores = f"{kind} {metric} {number(theirs)}, against {number(ours)} now"

    command = f"{Store.current().shell_prefix}gbmtune promote --study {new.version.name} --version"
    # An extended study must end as the uninterrupted one would, whatever its test score.
    changes = ["the same study has gone on"] if new.run.info.run_id == old.run.info.run_id else _changes(new, old)
    was, now = old.version.version, new.version.version
    if is_worse and not changes:
        return False, f"Version {was} stays, as it is better: {scores}. To overrule that: {command} {now}"
    changed = f" What changed: {'; '.join(changes)}." if changes else ""
    return True, f"It replaces version {was}: {scores}.{changed} The way back: {command} {was}"


def _changes(new: _Entry, old: _Entry) -> list[str]:
    """The differences in rows, columns and question, after which a worse score may be the more honest one."""
    ours, theirs = ({column.name: column.kind for column in each.model.schema.inputs} for each in (new, old))
    changes = [
        f"{verb} {', '.join(repr(printable(name, 40)) for name in names[:5])}{', ...' * (len(names) > 5)}"
        for verb, names in (("without", sorted(theirs.keys() - ours)), ("with", sorted(ours.keys() - theirs)))
        if names
    ]

    def differs(param: str) -> bool:
        return new.run.data.params.get(param, "None") != old.run.data.params.get(param, "None")

    changes += [words for role, words in _ROLES.items() if differs(f"columns.{role}")]
    changes += ["the folds"] * differs("validation.own_folds")
    if any(differs(f"columns.{key}") for key in ("target", "task", "positive")) or _question(new.model) != _question(
        old.model
    ):
        changes.append("what is predicted")
    if new.rows != old.rows:
        changes.append(f"{new.rows:,} rows, not {old.rows:,}")
    # The fingerprint also changes with a column's kind, which is only another way to model the same values.
    elif not changes and ours == theirs and differs("data.fingerprint"):
        changes.append("the values in the rows")
    has_own_test = any("data.own_test" in each.run.data.params for each in (new, old))
    if not changes and ours == theirs and has_own_test and differs("data.test_fingerprint"):
        changes.append("the test rows")
    return changes


def _question(model: Model) -> tuple[float, int]:
    """The quantile that the model predicts, and how far ahead."""
    options, history = model.options, model.schema.history
    return options.quantile if options.loss == "quantile" else 0.5, history.windows.horizon if history else 0
