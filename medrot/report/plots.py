"""Line plots as pictures. Pillow draws them: with matplotlib installed, importing MONAI takes a sixth longer."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from medrot.io.files import atomic

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # for colour blindness too
_WIDTH, _HEIGHT, _FINE = 520, 340, 3  # drawn three times as large, and then halved
_LEFT, _RIGHT, _TOP, _BOTTOM, _ROW = 56, 26, 34, 46, 20


class Line(NamedTuple):
    """``band`` is (lower, upper). NaN leaves a gap."""

    name: str
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None


class Plot(NamedTuple):
    """``ticks`` label places along x; ``mark`` is one at which to draw an upright line."""

    title: str
    x_label: str
    lines: Sequence[Line]
    ticks: Mapping[float, str] | None = None
    from_zero: bool = False
    mark: float | None = None


def _ticks(values: np.ndarray, least_step: float = 0) -> np.ndarray:
    """A few round numbers that enclose the values."""
    low, high = (np.nanmin(values), np.nanmax(values)) if np.isfinite(values).any() else (0, 1)
    rough = max((high - low or abs(high) or 1) / 6, least_step)
    step = min(s for factor in (1, 2, 5, 10) if (s := factor * 10.0 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(low / step + 1e-9)
    return np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1) * step


def _draw(plot: Plot, colours: Mapping[str, str]) -> Image.Image:
    image = Image.new("RGB", (_WIDTH * _FINE, _HEIGHT * _FINE), "white")
    draw, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(13 * _FINE)
    xs = np.concatenate([np.asarray(line.x, float) for line in plot.lines] + [list(plot.ticks or ())])
    ys = np.concatenate([np.asarray(part, float) for line in plot.lines for part in (line.y, *(line.band or ()))])
    across, up = plot.ticks or {x: f"{x:g}" for x in _ticks(xs, 1)}, _ticks(np.r_[ys, [0] * plot.from_zero])
    span = [min(xs.min(), *across), max(xs.max(), *across)]
    span = span if span[0] < span[1] else [span[0] - 1, span[0] + 1]

    def points(x: ArrayLike, y: ArrayLike) -> list[tuple[float, float]]:
        left = np.interp(np.asarray(x, float), span, (_LEFT, _WIDTH - _RIGHT)) * _FINE
        top = np.interp(np.asarray(y, float), up[[0, -1]], (_HEIGHT - _BOTTOM, _TOP)) * _FINE
        return list(zip(left.tolist(), top.tolist(), strict=True))

    for y in up:
        draw.line(ends := points(span, [y, y]), "#dde2e9", _FINE)
        draw.text((ends[0][0] - 8 * _FINE, ends[0][1]), f"{y:zg}", "#566170", font, "rm")
    free = -math.inf
    for x, text in sorted(across.items()):
        draw.line(ends := points([x, x], up[[0, -1]]), "#dde2e9", _FINE)
        if ends[0][0] - (half := draw.textlength(text, font) / 2) > free:
            middle = min(ends[0][0], image.width - half)
            draw.text((middle, ends[0][1] + 7 * _FINE), text, "#566170", font, "ma")
            free = middle + half + 4 * _FINE
    if plot.mark is not None:
        draw.line(points([plot.mark] * 2, up[[0, -1]]), "#566170", _FINE)
    for line in plot.lines:
        if line.band and len(edge := points(line.x, line.band[0]) + points(line.x, line.band[1])[::-1]) > 2:
            draw.polygon(edge, colours[line.name] + "28")
    for line in plot.lines:
        places = points(line.x, line.y)
        for place, following in zip(places, [*places[1:], (0, math.nan)], strict=True):
            if not math.isnan(place[1] + following[1]):
                draw.line([place, following], colours[line.name], 2 * _FINE)
            if not math.isnan(place[1]) and len(places) <= 30:
                draw.circle(place, 3.5 * _FINE, colours[line.name])
    draw.text((_LEFT * _FINE, 8 * _FINE), plot.title, "#1c2430", ImageFont.load_default(15 * _FINE))
    draw.text(((_LEFT + _WIDTH - _RIGHT) / 2 * _FINE, (_HEIGHT - 5) * _FINE), plot.x_label, "#1c2430", font, "md")
    return image


def draw_plots(plots: Sequence[Plot]) -> Image.Image:
    """Side by side, over one legend of the lines that have a name."""
    names = [name for name in dict.fromkeys(line.name for plot in plots for line in plot.lines) if name]
    colours = {"": "#566170"} | {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(names)}
    font, width, x, row, keys = ImageFont.load_default(13 * _FINE), len(plots) * _WIDTH * _FINE, _LEFT * _FINE, 0, []
    for name in names:
        if x + (length := font.getlength(name) + 36 * _FINE) > width:
            x, row = _LEFT * _FINE, row + 1
        keys.append((name, x, (_HEIGHT + (row + 0.6) * _ROW) * _FINE))
        x += round(length)
    sheet = Image.new("RGB", (width, (_HEIGHT + (row + 1) * _ROW * bool(names) + 8) * _FINE), "white")
    for index, plot in enumerate(plots):
        sheet.paste(_draw(plot, colours), (index * _WIDTH * _FINE, 0))
    draw = ImageDraw.Draw(sheet)
    for name, x, y in keys:
        draw.circle((x + 5 * _FINE, y), 5 * _FINE, colours[name])
        draw.text((x + 15 * _FINE, y), name, "#1c2430", font, "lm")
    return sheet.reduce(2)


def write_plots(path: Path, plots: Sequence[Plot]) -> None:
    """As a PNG file."""
    with atomic(path) as partial:
        draw_plots(plots).save(partial, compress_level=1)
