"""Column names: making them unique, and finding the one that a user means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from gbmtune.data.read_options import ReadOptions, how_to_set
from gbmtune.errors import InputError, did_you_mean

UNNAMED = "Unnamed: "  # as pandas calls them, so that its frames fit a model trained on the file


def positional_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def safe_name(name: str) -> str:
    """Polars takes ^...$ and * for patterns, and renames an empty name. A space at the end stops that."""
    return f"{name} " if name in ("", "*") or (name.startswith("^") and name.endswith("$")) else name


def unused_name(name: str, taken: Collection[str]) -> str:
    """For a column of ours beside the user's, which keep their names."""
    while name in taken:
        name += "_"
    return name


def unique_names(cells: Sequence[str], options: ReadOptions) -> list[str]:
    names = [safe_name(cell) if cell else f"{UNNAMED}{position}" for position, cell in enumerate(cells)]
    taken, repeats = set(names), Counter[str]()
    if len(taken) == len(names):
        return names
    for position, name in enumerate(names):
        if repeats[name]:
            if options.duplicate_names == "error":
                raise InputError(
                    f"Columns {names.index(name) + 1} and {position + 1} are both named {name!r}. "
                    f"Rename one, or pass {how_to_set('duplicate_names', 'rename')}."
                )
            while f"{name}.{repeats[name]}" in taken:
                repeats[name] += 1
            names[position] = f"{name}.{repeats[name]}"
        repeats[name] += 1
    return names


def find_columns(wanted: Sequence[str], present: Sequence[str], what: str, others: Collection[str] = ()) -> list[str]:
    """The table's name for each wanted column.

    Letter case and spacing may differ where that leaves one candidate. `others` are known to be different columns.
    """
    exact = set(present)
    if exact.issuperset(wanted):
        return list(wanted)
    spare: dict[str, list[str]] = {}
    for name in exact.difference(wanted, others):
        spare.setdefault(_name_key(name), []).append(name)
    found = [[name] if name in exact else spare.pop(_name_key(name), []) for name in wanted]
    absent = [name for name, candidates in zip(wanted, found, strict=True) if len(candidates) != 1]
    if absent:
        hint = did_you_mean(absent[0], exact.difference(wanted, others)) or f" Its columns are {listed(present, 30)}."
        raise InputError(f"The table has no column {listed(absent)} ({what}).{hint}")
    return [candidates[0] for candidates in found]


def count_found(wanted: Collection[str], present: Collection[str]) -> int:
    return len(set(map(_name_key, wanted)).intersection(map(_name_key, present))) if wanted else 0


def words_of(name: str) -> list[str]:
    """The words of `order_date`, `Order Date` or `orderDate`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def listed(values: Sequence[object], most: int = 5) -> str:
    """The first few values for a message, quoted so that control characters do not reach a terminal."""
    shown = ", ".join(repr(value)[:60] for value in values[:most])
    return f"{shown} and {len(values) - most:,} more" if len(values) > most else shown


def _name_key(name: str) -> str:
    """Equal for two spellings of a name. The tuple ('size', 'cm') matches the stacked header `size cm`."""
    return re.sub(
        r"[\s_]+|^\('?|'?, '?|'?\)$" if name.startswith("(") else r"[\s_]+",
        "",
        unicodedata.normalize("NFKC", name).casefold(),
    )
