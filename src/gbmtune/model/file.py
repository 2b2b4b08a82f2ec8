"""The model file: a zip of one JSON header and plain arrays. It holds no code, and zip's checksums reveal damage."""

import io
import json
import zipfile
from functools import cache
from typing import Any

import numpy as np

from gbmtune.arrays import Array
from gbmtune.engine.binning import Edges
from gbmtune.engine.forest import Forest
from gbmtune.engine.kernels.layout import BINS, LEAF
from gbmtune.errors import ModelFileError

FORMAT, VERSION = "gbmtune model", 3
_HEADER = "model.json"


def pack(content: dict[str, Any]) -> bytes:
    """Nested dicts and lists as a file. Each array becomes an entry, which the header names as {"$array": entry}."""
    buffer = io.BytesIO()
    names: dict[bytes, str] = {}
    with zipfile.ZipFile(buffer, "w") as archive:

        def add(array: Array) -> dict[str, str]:
            np.lib.format.write_array(data := io.BytesIO(), array, allow_pickle=False)
            if (name := names.get(entry := data.getvalue())) is None:  # a blend's members share many arrays
                names[entry] = name = f"{len(names)}.npy"
                archive.writestr(zipfile.ZipInfo(name), entry)  # with no date, equal models give equal bytes
            return {"$array": name}

        header = json.dumps({"format": FORMAT, "version": VERSION, **content}, default=add)
        archive.writestr(zipfile.ZipInfo(_HEADER), header)
    return buffer.getvalue()


def unpack(data: bytes) -> dict[str, Any]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:

        @cache
        def read(name: str) -> Array:
            return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)

        def fetch(item: dict[str, Any]) -> Any:
            if list(item) != ["$array"] or not isinstance(item["$array"], str):
                return item
            return read(item["$array"])

        content = json.loads(archive.read(_HEADER), object_hook=fetch)
    if content["format"] != FORMAT or content["version"] < 1:
        raise ValueError("it is not a gbmtune model")
    if content["version"] > VERSION:
        raise ModelFileError(
            f"The model has format version {content['version']}; this release reads up to {VERSION}. Upgrade gbmtune."
        )
    return content


def _smallest(array: Array) -> Array:
    return array.astype(np.min_scalar_type(array.max(initial=0))) if array.dtype.kind == "u" else array


def forest_to_dict(forest: Forest) -> dict[str, Any]:
    edges = forest.edges.table[:, :BINS]
    return {
        "start": forest.start,
        "step": forest.step,
        "tree_starts": forest.starts,
        "leaves": {field: _smallest(forest.leaves[field]) for field in LEAF.names or ()},
        "sources": forest.edges.sources,
        "edge_counts": forest.edges.counts,
        "edges": edges[edges < np.inf],
    }


def forest_from_dict(stored: dict[str, Any], columns: int) -> Forest:
    """A checked forest over a matrix of `columns` columns."""
    leaves = np.zeros(len(stored["leaves"]["value"]), LEAF)
    for field in LEAF.names or ():
        np.copyto(leaves[field], stored["leaves"][field], casting="safe")
    sources, starts = (stored[key].astype(np.int64, casting="safe").ravel() for key in ("sources", "tree_starts"))
    edges = np.full((len(sources), BINS), np.inf)
    edges[np.arange(BINS) < stored["edge_counts"][:, None]] = stored["edges"]
    start = stored["start"].astype(np.float64).ravel()
    forest = Forest(Edges.of(sources, edges), leaves, starts, start, float(stored["step"]))
    forest.check(columns)
    return forest
