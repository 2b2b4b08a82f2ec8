"""How a source is to be read, and what has been found out about it so far."""

import codecs
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Literal, get_args

from gbmtune.errors import InputError

if TYPE_CHECKING:
    import polars as pl

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
Ragged = Literal["error", "pad", "skip"]
Duplicates = Literal["error", "rename"]

_SAMPLE_ROWS = 500
_MOST_WARNINGS = 20


class DataWarning(UserWarning):
    """Some of the input could not be used as it stands."""


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None means that the option is detected."""

    separator: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    header_row: int | None = None  # counted from 1; 0 for a file without a header
    sheet: str | None = None
    ragged: Ragged = "error"
    duplicate_names: Duplicates = "error"

    def __post_init__(self) -> None:
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"The separator is {self.separator!r}, but it must be one ASCII character or 'tab'.")
        if self.header_row is not None and self.header_row < 0:
            raise InputError(f"The header row is {self.header_row}, but rows count from 1 (0 means no header).")
        choices = {"decimal": DecimalMark, "date_order": DateOrder, "ragged": Ragged, "duplicate_names": Duplicates}
        for name, literal in choices.items():
            value = getattr(self, name)
            if value != getattr(ReadOptions, name) and value not in get_args(literal):
                raise InputError(f"Option {name} is {value!r}, but it must be one of {get_args(literal)}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"The encoding {self.encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None


@dataclass
class ReadState:
    """One pass over one source, shared by its columns and its batches."""

    options: ReadOptions = field(default_factory=ReadOptions)
    wanted: Collection[str] = ()  # the names of columns that the caller will look for
    table: pl.DataFrame | None = None  # the raw rows at hand: one column may show how another writes its numbers
    untyped: bool = False  # the format holds only text, so "1" may well be a number
    separator: str | None = None
    decimal_marks: set[str] | None = None  # those that some value proves; None until a column asks
    date_orders: set[str] | None = None  # likewise
    with_strays: set[str] = field(default_factory=set)  # columns whose unreadable values have been noted
    notes: list[str] = field(default_factory=list)  # for the user: what was skipped or could not be read
    doubtful_rows: Counter[str] = field(default_factory=Counter)  # over all batches, by what is to be said of them

    def text_samples(self, pattern: str) -> list[pl.Series]:
        """Some values from the start and the end of the table, of each text column in which one holds this pattern."""
        import polars as pl  # not at the top: `--help` imports this module

        if self.table is None:
            return []
        rows = self.table.head(_SAMPLE_ROWS).vstack(self.table.slice(_SAMPLE_ROWS).tail(_SAMPLE_ROWS))
        rows = rows.select(pl.col(pl.String).str.strip_chars())
        found = rows.select(pl.all().str.contains(pattern).any()).row(0) if rows.width else []
        return list(compress(rows, found))

    def note_changes(self, by_column: dict[str, str]) -> None:
        """One warning for a column is enough, and that about its stray words says more."""
        self.notes += [note for name, note in by_column.items() if name not in self.with_strays]

    def warn(self) -> None:
        """Hand the notes to a caller who has no other way to see them."""
        self.notes += [f"{count:,} of the rows {what}." for what, count in self.doubtful_rows.items()]
        self.doubtful_rows.clear()
        if len(self.notes) > _MOST_WARNINGS:
            self.notes[_MOST_WARNINGS:] = [f"There are {len(self.notes) - _MOST_WARNINGS:,} more such warnings."]
        while self.notes:
            warnings.warn(self.notes.pop(0), DataWarning, stacklevel=3)


def how_to_set(option: str, *values: str) -> str:
    """An option as it is typed in the shell and in Python, for a message."""
    flags = " or ".join(f"--{option.replace('_', '-')} {value}" for value in values)
    return f"{flags} ({option}= in read_table)"
