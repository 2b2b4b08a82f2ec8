"""Charts as PNG files, drawn straight on matplotlib's canvas. Every trial logs some, and a Figure takes 100 ms."""

import io
import re
from functools import lru_cache

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike
from PIL import Image

from gbmtune.formatting import printable
from gbmtune.report.chart import Bars, Chart

_MARGIN, _TOP, _ROW = 20, 72, 26
# All are in the web's 216 colours: a file of one byte a pixel is compressed four times as fast.
_COLOURS = {"c0": "#36c", "c1": "#f93", "bar": "#69c", "ink": "#000", "grey": "#666", "faint": "#ccc"}


def bars_png(bars: Bars) -> bytes:
    names = [printable(name, 36) for name in bars.names]
    left, bottom = _MARGIN + 10 + max((_lettering(name)[1] for name in names), default=0), _TOP + _ROW * len(names)
    canvas = _Canvas(bars.title, bars.caption, 800, bottom + _MARGIN)
    for row, (name, value, spread) in enumerate(zip(names, bars.values, bars.spreads, strict=True)):
        y = _TOP + _ROW * (row + 0.5)
        zero, end, low, high = left + bars.x.share([0, value, value - spread, value + spread]) * max(690 - left, 10)
        canvas.text(left - 10, y, name, anchor=1)
        canvas.line([(zero, y), (end, y)], "bar", 18)
        canvas.line([(low, y), (high, y)], "ink", 2)
        canvas.text(max(zero, high) + 6, y, bars.label(value), "grey")
    return canvas.png()


def chart_png(chart: Chart, width: int = 800) -> bytes:
    canvas, left, right, bottom = _Canvas(chart.title, chart.y.title, width, 420), 100, width - 30, 340
    corner, size = np.array([left, bottom]), np.array([right - left, _TOP - bottom])
    for value, label in chart.x.ticks:
        canvas.text(left + size[0] * float(chart.x.share(value)), bottom + 14, label, "grey", 0.5)
    for value, label in chart.y.ticks:
        canvas.line([(left, y := bottom + size[1] * float(chart.y.share(value))), (right, y)], "faint", 1)
        canvas.text(left - 8, y, label, "grey", 1)
    canvas.text((left + right) / 2, bottom + 34, chart.x.title, "grey", 0.5)
    legend = 2.0 * _MARGIN
    for mark in chart.marks:
        places = corner + size * mark.shares
        for stroke in [places] if mark.shape == "line" else [[place, place + 0.01] for place in places]:
            canvas.line(stroke, mark.colour, 2 if mark.shape == "line" else 8, "round")
        if mark.label:
            canvas.line([(legend - 12, 402), (legend - 11, 402)], mark.colour, 9, "round")
            legend += canvas.text(legend, 402, mark.label) + 34
    return canvas.png()


class _Canvas:
    """Places are in pixels from the top left corner."""

    def __init__(self, title: str, caption: str, width: int, height: int) -> None:
        self._agg, self._height = RendererAgg(width, height, 72), height
        np.asarray(self._agg.buffer_rgba()).fill(255)  # opaque white
        self.text(_MARGIN, 24, printable(title, 80), scale=1.25)
        self.text(_MARGIN, 48, caption, "grey")

    def line(self, points: ArrayLike, colour: str, width: float, cap: str = "butt") -> None:
        pen = self._agg.new_gc()
        pen.set_foreground(_COLOURS[colour])
        pen.set_linewidth(width)
        pen.set_capstyle(cap)  # type: ignore[arg-type]
        self._agg.draw_path(pen, Path(points), Affine2D().scale(1, -1).translate(0, self._height))

    def text(self, x: float, y: float, text: str, colour: str = "ink", anchor: float = 0, scale: float = 1) -> float:
        """Returns the width. `anchor` is the share of the text that lies left of x."""
        # Laying text out is slow, and only the digits change between trials, so the pieces are cached.
        pieces = [_lettering(piece) for piece in re.findall(r"\d|\D+", text)]
        width, pen = sum(advance for _, advance in pieces) * scale, self._agg.new_gc()
        pen.set_linewidth(0)
        pen.set_snap(False)
        place = Affine2D().scale(scale).translate(x - anchor * width, self._height - y - 5)
        for outline, advance in pieces:
            self._agg.draw_path(pen, outline, place, to_rgb(_COLOURS[colour]))
            place.translate(advance * scale, 0)
        return width

    def png(self) -> bytes:
        image = (
            Image.fromarray(np.asarray(self._agg.buffer_rgba())).convert("RGB").convert("P", dither=Image.Dither.NONE)
        )
        image.save(buffer := io.BytesIO(), "png", compress_level=1)
        return buffer.getvalue()


@lru_cache(maxsize=512)
def _lettering(text: str) -> tuple[Path, float]:
    """The text's outline and its width."""
    font = FontProperties(family="DejaVu Sans", size=14)
    has_letter = get_font(findfont(font)).get_char_index
    text = "".join(char if has_letter(ord(char)) else "□" for char in text)  # matplotlib would warn of each
    points, codes = text_to_path.get_text_path(font, text)
    outline = Path(np.reshape(points, (-1, 2)) * font.get_size() / text_to_path.FONT_SCALE, codes)
    return outline, text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
