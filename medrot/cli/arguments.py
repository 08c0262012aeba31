"""The command line's grammar. Each option has the name of the workflow's argument."""

import argparse
import json
import re
from typing import Any

from medrot import __version__


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    try:
        return key, json.loads(value.lower() if value.lower() in ("true", "false") else value)
    except json.JSONDecodeError:
        return key, value


def _region(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r"\s*([^=]+?)\s*=\s*(\d+(?:\s*[+,]\s*\d+)*)\s*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUES, such as liver=1+2, got {text!r}")
    return match[1], [int(value) for value in re.findall(r"\d+", match[2])]


class _Collect(argparse.Action):
    """Gathers (key, value) pairs into a dictionary."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, pair: Any, option: str | None = None) -> None:
        pairs = getattr(namespace, self.dest) or {}
        if pair[0] in pairs:
            raise argparse.ArgumentError(self, f"{pair[0]} is given twice")
        setattr(namespace, self.dest, pairs | dict([pair]))


def build_parser() -> argparse.ArgumentParser:
    """All commands and their options."""
    parser = argparse.ArgumentParser("medrot", description="From hospital CT to masks and measurements.")
    parser.add_argument("--version", action="version", version=f"medrot {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, out: str, default_out: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("-o", "--out", required=default_out is None, default=default_out, help=out)
        sub.add_argument("--no-progress", dest="progress", action="store_false", help="show no progress bars")
        return sub

    segment = command("segment", "Segment scans with a bundle.", "gets a folder per case")
    segment.add_argument("inputs", nargs="+", metavar="INPUT", help="NIfTI scans, folders of them, or cohort tables")
    train = command("train", "Train a bundle's recipe on a cohort.", "becomes the trained bundle")
    train.add_argument("cohort", metavar="COHORT", help="a CSV table with the columns case, patient, image, label")
    for sub in (segment, train):
        sub.add_argument("--bundle", required=True, help="liver_lesion, liver_mask, or a bundle's folder")
        sub.add_argument("--device", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")

    segment.add_argument(
        "--liver-mask",
        metavar="MASK",
        help="use this in place of the first stage; for several scans, a folder or table",
    )
    segment.add_argument("--fold", type=int, metavar="K", help="only this fold of the cohort table")
    segment.add_argument("--overwrite", action="store_true", help="compute again, and replace existing results")

    train.add_argument("--fold", type=int, metavar="K", help="leave this fold out, and score it at the end")
    train.add_argument("--resume", action="store_true", help="go on from the last finished epoch")
    train.add_argument("--recipe", default="default", help="default, or paper")
    train.add_argument(
        "--set", dest="settings", type=_setting, action=_Collect, metavar="KEY=VALUE", help="as epochs=10; repeatable"
    )
    train.add_argument("--first-stage", metavar="BUNDLE", help="copy this trained first stage in, and train none")
    train.add_argument("--store", metavar="DIR", help="keep the preprocessed scans here, for later runs")

    evaluate = command("evaluate", "Score masks against references.", "gets cases.csv and summary.json")
    evaluate.add_argument("--pred", required=True, help="a mask, a folder of masks, or a cohort table")
    evaluate.add_argument("--ref", required=True, help="likewise; paired with the predictions by case name")
    evaluate.add_argument(
        "--region", dest="regions", type=_region, action=_Collect, metavar="NAME=VALUES",
        help="as liver=1+2; repeatable (default: each label value)",
    )  # fmt: skip
    evaluate.add_argument("--fold", type=int, metavar="K", help="only this fold of the reference table")

    command("demo", "Train on phantoms, then segment and score an unseen one.", "default: demo", "demo")
    return parser
