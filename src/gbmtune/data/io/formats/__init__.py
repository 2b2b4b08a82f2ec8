"""The file formats. A new one is a file here whose `read` yields batches of raw rows, and a line below."""

from collections.abc import Callable, Iterator

import polars as pl

from gbmtune.data.io.formats import columnar, delimited, records, workbook
from gbmtune.data.io.formats.base import TableFile
from gbmtune.data.read_options import ReadState
from gbmtune.errors import InputError

Reader = Callable[[TableFile, ReadState], Iterator[pl.DataFrame]]

# A reader, or the name of a format that has none, with its files' first bytes and suffixes. The rest is delimited text.
_FORMATS: list[tuple[Reader | str, tuple[bytes, ...], str]] = [
    (columnar.read, (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"), ""),
    (workbook.read, (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), ""),
    (records.read, (b'{"',), ".json .jsonl .ndjson"),
    ("Stata", (b"<stata_dta>",), ".dta"),
    ("SAS", (b"HEADER RECORD*******", bytes(12) + b"\xc2\xea\x81\x60"), ".sas7bdat .xpt"),
    ("SPSS", (b"$FL2", b"$FL3"), ".sav .zsav .por"),
    ("ARFF", (b"@relation", b"@RELATION"), ".arff"),
    ("R", (b"RDX2\n", b"RDX3\n", b"X\n\0\0"), ".rds .rda .rdata"),
    ("SQLite", (b"SQLite format 3",), ""),
    ("HDF5", (b"\x89HDF",), ""),
    ("NumPy", (b"\x93NUMPY",), ""),
    ("pickle", (b"\x80\x04\x95", b"\x80\x05\x95"), ".pkl .pickle"),
    ("ORC", (), ".orc"),
    ("Avro", (b"Obj\x01",), ""),
    ("PDF", (b"%PDF-",), ""),
    ("7z or RAR", (b"7z\xbc\xaf", b"Rar!\x1a"), ""),
]


def reader_for(file: TableFile) -> Reader:
    start, suffixes = file.stream.peek(32), {suffix.lower() for suffix in file.path.suffixes[-2:]}
    for reader, starts, names in _FORMATS:
        if start.startswith(starts) or suffixes.intersection(names.split()):
            if isinstance(reader, str):
                raise InputError(f"{file.path.name!r} is in the {reader} format. Save the table as CSV or Parquet.")
            return reader
    return delimited.read
