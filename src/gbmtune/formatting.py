"""Users' text and our numbers, made fit to show."""

import re
from decimal import Decimal

_MARKDOWN = re.compile(r"[\\`*\[\]<>&#|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")  # _ is harmless inside a word


def printable(text: str, most: int | None = None) -> str:
    """The text on one line with its control characters spelled out, shortened in the middle to `most` characters."""
    shown = "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
    if most is None or len(shown) <= most:
        return shown
    tail = most // 3
    return f"{shown[: most - tail - 1]}…{shown[-tail:]}"


def number(value: object, digits: int = 5) -> str:
    """A float to a few significant digits, and with no exponent at everyday sizes."""
    if not isinstance(value, float):
        return str(value)
    if 1e-8 <= abs(value) < 1e-4:
        return f"{Decimal(f'{value:.{digits}g}'):f}"
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e12 else f"{value:.{digits}g}"


def markdown(text: str) -> str:
    """The text on one line, with nothing left that Markdown or HTML would act on."""
    return _MARKDOWN.sub(lambda mark: f"&#{ord(mark[0])};", printable(text))
