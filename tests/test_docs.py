"""The manual's examples, run on phantoms with each training cut to two steps."""

import importlib
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from dicom_files import from_volume, save_dicom

import medrot
from medrot.cli.arguments import build_parser
from medrot.training.loop import Training
from medrot.workflows.phantoms import make_phantom, write_phantoms

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CARDS = sorted(ROOT.glob("bundles/*/docs/README.md"))
#: Commands with these need public data or a cluster, and are only parsed.
ELSEWHERE = re.compile(r"_grey\w*\.npz|^sbatch|^torchrun|benchmarks")
#: The phantoms' pairs have no labels, and their structures no names.
STAND_INS = {"tracked/pairs.csv": "new/pairs.csv", "Liver=1; GTV*=lesion; *=0": "1=1; 2=lesion; *=0"}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(code):
    code = code.replace("\\\n", "")
    for name, value in re.findall(r"^(\w+)=(\S+)$", code, re.M):
        code = code.replace(f"${name}", str(ROOT / value))
    return [line for line in code.splitlines() if "medrot" in line or "monai.bundle" in line]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, trained, pairs):
    """Every file that an example names."""
    folder, random = tmp_path_factory.mktemp("inputs"), np.random.default_rng(0)
    write_phantoms(folder / "p", range(4))
    rows = (
        f"v{n}{year},p{n},{year}-01-31,p/phantom_0{n}.nii.gz,p/labels/phantom_0{n}.nii.gz,{n % 2}\n"
        for n, year in ((0, 2020), (0, 2021), (1, 2020), (2, 2020), (3, 2020))
    )
    (folder / "cohort.csv").write_text("case,patient,date,image,label,fold\n" + "".join(rows))
    scans = ["scan.nii.gz", "a.nii.gz", "b.nii.gz", "scans/c.nii.gz", "kits19/case_00000/imaging.nii.gz"]
    labels = ["label.nii.gz", "mask.nii.gz", "kits19/case_00000/segmentation.nii.gz"]
    for name in scans + labels:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "p" / ("labels" if name in labels else "") / "phantom_00.nii.gz", folder / name)
    series = from_volume(make_phantom(0)[0], SeriesNumber=3)
    series.write(folder / "export")
    shutil.make_archive(folder / "export", "zip", folder / "export")
    save_dicom(series.rtstruct({"Liver": [(9, [(20, 20), (40, 20), (40, 40)])]}), folder / "rtstruct.dcm")
    for name in ("mine", "a", "b", "c"):
        shutil.copytree(trained.folder, folder / "runs" / name)
    medrot.segment(folder / "cohort.csv", "liver_lesion", folder / "out")
    for name in ("scores", "other_scores"):
        medrot.evaluate(folder / "out", folder / "cohort.csv", folder / name, preset="lits", report=False)
    np.savez(
        folder / "pictures.npz", x_train=random.integers(0, 255, (200, 8, 8), np.uint8), y_train=np.arange(200) % 2
    )
    shutil.copytree(pairs.parent, folder / "new")
    return folder


@pytest.fixture
def brief(monkeypatch):
    begin = Training.__init__

    def briefly(self, *arguments, **options):
        begin(self, *arguments, **options)
        self.schedule = self.schedule._replace(epochs=1, steps_per_epoch=2)

    monkeypatch.setattr(Training, "__init__", briefly)


def run_command(line, monkeypatch):
    words = [STAND_INS.get(word, word) for word in shlex.split(line, comments=True)]
    for flag in {"-o", "--output_dir"} & set(words):
        if (out := Path(words[words.index(flag) + 1])).is_file():
            out.rename("own.csv")  # the later examples want its folds and dates
        shutil.rmtree(out, ignore_errors=True)
    words = words[2:] if words[0] == "python" else words
    monkeypatch.setattr(sys, "argv", words)
    try:
        runpy.run_module(words[0], run_name="__main__")
    except SystemExit as stop:
        assert not stop.code, line
    if Path("own.csv").exists():
        Path("own.csv").replace(out)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, inputs, brief, tmp_path, monkeypatch):
    names, earlier = {}, None
    for number, (language, code) in enumerate(blocks(page)):
        folder = shutil.copytree(inputs, tmp_path / str(number))
        if earlier and (earlier / "exported").is_dir():
            shutil.copytree(earlier / "exported", folder / "exported")
        monkeypatch.chdir(earlier := folder)
        if language == "python":
            exec(code, names)
        for line in commands(code) if language == "sh" else ():
            if not ELSEWHERE.search(line) and not line.startswith("pip"):
                run_command(line, monkeypatch)


@pytest.mark.parametrize("page", PAGES + CARDS, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page):
    for line in (line for language, code in blocks(page) if language == "sh" for line in commands(code)):
        if arguments := re.search(r"\bmedrot (.*)", line):
            build_parser().parse_args(shlex.split(arguments[1].rstrip("'") if "--wrap" in line else arguments[1], True))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.is_file(), file
        titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (file, anchor)


@pytest.mark.parametrize(
    "package", ["", ".io", ".networks", ".transforms", ".inference", ".training", ".metrics", ".lesions"]
)
def test_the_api_page_has_every_public_name(package):
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text(encoding="utf-8")))
    names = importlib.import_module(f"medrot{package}").__all__
    assert not [name for name in names if name not in listed and name.removesuffix("d") not in set(names) & listed]
