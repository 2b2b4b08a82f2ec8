"""Charts as plain geometry for the page's templates.

The browser draws them, which costs a run a twentieth of what matplotlib would, and shows names in any script.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from gbmtune.formatting import number

SIDE = 1000  # of the square that paths are drawn in; the page stretches it
_MARGIN = 0.04
_SUFFIXES = [(1e9, "B"), (1e6, "M"), (1e3, "k")]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def over(cls, title: str, *values: np.ndarray | Sequence[float], percent: bool = False, steps: int = 7) -> Self:
        """An axis that holds all these values, with round ticks in at most this many steps."""
        every = np.concatenate([np.ravel(each) for each in values])
        low, high = float(every.min()), float(every.max())
        margin = (high - low) * _MARGIN or abs(low) * _MARGIN or 1.0
        low, high = low - margin, high + margin
        locator = MaxNLocator(steps if max(-low, high) < 1e5 * (high - low) else 2, steps=[1, 2, 5, 10])  # long labels
        ticks = [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]
        return cls(title, low, high, list(zip(ticks, _labels(ticks, percent), strict=True)))

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        """Name i stands at i. As a vertical axis it reads downwards."""
        return cls("", len(names) - 0.5, -0.5, list(enumerate(names)))

    def share(self, values: np.ndarray | float) -> np.ndarray:
        """How far along the axis the values lie, from 0 to 1."""
        return (np.asarray(values, float) - self.low) / (self.high - self.low)


def _labels(ticks: list[float], percent: bool) -> list[str]:
    """As short as still tells them apart."""
    step = ticks[1] - ticks[0] if len(ticks) > 1 else 0.0
    largest = max(map(abs, ticks), default=0.0)
    unit, suffix = next((pair for pair in _SUFFIXES if step >= pair[0] / 2 and 1e4 <= largest < 1e13), (1.0, ""))
    if percent:
        unit, suffix = 0.01, "%"
    return [f"{tick / unit:.12g}{suffix}" if abs(tick) > step / 1e6 else f"0{'%' * percent}" for tick in ticks]


@dataclass(frozen=True)
class Mark:
    """An SVG path, and the style sheet's classes for it."""

    shape: str
    colour: str
    path: str
    label: str = ""  # for the legend


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    caption: str = ""
    marks: list[Mark] = field(default_factory=list)

    def draw(
        self,
        shape: Literal["line", "dashes", "dots", "points"],
        x: np.ndarray | Sequence[float],
        y: np.ndarray | Sequence[float],
        colour: str = "c0",
        label: str = "",
    ) -> Self:
        """Dots are small and faint, for a crowd; points are large."""
        shares = np.column_stack([self.x.share(np.asarray(x)), 1 - self.y.share(np.asarray(y))])
        places = [f"{left} {top}" for left, top in np.rint(SIDE * shares).astype(int).tolist()]
        if shape in ("line", "dashes"):
            paths = ["M" + "L".join(dict.fromkeys(places))]
        else:  # one path does not darken where it overlaps itself, so a crowd takes several
            layers = 6 if shape == "dots" else 1
            paths = ["".join(f"M{place}h0" for place in places[at::layers]) for at in range(layers)]
        self.marks += [Mark(shape, colour, path, "" if at else label) for at, path in enumerate(paths) if path]
        return self


@dataclass(frozen=True)
class Heat:
    """A table whose cells are shaded."""

    rows: list[str]
    columns: list[str]
    texts: list[list[str]]
    shades: np.ndarray  # [rows, columns], from 0 to 1


def brief(value: float) -> str:
    return number(float(value), 3)
