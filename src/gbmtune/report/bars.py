"""Bar charts, drawn with Pillow: every trial gets one, and matplotlib would take ten times as long over it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.metadata import distribution
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from gbmtune.formatting import number, printable
from gbmtune.model.importance import Importance

_MOST_BARS = 20
_FONT_FILE = "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
_WIDTH, _MARGIN, _GAP, _ROW, _TOP, _VALUE_WIDTH = 800, 20, 10, 26, 72, 90
# One byte a pixel compresses quickest. The palette runs from white to black, but for the bars' colour at its end.
_INK, _BAR = 254, 255
_PALETTE = [255 - level for level in range(_BAR) for _ in "rgb"] + [110, 165, 215]


@dataclass(frozen=True)
class Bars:
    """The largest values, each with a whisker of its spread."""

    names: list[str]
    values: np.ndarray
    spreads: np.ndarray
    total: int  # of the values that they were chosen from

    @classmethod
    def largest(cls, names: Sequence[str], values: ArrayLike, spreads: ArrayLike = 0.0) -> Self:
        values, spreads = (np.nan_to_num(each, posinf=0, neginf=0) for each in np.broadcast_arrays(values, spreads))
        order = np.argsort(-values, kind="stable")[:_MOST_BARS]
        return cls([names[at] for at in order], values[order], spreads[order], len(names))

    def share(self, value: float) -> float:
        """How far across the chart the value lies, from 0 to 1."""
        low, high = self._ends
        return float((value - low) / ((high - low) or 1))

    @cached_property
    def _ends(self) -> tuple[float, float]:
        return (self.values - self.spreads).min(initial=0), (self.values + self.spreads).max(initial=0)


def importance_png(importance: Importance, title: str) -> bytes:
    caption = f"How much worse the validation {importance.metric} gets when a column is shuffled, ± one deviation"
    return bars_png(title, caption, Bars.largest(importance.columns, importance.mean, importance.std))


def bars_png(title: str, caption: str, bars: Bars) -> bytes:
    if len(bars.names) < bars.total:
        title += f" (the leading {len(bars.names)} of {bars.total})"
    labels = [_text(printable(name, 36), 14) for name in bars.names]
    left = _MARGIN + max((label.width for label in labels), default=0) + _GAP

    def x(value: float) -> int:
        return round(left + bars.share(value) * max(_WIDTH - _MARGIN - _VALUE_WIDTH - left, _GAP))

    bottom = _TOP + _ROW * len(labels)
    image = Image.new("L", (_WIDTH, bottom + _MARGIN))
    draw = ImageDraw.Draw(image)
    image.paste(_INK, (_MARGIN, 14), _text(printable(title, 80), 17))
    image.paste(_INK * 2 // 3, (_MARGIN, 40), _text(caption, 13))
    for row, (label, value, spread) in enumerate(zip(labels, bars.values, bars.spreads, strict=True)):
        middle = _TOP + _ROW * row + _ROW // 2
        image.paste(_INK, (left - _GAP - label.width, middle - 9), label)
        draw.rectangle((x(min(value, 0)), middle - 9, x(max(value, 0)), middle + 9), fill=_BAR)
        if spread:
            draw.line((x(value - spread), middle, x(value + spread), middle), fill=_INK, width=2)
        image.paste(_INK * 2 // 3, (x(max(value + spread, 0)) + 6, middle - 8), _text(number(float(value), 3), 13))
    draw.line((x(0), _TOP, x(0), bottom), fill=_INK // 2)
    image.putpalette(_PALETTE)
    image.save(buffer := io.BytesIO(), "png", compress_level=1)
    return buffer.getvalue()


@lru_cache(maxsize=256)  # the column names come back in every trial
def _text(text: str, size: int) -> Image.Image:
    font = _font(size)
    mask = Image.new("L", (int(font.getlength(text)) + 2, size + 6))
    ImageDraw.Draw(mask).text((0, 0), text, fill=255, font=font)
    return mask


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """The font of our other plots, found without importing matplotlib."""
    return ImageFont.truetype(str(distribution("matplotlib").locate_file(_FONT_FILE)), size)
