"""What the commands' flags share."""

import csv
import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from gbmtune.cli import table_options
from gbmtune.data.reading import ReadOptions


def flag(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


Threads = Annotated[int | None, flag("Threads to use. Default: all cores.", "N")]
Study = Annotated[str | None, flag("The study. Default: the one that finished last.", "NAME")]


def column_names(given: list[str]) -> list[str]:
    """The names in a repeatable A,B flag."""
    return [name for names in csv.reader(given) for name in names if name.strip()]


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give the command a flag for each field of ReadOptions. They arrive in its `**` parameter, None if not given."""
    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=getattr(table_options, field.name.title().replace("_", "")),
        )
        for field in fields(ReadOptions)
    ]
    command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    return command
