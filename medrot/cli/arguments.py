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


def _numbers(text: str) -> list[int]:
    if not re.fullmatch(r"\s*\d+([\s,;]+\d+)*\s*", text):
        raise argparse.ArgumentTypeError(f"expected whole numbers, such as 128,512, got {text!r}")
    return [int(number) for number in re.findall(r"\d+", text)]


class _Collect(argparse.Action):
    """Gathers (key, value) pairs into a dictionary."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, pair: Any, option: str | None = None) -> None:
        pairs = getattr(namespace, self.dest) or {}
        if pair[0] in pairs:
            raise argparse.ArgumentError(self, f"{pair[0]} is given twice")
        setattr(namespace, self.dest, pairs | dict([pair]))


class _Join(argparse.Action):
    """Joins a repeated option's values with semicolons."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, text: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, "; ".join(filter(None, (getattr(namespace, self.dest), text))))


def build_parser() -> argparse.ArgumentParser:
    """All commands and their options."""
    parser = argparse.ArgumentParser("medrot", description="From hospital CT to masks and measurements.")
    parser.add_argument("--version", action="version", version=f"medrot {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, out: str, default_out: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("-o", "--out", required=default_out is None, default=default_out or None, help=out)
        sub.add_argument("--no-progress", dest="progress", action="store_false", help="show no progress bars")
        return sub

    inspect = command("inspect", "Find and check the cases in a folder.", "the cohort table to write", "")
    inspect.add_argument("source", metavar="INPUT", help="a folder, a zip, a scan, or a cohort table to check")
    inspect.add_argument("--overwrite", action="store_true", help="replace a different table")
    segment = command("segment", "Segment scans with a bundle.", "gets a folder per case")
    segment.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="scans, folders of them, DICOM exports, or cohort tables"
    )
    prepare = command("prepare", "Run a bundle's preprocessing over a cohort.", "gets the images, a table and a sheet")
    train = command("train", "Train a bundle's recipe on a cohort.", "becomes the trained bundle")
    evaluate = command("evaluate", "Score masks against references.", "gets cases.csv, summary.json and report.html")
    compare = command("compare", "Paired differences of two evaluations: A minus B.", "gets comparison.csv and .html")
    track = command("track", "Follow lesions over time, with RECIST 1.1.", "gets three tables and report.html")
    growth = command("predict-growth", "Predict which lesions will grow.", "gets predictions.csv")
    curve = command("curve", "Hybrid against classic layers, by training-set size.", "gets curve.csv and curve.png")
    for side in "ab":
        compare.add_argument(side, metavar=side.upper(), help="a folder that `medrot evaluate` wrote")

    bundles = "liver_lesion, liver_mask, kidney_rescap, or a bundle's folder"
    segment.add_argument("--bundle", required=True, action="append", help=f"{bundles}; repeat it for an ensemble")
    for sub in (prepare, train):
        sub.add_argument("--bundle", required=True, help=f"mcrc_growth, {bundles}" if sub is train else bundles)
        sub.add_argument("cohort", metavar="COHORT", help="a CSV table with the columns case, patient, image, label")
        sub.add_argument(
            "--recipe", default="default", help="default, paper, or others that the bundle has, as paper+z"
        )
        sub.add_argument(
            "--set",
            dest="settings",
            type=_setting,
            action=_Collect,
            metavar="KEY=VALUE",
            help="as epochs=10; repeatable",
        )
    for sub in (segment, train, track, growth, curve):
        sub.add_argument("--device", help="cpu, cuda, cuda:1, mps, ... (default: cuda if there is one)")
    for sub in (train, curve):
        sub.add_argument(
            "--precision", choices=("auto", "float32", "bfloat16", "float16"), default="auto", type=str.lower,
            help="of training steps (default: mixed where that is faster)",
        )  # fmt: skip
    for sub in (segment, prepare, curve):
        sub.add_argument("--shard", metavar="I/N", help="this job's share, of N jobs; I counts from 0 or from 1")
    for sub in (inspect, segment, prepare):
        sub.add_argument("--series", help="which of several DICOM volumes: a number, UID, description, or key as 3b")
    for sub in (inspect, prepare, train, evaluate, track):
        sub.add_argument(
            "--label-map", action=_Join, metavar="NAME=LABEL",
            help="the label for a structure name or value of your references, as 'GTV*=2'; '*=0' leaves the rest out",
        )  # fmt: skip
    for sub in (inspect, prepare, evaluate, track):
        sub.add_argument("--workers", type=int, metavar="N", help="scans at a time (default: one per core, up to 8)")
    prepare.add_argument("--overwrite", action="store_true", help="replace what was prepared with other settings")

    segment.add_argument(
        "--liver-mask",
        metavar="MASK",
        help="use this in place of the first stage; for several scans, a folder or table",
    )
    segment.add_argument("--fold", type=int, metavar="K", help="only this fold of the cohort table")
    segment.add_argument(
        "--format", choices=("nifti", "dicom-seg"), default="nifti", type=str.lower, help="dicom-seg adds seg.dcm"
    )
    segment.add_argument("--overwrite", action="store_true", help="compute again, and replace existing results")

    train.add_argument("--fold", type=int, metavar="K", help="leave this fold out, and score it at the end")
    train.add_argument("--cv", action="store_true", help="train every fold, score out of fold, and make an ensemble")
    train.add_argument(
        "--validation", type=float, metavar="SHARE",
        help="of the training patients, to choose the checkpoint on (default: 0.25 with --cv, else 0)",
    )  # fmt: skip
    train.add_argument("--minutes", type=float, metavar="M", help="shorten the training to end within this time")
    train.add_argument("--init", metavar="BUNDLE", help="start from this bundle's weights")
    train.add_argument("--resume", action="store_true", help="go on from the last finished epoch")
    train.add_argument("--first-stage", metavar="BUNDLE", help="copy this trained first stage in, and train none")
    train.add_argument("--store", metavar="DIR", help="keep the preprocessed scans here, for later runs")

    evaluate.add_argument("--pred", required=True, help="a mask, a folder of masks, or a cohort table")
    evaluate.add_argument("--ref", required=True, help="likewise; paired with the predictions by case name")
    evaluate.add_argument(
        "--region", dest="regions", type=_region, action=_Collect, metavar="NAME=VALUES",
        help="as liver=1+2; repeatable (default: each label value)",
    )  # fmt: skip
    evaluate.add_argument("--fold", type=int, metavar="K", help="only this fold of the reference table")
    evaluate.add_argument("--preset", type=str.lower, help="the regions of a challenge: lits or kits19")
    evaluate.add_argument(
        "--lesions", action="append", metavar="REGION",
        help="score this region lesion by lesion; repeatable (default: those with no other region inside them)",
    )  # fmt: skip
    evaluate.add_argument(
        "--protocol", default="volume", type=str.lower,
        help="volume (the default); slice: each slice that holds the reference's region; patch: each 8 slices",
    )  # fmt: skip
    evaluate.add_argument(
        "--outlier-mm", type=float, default=50, metavar="MM", help="distances from here on are outliers (default: 50)"
    )
    evaluate.add_argument("--tolerance-mm", type=float, default=2, metavar="MM", help="of surface Dice (default: 2)")
    evaluate.add_argument("--images", help="the CT for the report, if no table names it: a scan, a folder or a table")
    evaluate.add_argument("--no-report", dest="report", action="store_false", help="write no report.html")
    for sub in (evaluate, compare):
        sub.add_argument("--seed", type=int, default=0, help="of the bootstrap (default: 0)")

    track.add_argument("cohort", metavar="COHORT", help="a table with the columns case, patient, date, image, label")
    track.add_argument("--bundle", default="liver_lesion", help="for scans without a label (default: liver_lesion)")
    track.add_argument(
        "--new-mm", type=float, default=5, metavar="MM", help="a smaller new lesion is equivocal (default: 5)"
    )
    track.add_argument("--overwrite", action="store_true", help="segment and match anew, and drop your corrections")
    growth.add_argument("pairs", metavar="PAIRS", help="the pairs.csv that `medrot track` wrote")
    growth.add_argument("--bundle", required=True, help="a run of `medrot train PAIRS --bundle mcrc_growth`")
    growth.add_argument("--fold", type=int, metavar="K", help="only this fold of the table")

    curve.add_argument("data", metavar="DATA", help="an .npz file, or a folder with a folder of pictures per class")
    curve.add_argument("--sizes", type=_numbers, metavar="N,N", help="training pictures (default: 128, 256, ..., all)")
    curve.add_argument("--seeds", type=int, default=3, metavar="N", help="trainings of each network (default: 3)")
    curve.add_argument(
        "--network", dest="networks", action="append", type=str.lower, metavar="NAME",
        help="hybrid, classic, classic_turned or hybrid_turned; repeatable (default: the first three)",
    )  # fmt: skip
    curve.add_argument("--epochs", type=int, default=15, help="twice as many if turned (default: 15)")
    curve.add_argument("--degrees", type=float, default=180, help="the largest turn in augmentation (default: 180)")
    curve.add_argument("--side", type=int, metavar="PIXELS", help="crop and resize the pictures to squares")

    export = command(
        "export", "Write a bundle's networks as torch.export and ONNX files.", "gets the files, and export.json"
    )
    export.add_argument("bundle", metavar="BUNDLE", help=bundles)

    command("demo", "Train on phantoms, then segment and score an unseen one.", "default: demo", "demo")
    return parser
