"""Draw the README's picture: the shipped ``liver_lesion`` on a phantom, as the top row of its ``overlay.png``."""

from pathlib import Path

from PIL import Image

from medrot.inference import Bundle, Segmenter
from medrot.report import draw_overlay
from medrot.workflows.phantoms import make_phantom

if __name__ == "__main__":
    scan = make_phantom(8)[0]
    sheet = draw_overlay(scan, Segmenter(Bundle.open("liver_lesion"))(scan), {})
    row = sheet.crop((0, 0, sheet.width, sheet.height // 2 - 16))
    row.quantize(64, Image.Quantize.MAXCOVERAGE).save(Path(__file__).parents[1] / "docs/phantom.png", optimize=True)
