"""Charts as plain geometry. The browser draws those of the report, and png.py those that are logged as files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from gbmtune.data.target import Target
from gbmtune.formatting import number, printable

SIDE = 1000  # of the square that paths are drawn in; the page stretches it
Shape = Literal["line", "dashes", "dots", "points", "band"]  # dots are small and faint, for a crowd
_MARGIN, _MOST_BARS = 0.04, 20
_SUFFIXES = [(1e9, "B"), (1e6, "M"), (1e3, "k")]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]

    @classmethod
    def over(cls, title: str, *values: ArrayLike, percent: bool = False, steps: int = 7, whole: bool = False) -> Self:
        """An axis that holds all these values, with round ticks in at most this many steps."""
        every = np.concatenate([np.ravel(each) for each in values])
        low, high = float(every.min()), float(every.max())
        margin = (high - low) * _MARGIN or abs(low) * _MARGIN or 1.0
        low, high = low - margin, high + margin
        steps = steps if max(-low, high) < 1e5 * (high - low) else 2  # the labels will be long
        locator = MaxNLocator(steps, steps=[1, 2, 5, 10], integer=whole)
        ticks = [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]
        return cls(title, low, high, list(zip(ticks, _tick_labels(ticks, percent), strict=True)))

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        """Name i stands at i. As a vertical axis it reads downwards."""
        return cls("", len(names) - 0.5, -0.5, list(enumerate(names)))

    def share(self, values: ArrayLike) -> np.ndarray:
        """How far along the axis the values lie, from 0 to 1."""
        return (np.asarray(values, float) - self.low) / (self.high - self.low)


def _tick_labels(ticks: list[float], percent: bool) -> list[str]:
    """As short as still tells them apart."""
    step = ticks[1] - ticks[0] if len(ticks) > 1 else 0.0
    largest = max(map(abs, ticks), default=0.0)
    unit, suffix = next((pair for pair in _SUFFIXES if step >= pair[0] / 2 and 1e4 <= largest < 1e13), (1.0, ""))
    if percent:
        unit, suffix = 0.01, "%"
    return [f"{number(tick / unit, 12)}{suffix}" if abs(tick) > step / 1e6 else f"0{'%' * percent}" for tick in ticks]


@dataclass(frozen=True)
class Mark:
    shape: Shape
    colour: str  # a class of the style sheet
    shares: np.ndarray  # [points, 2]: how far along each axis
    label: str = ""  # for the legend

    @property
    def paths(self) -> list[str]:
        """As SVG. One path does not darken where it overlaps itself, so dots take several."""
        places = [f"{left} {SIDE - up}" for left, up in np.rint(SIDE * self.shares).astype(int).tolist()]
        if self.shape in ("line", "dashes", "band"):
            return ["M" + "L".join(dict.fromkeys(places))]
        layers = min(6, len(places)) if self.shape == "dots" else 1
        return ["".join(f"M{place}h0" for place in places[at::layers]) for at in range(layers)]


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    caption: str = ""
    marks: list[Mark] = field(default_factory=list)

    def draw(self, shape: Shape, x: ArrayLike, y: ArrayLike, colour: str = "c0", label: str = "") -> Self:
        if np.size(x):
            self.marks.append(Mark(shape, colour, np.column_stack([self.x.share(x), self.y.share(y)]), label))
        return self


@dataclass(frozen=True)
class Bars:
    """The largest values, each with a whisker of its spread."""

    title: str
    caption: str
    names: list[str]
    values: np.ndarray
    spreads: np.ndarray
    x: Axis

    @classmethod
    def largest(cls, title: str, caption: str, names: Sequence[str], values: ArrayLike, spreads: ArrayLike = 0) -> Self:
        values, spreads = (np.nan_to_num(each, posinf=0, neginf=0) for each in np.broadcast_arrays(values, spreads))
        order = np.argsort(-values, kind="stable")[:_MOST_BARS]
        values, spreads = values[order], spreads[order]
        low, high = (values - spreads).min(initial=0), (values + spreads).max(initial=0)
        title += f" (the leading {len(order)} of {len(names):,})" * (len(order) < len(names))
        return cls(title, caption, [names[at] for at in order], values, spreads, Axis("", low, high or 1, []))

    def label(self, value: float) -> str:
        """To the precision of the longest bar, so that a value too small to matter reads as 0."""
        return brief(round(float(value), 3 - int(np.floor(np.log10(self.x.high - self.x.low)))) + 0.0)


@dataclass(frozen=True)
class Heat:
    """A table whose cells are shaded."""

    rows: list[str]
    columns: list[str]
    texts: list[list[str]]
    shades: np.ndarray  # [rows, columns], from 0 to 1


def brief(value: float) -> str:
    return number(float(value), 3)


def class_name(target: Target, index: int) -> str:
    """With its column, since a label such as 1 says nothing alone."""
    return f"{printable(target.name, 30)} = {printable(target.spellings[index], 30)}"
