"""Results as tables of text cells, the first row the header, and those as plain text, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any

from medrot.metrics.summary import FIGURES, LESION_FIGURES, Figure
from medrot.progress import aligned

type Table = list[list[str]]
FAILURES = {"missed": "Missed", "invented": "Invented", "no_prediction": "No prediction"}
_BRIEF = ("dice_mean", "dice_median", "dice_pooled", "surface_dice", "mean_sd_mm", "hd95_mm")
_REGIONS_WIDE = 4
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
          ">": r"\textgreater{}", "|": r"\textbar{}"} | {sign: "\\" + sign for sign in "&%$#_{}"}  # fmt: skip


def number(value: float | None, share: bool) -> str:
    """Three decimals for a share, and else about three digits."""
    if value is None:
        return "-"
    return f"{value:z.{3 if share else 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0}f}"


def estimate(value: float | None, ends: Sequence[float | None] | None, share: bool = True) -> str:
    """A figure, and its interval in brackets."""
    return number(value, share) + (f" [{', '.join(number(end, share) for end in ends)}]" if ends else "")


def _cell(value: float | None, ends: Sequence[float | None] | None, figure: Figure) -> str:
    return estimate(value, ends, figure.kind in ("share", "proportion"))


def _estimate(scores: Mapping[str, Any], key: str, figure: Figure) -> str:
    return _cell(scores[key], scores["intervals"][key], figure)


def results_tables(summary: Mapping[str, Any], keys: Sequence[str] = ()) -> list[Table]:
    """A row for each figure, or each of ``keys``, and a column for each region; a few regions to a table."""
    median = FIGURES["dice_mean"]._replace(title="Dice, median")
    figures = {"dice_mean": FIGURES["dice_mean"], "dice_median": median} | FIGURES
    tables = []
    for regions in batched(summary["regions"].items(), _REGIONS_WIDE, strict=False):
        names, scores = zip(*regions, strict=True)
        table = [["Region", *names], ["Scans (patients)", *(f"{own['cases']} ({own['patients']})" for own in scores)]]
        counts = FAILURES | {"absent": "Rightly empty"}
        if (protocol := summary["settings"]["protocol"]) != "volume":
            counts["units"] = "Slices scored" if protocol == "slice" else "Patches scored"
        table += [[title, *(str(own[key]) for own in scores)] for key, title in counts.items()]
        table += [
            [figures[key].title, *(_estimate(own, key, figures[key]) for own in scores)] for key in keys or figures
        ]
        for key, figure in LESION_FIGURES.items() if any("lesions" in own for own in scores) else ():
            cells = (_estimate(own["lesions"]["all"], key, figure) if "lesions" in own else "-" for own in scores)
            table.append([figure.title, *cells])
        tables.append(table)
    return tables


def lesion_table(by_size: Mapping[str, Any]) -> Table:
    """One region's lesion-wise figures, a row for each size."""
    return [["Diameter", "Lesions", "Found", "False", "Recall", "Precision", "False positives per scan"]] + [
        [
            size.replace("_", " ").capitalize(),
            *(str(own[key]) for key in ("ref_lesions", "found_lesions", "false_lesions")),
            *(_estimate(own, key, figure) for key, figure in LESION_FIGURES.items()),
        ]
        for size, own in by_size.items()
    ]


def comparison_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """From the rows of ``comparison.csv``."""
    table = [["Region", "Figure", "Patients", "A", "B", "A - B", "p", "p (Holm)"]]
    for row in rows:
        figure, ends = (FIGURES | LESION_FIGURES)[row["figure"]], row["low"] is not None and (row["low"], row["high"])
        values = [_cell(row[side], None, figure) for side in "ab"] + [_cell(row["difference"], ends or None, figure)]
        p_values = ["<0.001" if row[key] < 0.001 else f"{row[key]:.3f}" for key in ("p_value", "p_holm")]
        table.append([row["region"], figure.title, str(row["patients"]), *values, *p_values])
    return table


def brief_table(summary: Mapping[str, Any]) -> str:
    """For a terminal."""
    return "\n\n".join(map(as_text, results_tables(summary, _BRIEF)))


def _one_line(table: Table) -> Table:
    return [["".join(sign if sign.isprintable() else " " for sign in cell) for cell in row] for row in table]


def as_text(table: Table) -> str:
    return aligned(_one_line(table))


def as_markdown(table: Table) -> str:
    """Users' names stay text."""
    special = re.compile(r"[\\`*_|<>&~$!]|\](?=[(\[])")
    rows = [[special.sub(r"\\\g<0>", cell) for cell in row] for row in _one_line(table)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def as_latex(table: Table) -> str:
    """A ``tabular`` that needs no package. Users' names stay text."""
    header, *rows = (
        re.sub(r"^(?=[\[*])", "{}", " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row)) + r" \\"
        for row in _one_line(table)
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])
