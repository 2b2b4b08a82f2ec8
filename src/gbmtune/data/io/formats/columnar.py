"""Parquet and Arrow files, which keep their types."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from gbmtune.data.io.formats.base import TableFile
from gbmtune.data.io.values import as_series
from gbmtune.data.limits import check_memory, check_width
from gbmtune.data.read_options import ReadState

_BATCH_CELLS = 4_000_000


def read(file: TableFile, reading: ReadState) -> Iterator[pl.DataFrame]:
    start = file.stream.peek(4)[:4]
    if start == b"\xff\xff\xff\xff":
        yield pl.read_ipc_stream(file.content())
        return
    source = file.path if file.on_disk else file.content()
    rows = (pl.scan_parquet if start == b"PAR1" else pl.scan_ipc)(source, glob=False, hive_partitioning=False)
    width, height = len(rows.collect_schema()), rows.select(pl.len()).collect().item()
    check_width(width)
    check_memory(file.whole * 16 * width * height, f"Reading {file.path.name}")
    restored = _pandas_columns(source) if start == b"PAR1" else []
    step = max(height if file.whole else _BATCH_CELLS // max(width, 1), 1)
    for first in range(0, max(height, 1), step):
        yield rows.slice(first, step).collect().with_columns(values.slice(first, step) for values in restored)


def _pandas_columns(source: Path | bytes) -> list[pl.Series]:
    """Ordered categories and periods, whose meaning is kept in pandas' own metadata."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    with file:
        described = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}")).get("columns", [])
        names = [
            c["field_name"] for c in described if (c["metadata"] or {}).get("ordered") or "period[" in c["numpy_type"]
        ]
        if not names:
            return []
        import pandas as pd

        frame = pd.read_parquet(file, columns=names)
        return [as_series(str(name), values) for name, values in frame.items()]
