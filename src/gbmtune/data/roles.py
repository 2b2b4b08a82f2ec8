"""What the user says about the columns of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from gbmtune.errors import InputError

Task = Literal["regression", "classification"]
Kind = Literal["number", "category", "boolean", "date", "time", "text", "ignore"]
Label = bool | int | float | str


@dataclass(frozen=True)
class Roles:
    """Which column is predicted, and which ones are not plain inputs."""

    target: str
    drop: tuple[str, ...] = ()
    weight: str | None = None
    task: Task | None = None
    positive: Label | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    group: str | None = None  # rows that share a value stay on one side of every split; not an input
    time: str | None = None  # validation rows are always later in this column; also an input
    series: tuple[str, ...] | None = None  # the columns that tell a forecast's series apart; None to infer them
    horizon: int | None = None  # in steps of the calendar; None to infer it, and 0 for no forecast
    offset: str | None = None  # a row's prediction starts from it; the trees do not see it

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The target, and then the weight, group, time and series' columns that are given."""
        names = (self.target, self.weight, self.group, self.time, *(self.series or ()))
        return tuple(str(name) for name in names if name is not None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "drop", (self.drop,) if isinstance(self.drop, str) else tuple(self.drop))
        object.__setattr__(self, "kinds", dict(self.kinds or {}))
        if self.task not in (None, *get_args(Task)):
            raise InputError(f"The task is {self.task!r}, but it must be regression or classification.")
        for name, kind in self.kinds.items():
            if kind not in get_args(Kind):
                raise InputError(f"Column {name!r} is given kind {kind!r}. The kinds are: {', '.join(get_args(Kind))}.")
