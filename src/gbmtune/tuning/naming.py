"""What a study may be called."""

import hashlib
import re

from gbmtune.errors import InputError

_MOST_CHARACTERS = 120
_NOT_IN_A_NAME = re.compile(r"[^\w.-]+")  # a name must survive `models:/NAME@best`, a search filter and a shell


def name_like(wanted: str) -> str:
    name = _NOT_IN_A_NAME.sub("_", wanted).strip("_.-") or "study"
    return name if len(name) <= _MOST_CHARACTERS else f"{name[: _MOST_CHARACTERS // 2]}-{digest(name.encode())}"


def checked_name(name: str) -> str:
    if name != name_like(name):
        raise InputError(
            f"The study's name is {name!r}, but it may hold only letters and digits with _ . - between them, "
            f"{_MOST_CHARACTERS} at most. Try {name_like(name)!r}."
        )
    return name


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
