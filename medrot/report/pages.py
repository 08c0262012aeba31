"""HTML pages that need no other file and run no script."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from medrot.io.files import atomic
from medrot.metrics.statistics import DRAWS
from medrot.report import tables
from medrot.report.error_pictures import COLOURS, Picture
from medrot.report.strips import strip

PAGE_MARK = b'<meta name="generator" content="medrot'
_Rows = Sequence[Mapping[str, Any]]
_PLOTTED = {"dice": "Dice", "surface_dice": "Surface Dice", "mean_sd_mm": "Mean distance (mm)", "hd95_mm": "HD95 (mm)"}
_MOST_ROWS = 100


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template. Users' text stays text."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("medrot.report"), autoescape=True, undefined=jinja2.StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    pages.filters.update(markdown=tables.as_markdown, latex=tables.as_latex, number=tables.number)
    with atomic(path) as partial:
        partial.write_text(pages.get_template(template).render(draws=DRAWS, **values), "utf-8", "replace")


def _case_table(rows: _Rows) -> tables.Table:
    columns = _PLOTTED | {"ref_ml": "Reference (ml)", "pred_ml": "Predicted (ml)"}
    table = [["Case", "Patient", "Status", *columns.values(), "Lesions found", "False"]]
    for row in rows:
        scores = (tables.number(row[column], "dice" in column) for column in columns)
        lesions = [f"{row['found_lesions']} of {row['ref_lesions']}", str(row["false_lesions"])]
        table.append([row["case"], row["patient"], row["status"].replace("_", " "), *scores, *lesions])
    return table if rows[0]["ref_lesions"] is not None else [row[:-2] for row in table]


def write_evaluation_page(
    path: Path, rows: _Rows, summary: Mapping[str, Any], pictures: Mapping[str, Sequence[Picture]]
) -> None:
    """``report.html``, from what ``cases.csv`` and ``summary.json`` hold."""
    by_region, regions = defaultdict(list), []
    for row in sorted(rows, key=lambda row: (row["status"] == "absent", row["dice"] or 0, row["case"])):
        by_region[row["region"]].append(row)
    for name, scores in summary["regions"].items():
        own = by_region[name]
        by_case = {row["case"]: row for row in own}
        regions.append({
            "name": name, "labels": scores["values"], "count": len(own), "cases": _case_table(own[:_MOST_ROWS]),
            "strips": list(filter(None, (strip(own, scores, column) for column in _PLOTTED))),
            "lesions": "lesions" in scores and tables.lesion_table(scores["lesions"]),
            "pictures": [(picture, by_case[picture.case]) for picture in pictures.get(name, ())],
        })  # fmt: skip
    write_page(
        path, "evaluation.html", summary=summary, results=tables.results_tables(summary), regions=regions,
        colours=COLOURS, ungrouped=all(row["patient"] == row["case"] for row in rows),
        unpredicted=sorted({row["case"] for row in rows if row["status"] == "no_prediction"}),
    )  # fmt: skip


def write_comparison_page(path: Path, rows: _Rows, record: Mapping[str, Any]) -> None:
    """``comparison.html``, from what ``comparison.csv`` and ``comparison.json`` hold."""
    failures = [["Region", *(f"{title} (A, B)" for title in tables.FAILURES.values())]] + [
        [name, *(", ".join(str(side[status]) for side in sides) for status in tables.FAILURES)]
        for name, sides in record["statuses"].items()
    ]
    write_page(path, "comparison.html", record=record, differences=tables.comparison_table(rows), failures=failures)
