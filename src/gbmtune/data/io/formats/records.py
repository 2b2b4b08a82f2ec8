"""JSON Lines, and JSON arrays of records."""

import json
import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from gbmtune.data.io.formats.base import TableFile, text_blocks
from gbmtune.data.limits import check_memory, check_width
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

_MOST_DEPTH = 20  # polars' memory grows steeply with it
_STRING = r'"(?:[^"\\]|\\.)*"'
_KEY = r'"[^"]*"\s*:'
_GLANCE_BYTES, _FEW_KEYS = 20_000, 500
# Python and pandas write these words, which JSON lacks.
_NOT_JSON = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}


def read(file: TableFile, reading: ReadState) -> Iterator[pl.DataFrame]:
    blocks, known, lines = text_blocks(file.stream, reading), None, 0
    for block in blocks:
        if known is None and block.lstrip().startswith(b"["):
            parts = []
            for part in chain([block], blocks):
                parts.append(part)
                check_memory(10 * sum(map(len, parts)), f"Reading {file.path.name}")
            yield pl.read_json(_checked(b"".join(parts)), infer_schema_length=None)
            return
        if block.strip():
            batch = _read_lines(block if _is_plain(block) else _checked(block), lines)
            # Writers leave out keys whose value is null, so a batch may lack a column that earlier ones had.
            batch = batch if known is None else pl.concat([known, batch], how="diagonal_relaxed")
            known = pl.DataFrame(schema=dict.fromkeys(batch.columns, pl.Null))
            yield batch
        lines += block.count(b"\n")
    if known is None:
        raise InputError("The file is empty.")


def _read_lines(block: bytes, lines_before: int) -> pl.DataFrame:
    try:
        return pl.read_ndjson(block, infer_schema_length=None)
    except pl.exceptions.PolarsError:  # its message names no line
        for number, line in enumerate(block.split(b"\n"), lines_before + 1):
            try:
                json.loads(line.strip() or "{}")
            except ValueError:
                raise InputError(f"Line {number:,} is not a JSON record: {line.decode()[:60]!r}.") from None
        raise


def _is_plain(block: bytes) -> bool:
    """A quick sign that `_checked` has nothing to do: no line has many brackets, or a key that the first ones lack."""
    marks = block.translate(None, bytes(set(range(256)) - set(b"[{\n"))).replace(b"[", b"{")
    keys = set(re.findall(_KEY, block[:_GLANCE_BYTES].decode(errors="ignore")))
    if b"{" * _MOST_DEPTH in marks or len(keys) > _FEW_KEYS or not keys:
        return False
    text = pl.Series([block.decode()])
    if text.str.contains(r'"\s+:|NaN|Infinity')[0]:
        return False
    return text.str.count_matches("|".join(map(pl.escape_regex, keys)))[0] == block.count(b'":')


def _checked(block: bytes) -> bytes:
    """The block as standard JSON, unless it would take far more memory than its size suggests."""
    text = pl.Series([block.decode()])
    bare = text.str.replace_all(_STRING, "")[0].encode()
    brackets = np.frombuffer(bare.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
    if (depth := np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0)) > _MOST_DEPTH:
        raise InputError(f"The JSON is nested {depth:,} deep, but the limit is {_MOST_DEPTH}. Remove that field.")
    # Every key becomes a column, even if only one record has it.
    keys = text.str.extract_all(_KEY).explode().n_unique()
    check_width(keys)
    check_memory(32 * keys * bare.count(b"{"), f"JSON with {keys:,} different keys")
    if b"NaN" in bare or b"Infinity" in bare:
        return re.sub(f"{_STRING}?|NaN|-?Infinity", lambda word: _NOT_JSON.get(word[0], word[0]), text[0]).encode()
    return block
