"""A finished study's result, stored on its parent run and read back."""

import io
import json
from dataclasses import fields
from typing import Any, get_type_hints

import polars as pl
from pydantic import ConfigDict, TypeAdapter

from gbmtune.errors import StoreError
from gbmtune.study.result import TuneResult
from gbmtune.tracking.load import latest_study, load_best, no_such_study
from gbmtune.tracking.runs import last_active, parent_runs
from gbmtune.tracking.store import Store

_FILE, _FORMAT = "result.json", 1
_MODELS, _FRAMES = ("model", "scored_model"), ("importance", "trials", "out_of_fold")
_PLAIN = [field.name for field in fields(TuneResult) if field.name not in (*_MODELS, *_FRAMES)]


def result_files(result: TuneResult) -> dict[str, bytes]:
    plain = {name: getattr(result, name) for name in _PLAIN} | {"config": result.config.plain(), "format": _FORMAT}
    files = {_FILE: TypeAdapter(Any, config=ConfigDict(ser_json_inf_nan="constants")).dump_json(plain)}
    for name in _FRAMES:
        getattr(result, name).write_parquet(buffer := io.BytesIO())
        files[f"{name}.parquet"] = buffer.getvalue()
    return files


def load_study(study: str | None = None) -> TuneResult:
    """What `tune` returned when this study last finished; without a name, the study that finished last."""
    store = Store.current()
    with store.open(read_only=True) as client:
        study = study or latest_study(client, store)
        finished = [run for run in parent_runs(client, study) if "best_trial" in run.data.tags]
        if not finished:
            raise no_such_study(client, store, study, "finished study")
        location = max(finished, key=last_active).info.artifact_uri
        try:
            stored = json.loads(client.download(location, _FILE))
            if stored["format"] > _FORMAT:
                raise StoreError("A later release of gbmtune wrote this study. Upgrade gbmtune to load it.")
            kinds = get_type_hints(TuneResult)
            found = {name: TypeAdapter(kinds[name]).validate_python(stored[name]) for name in _PLAIN if name in stored}
            found |= {name: pl.read_parquet(client.download(location, f"{name}.parquet")) for name in _FRAMES}
        except FileNotFoundError, ValueError, KeyError, pl.exceptions.PolarsError:
            raise StoreError(
                f"The result of {study!r} is damaged, or is from before 0.3.0. Run the study's command again to store "
                f'it. Its model loads with gbmtune.load_best("{study}").'
            ) from None
    model = load_best(study, version=found["version"])
    is_same = found["version"] == found["scored_version"]
    return TuneResult(
        **found, model=model, scored_model=model if is_same else load_best(study, version=found["scored_version"])
    )
