"""A sheet of axial slices with a mask's outlines."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from nibabel.affines import voxel_sizes
from PIL import Image, ImageDraw, ImageFont

from medrot.io.volume import Volume, bounding_box

_SIDE, _COLUMNS, _PANELS, _FOOTER = 448, 3, 6, 32
WINDOW_HU = (-100, 220)
_COLOURS = ((86, 180, 233), (255, 120, 0), (0, 200, 130), (240, 228, 66))  # told apart with colour blindness


def _choose_slices(mask: np.ndarray, spacing_mm: float) -> list[int]:
    """Head first: up to four that show most of the highest label, 10 mm apart, then an even spread through the mask."""
    box = bounding_box(mask)
    first, last = (box[2].start, box[2].stop - 1) if box else (0, mask.shape[2] - 1)
    chosen: list[int] = []
    if box and (top := mask[box].max()) > 1:
        areas = (mask[box] == top).sum((0, 1))
        while areas.any() and len(chosen) < _PANELS - 2:
            chosen.append(first + int(areas.argmax()))
            areas[np.abs(first + np.arange(len(areas)) - chosen[-1]) * spacing_mm < 10] = 0
    spread = np.linspace(first, last, 2 * (_PANELS - len(chosen)) + 1)[1::2]
    return sorted({*chosen, *np.rint(spread).astype(int).tolist()}, reverse=True)


def data_url(image: Image.Image, kind: str = "JPEG") -> str:
    """For a page that needs no other file."""
    image.save(stream := io.BytesIO(), kind, quality=88, subsampling=0)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(stream.getvalue()).decode()}"


def outline(labels: np.ndarray) -> np.ndarray:
    """The pixels that have a lower label beside them."""
    around = np.pad(labels, 1)
    return labels > np.minimum.reduce([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]])


def draw_panel(
    hu: np.ndarray, labels: np.ndarray, size: tuple[int, int], window: tuple[float, float] = WINDOW_HU
) -> Image.Image:
    """One RAS slice as a radiologist sees it: front up, the patient's right on the left."""
    grey = np.interp(hu[::-1, ::-1].T, window, (0, 255)).astype(np.uint8)
    pixels = np.array(Image.fromarray(grey).resize(size, Image.Resampling.BILINEAR).convert("RGB"))
    labels = np.array(Image.fromarray(labels[::-1, ::-1].T).resize(size, Image.Resampling.NEAREST))
    edge = outline(labels)
    pixels[edge] = np.array(_COLOURS, np.uint8)[(labels[edge] - 1) % len(_COLOURS)]
    return Image.fromarray(pixels)


def draw_overlay(scan: Volume, mask: np.ndarray, legend: Mapping[int, str]) -> Image.Image:
    """Up to six slices of ``scan`` with the outlines of ``mask`` (uint8, on its grid), and a caption per label."""
    ras, outlines = (Volume(array, scan.affine).turned_like(np.eye(4)) for array in (scan.array, mask))
    spacing = voxel_sizes(ras.affine)
    extent = spacing[:2] * ras.array.shape[:2]
    width, height = (max(1, round(side)) for side in extent * _SIDE / extent.max())
    slices = _choose_slices(outlines.array, spacing[2])
    rows = -(-len(slices) // _COLUMNS)
    sheet = Image.new("RGB", (_COLUMNS * _SIDE, rows * height + _FOOTER))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for number, index in enumerate(slices):
        left, top = number % _COLUMNS * _SIDE, number // _COLUMNS * height
        sheet.paste(draw_panel(ras.array[..., index], outlines.array[..., index], (width, height)), (left, top))
        level = (ras.affine @ [*np.array(ras.array.shape[:2]) / 2, index, 1])[2]
        for text, y in ((f"z = {level:.0f} mm", top + 4), ("R", top + height // 2)):
            draw.text((left + 6, y), text, "white", font, stroke_width=1, stroke_fill="black")
    x = 8.0
    for value, text in legend.items():
        draw.text((x, rows * height + 7), text, _COLOURS[(value - 1) % len(_COLOURS)], font)
        x += draw.textlength(text, font) + 30
    return sheet
