"""The pages of ``medrot track``: each patient's lesions over time, and an overview."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medrot.report.overlay import data_url, draw_panel
from medrot.report.pages import write_page
from medrot.report.plots import Line, Plot, draw_plots
from medrot.report.tables import Table, number

type Rows = Sequence[Mapping[str, Any]]
_MOST_SHOWN, _MOST_LINES, _PANEL = 40, 6, 224


class Crop(NamedTuple):
    """One row of ``tracks.csv``, with HU and mask on a square of 1 mm pixels if its place is known."""

    tracks: Collection[int]
    row: dict[str, Any]
    pixels: tuple[np.ndarray, np.ndarray] | None


def crop_side(longest_mm: float) -> int:
    """Wide enough to be shown beside the same lesion at twice the size."""
    return 2 * int(min(max(48, 1.5 * longest_mm), 160))


def response_table(rows: Rows) -> Table:
    """From the rows of ``response.csv``."""
    columns = {"sum_mm": "Sum (mm)", "change_from_baseline": "From baseline", "change_from_nadir": "From nadir"}
    return [["Date", "Case", "Response", *columns.values(), "Why"]] + [
        [row["date"], row["case"], row["response"] if row["visit"] else "-", number(row["sum_mm"], False)]
        + ["-" if row[key] is None else f"{row[key]:+z.0%}" for key in list(columns)[1:]]
        + ["; ".join(filter(None, (row["reason"], row["notes"])))]
        for row in rows
    ]


def _panel(crop: Crop, side: int) -> tuple[str, str]:
    size = crop.row["longest_mm"] and f"lesion {crop.row['lesion']}, {crop.row['longest_mm']:.1f} mm, "
    status = crop.row["status"].replace("_", " ") + f" ({crop.row['track']})" * (len(crop.tracks) > 1)
    caption = f"{size or ''}{status}" + ", cut off" * bool(crop.row["cut_off"])
    if crop.pixels is None:
        return "", caption
    room = max(side - len(crop.pixels[0]), 0) // 2
    hu, mask = (np.pad(part, room, constant_values=fill) for part, fill in zip(crop.pixels, (-1000, 0), strict=True))
    box = (slice((len(hu) - side) // 2, (len(hu) + side) // 2),) * 2
    return data_url(draw_panel(hu[box], mask[box].astype(np.uint8) * 2, (_PANEL, _PANEL))), caption


def _diameter(crops: Sequence[Crop]) -> float:
    known = [crop.row["longest_mm"] for crop in crops if crop.row["status"] != "unmatched"]
    return math.nan if not known or None in known else sum(known)


def write_patient_page(path: Path, responses: Rows, crops: Sequence[Crop], targets: Collection[int]) -> str:
    """Gives its diameter plot, as a data URL."""
    tracks: dict[int, list[list[Crop]]] = {}
    for crop in crops:
        for track in crop.tracks or [0]:
            tracks.setdefault(track, [[] for _ in responses])[crop.row["visit"]].append(crop)
    largest = {t: max(crop.row["longest_mm"] or 0 for own in visits for crop in own) for t, visits in tracks.items()}
    new = {track for crop in crops if crop.row["status"] == "new" for track in crop.tracks}
    order = sorted(tracks, key=lambda track: (not track, track not in targets, track not in new, -largest[track]))
    names = {t: f"Track {t}" + " (target)" * (t in targets) + " (new)" * (t in new) if t else "Left out" for t in order}
    days, ticks = [row["day"] for row in responses], {row["day"]: row["date"] for row in responses}
    lines = [
        Line(names[track] * (rank < _MOST_LINES), days, list(map(_diameter, tracks[track])))
        for rank, track in enumerate(order[:_MOST_SHOWN])
        if track
    ]
    sums = Line("", days, [math.nan if row["sum_mm"] is None else row["sum_mm"] for row in responses])
    plots = (
        Plot("Longest diameter (mm)", "", lines or [sums], ticks, True),
        Plot("Sum of targets (mm)", "", [sums], ticks, True),
    )
    plot, lesions = data_url(draw_plots(plots).quantize(64), "PNG"), []
    for track in order[:_MOST_SHOWN]:
        side = 2 * int(min(max(30, 0.75 * largest[track]), 160))
        lesions.append((names[track], side, [[_panel(crop, side) for crop in own[:4]] for own in tracks[track]]))
    write_page(
        path, "patient.html", responses=responses, table=response_table(responses), plot=plot, lesions=lesions,
        hidden=len(order[_MOST_SHOWN:]),
    )  # fmt: skip
    return plot
