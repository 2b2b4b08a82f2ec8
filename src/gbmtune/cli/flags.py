"""What the commands' flags share."""

import csv
import inspect
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Annotated, Any

import typer

from gbmtune.data.read_options import ReadOptions


def flag(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


Threads = Annotated[int | None, flag("Threads to use. Default: all cores.", "N")]
Study = Annotated[str | None, flag("The study. Default: the one that finished last.", "NAME")]

_READ_FLAGS = {
    "separator": flag("Between fields, such as ';' or tab. Default: detected.", "CHAR"),
    "encoding": flag("Of the text, such as cp1252. Default: detected.", "NAME"),
    "decimal": flag("The decimal mark, . or , where 1,234 is in doubt.", "MARK"),
    "date_order": flag("dmy, mdy or ymd, where 03/04/2024 is in doubt.", "ORDER"),
    "header_row": flag("The row of column names, from 1; 0 for none.", "N"),
    "sheet": flag("Of a workbook. Default: the first with a table.", "NAME"),
    "ragged": flag("pad short rows, or skip short and long ones.", "ACTION"),
    "duplicate_names": flag("rename: a second column x becomes x.1.", "ACTION"),
}


def column_names(given: Iterable[str]) -> list[str]:
    """The names in a repeatable A,B flag."""
    return [name for names in csv.reader(given) for name in names if name.strip()]


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each field of ReadOptions. They arrive in its `**` parameter, None if not given."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for field in fields(ReadOptions):
        kind: Any = Annotated[(int if field.type == int | None else str) | None, _READ_FLAGS[field.name]]
        parameters.append(inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
