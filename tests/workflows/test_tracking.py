import csv
import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine

import medrot
from benchmarks.follow_ups import follow_up, rightly_matched
from medrot import InputError
from medrot.io import load_label, load_scan
from medrot.lesions import measure
from medrot.lesions.following import Follower
from medrot.workflows.phantoms import make_phantom

A, B, C, D = (42, -18, -22), (42, 30, 22), (70, 8, 0), (18, 8, 0)


@pytest.fixture
def study(save, tmp_path):
    """Writes a patient's visits, each a list of (centre, radius), shifted anew and perhaps cut to some slices."""
    scan, liver = make_phantom(0, lesions=False)
    world = apply_affine(scan.affine, np.moveaxis(np.indices(liver.shape), 0, -1))

    def write(*visits, slices=None, patient="p", labelled=True):
        lines = []
        for number, balls in enumerate(visits):
            lesion = np.any(
                [np.linalg.norm(world - centre, axis=-1) < radius for centre, radius in balls] or [liver > 9], 0
            )
            affine, part = scan.affine.copy(), (slices or {}).get(number, slice(None))
            affine[:3, 3] += np.array([40, -25, 310]) * number
            save(f"{number}.nii", (scan.array - 50 * lesion).astype(np.int16)[..., part], affine)
            save(f"{number}_l.nii", np.where(lesion, 2, liver).astype(np.uint8)[..., part], affine)
            lines.append(f"v{number},{patient},{number + 1} May 2020,{number}.nii,{f'{number}_l.nii' * labelled}\n")
        (tmp_path / "cohort.csv").write_text("case,patient,date,image,label\n" + "".join(lines[::-1]))
        return tmp_path / "cohort.csv"

    return write


def story(tracked):
    return [(row["visit"], row["track"], row["status"]) for row in tracked.tracks if row["visit"]]


def responses(tracked):
    return " ".join(row["response"] for row in tracked.responses[1:])


def edit(path, change):
    """As a spreadsheet in much of Europe saves it."""
    rows = [change(row) for row in csv.DictReader(path.open())]
    with path.open("w", encoding="utf-8-sig") as stream:
        writer = csv.DictWriter(stream, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_new_vanished_and_reappearing_lesions_and_their_pairs(study, tmp_path):
    visits = [(A, 14), (B, 11), (C, 6)], [(A, 8), (B, 7)], [(A, 14), (B, 6.5), (C, 5)], [(A, 12), (D, 7)]
    tracked = medrot.track(study(*visits, patient="<b>/x"), tmp_path / "out")
    assert [row[1:] for row in story(tracked)] == [
        ("1", "matched"), ("2", "matched"), ("3", "vanished"), ("1", "matched"), ("2", "matched"), ("3", "reappeared"),
        ("1", "matched"), ("4", "new"), ("2", "vanished"), ("3", "vanished"),
    ]  # fmt: skip
    assert responses(tracked) == "PR PD PD" and tracked.responses[0]["sum_mm"] == pytest.approx(50, abs=5)
    pairs = [(row["track"], row["follow_up"], row["label"]) for row in tracked.pairs]
    assert pairs == [(1, "v1", 1), (2, "v1", 0), (1, "v2", 0), (2, "v2", 0), (1, "v3", "")]
    areas = nib.load(tmp_path / "out" / tracked.pairs[0]["mask"]).get_fdata().sum((0, 1))
    assert areas == pytest.approx(np.pi * np.array([14, 8]) ** 2, rel=0.15)
    pages = [page.read_text() for page in (tmp_path / "out").rglob("report.html")]
    assert len(pages) == 2 and all("&lt;b&gt;/x" in page and "Not assessed" in page for page in pages)


def test_merging_and_splitting(study, tmp_path):
    left, right = (30, 8, 0), (56, 8, 0)
    apart, joined = [(left, 10), (right, 9)], [(left, 15), (right, 14)]
    merged = medrot.track(study(apart, joined, joined, apart), tmp_path / "a")
    assert story(merged) == [(1, "1+2", "merged"), (2, "1+2", "merged"), (3, "1", "matched"), (3, "2", "matched")]
    assert merged.responses[1]["sum_mm"] == pytest.approx(55, abs=2.6)
    split = medrot.track(study(joined, apart), tmp_path / "b")
    assert story(split) == [(1, "1", "split")] * 2 and split.responses[1]["sum_mm"] == pytest.approx(38, abs=5)
    assert merged.pairs == split.pairs == []


@pytest.mark.parametrize("first", [18, 12])
def test_what_a_follow_up_does_not_cover_is_never_a_response(study, tmp_path, first):
    both = [(A, 14), (B, 11)]
    tracked = medrot.track(study(both, [(A, 14), (B, 5)], both, slices={1: slice(first, None)}), tmp_path / "out")
    assert responses(tracked) == "NE SD" and "of the organ" in tracked.responses[1]["notes"]
    assert ((1, "1", "not_covered") in story(tracked)) == (first == 18)
    assert story(tracked)[2:] == [(2, "1", "matched"), (2, "2", "matched")] and {
        row["track"] for row in tracked.pairs
    } == {2}


def test_a_scan_of_somewhere_else_or_an_empty_label_is_not_evaluable(study, save, tmp_path):
    table = study([(A, 14)], [], [], slices={1: slice(0, 3)})
    label = nib.load(tmp_path / "2_l.nii")
    save("2_l.nii", np.zeros(label.shape, np.uint8), label.affine)
    assert responses(medrot.track(table, tmp_path / "out")) == "NE NE"
    edit(tmp_path / "out/tracks.csv", lambda row: row | {"remark": "seen"})
    assert responses(medrot.track(table, tmp_path / "out")) == "NE NE"
    edit(tmp_path / "out/tracks.csv", lambda row: row | ({"status": "Vanished"} if row["case"] == "v2" else {}))
    assert responses(medrot.track(table, tmp_path / "out")) == "NE CR"


def test_corrections_last_through_new_visits_and_are_never_dropped(study, tmp_path):
    visits, out = ([(A, 14), (B, 11)], [(A, 14), (C, 10), (D, 6)]), tmp_path / "out"
    assert responses(medrot.track(study(*visits), out)) == "PD"
    fixes = {("v1", "2"): {"track": "2", "why": "it moved"}, ("v1", "3"): {"track": ""}}
    edit(out / "tracks.csv", lambda row: row | {"why": ""} | fixes.get((row["case"], row["lesion"]), {}))
    for table in (study(*visits), study(*visits, visits[1][:2]), study(*visits, visits[1][:2])):
        tracked = medrot.track(table, out)
        assert story(tracked)[:3] == [(1, "1", "matched"), (1, "2", "matched"), (1, "", "ignored")]
        assert responses(tracked).startswith("SD") and "it moved" in (out / "tracks.csv").read_text()
    assert story(tracked)[3:] == [(2, "1", "matched"), (2, "2", "matched")]
    edit(out / "tracks.csv", lambda row: row | ({"target": "No"} if row["target"] and row["lesion"] == "1" else {}))
    assert [medrot.track(table, out).responses[0]["targets"] for _ in range(2)] == [1, 1]
    before = (out / "tracks.csv").read_bytes()
    with pytest.raises(InputError, match="has changed since"):
        medrot.track(study(visits[0], [(A, 9)], []), out)
    assert (out / "tracks.csv").read_bytes() == before
    assert responses(medrot.track(table, out, overwrite=True)) == "PR CR"
    edit(out / "pairs.csv", lambda row: row)
    with pytest.raises(InputError, match="has been edited"):
        medrot.track(table, out)


def test_unlabelled_scans_are_segmented_and_measured(study, trained, tmp_path, cli):
    table = study([(A, 14), (B, 12)], [(A, 18), (B, 16)], labelled=False)
    status, text = cli("track", table, "--bundle", trained.folder, "-o", tmp_path / "out")
    assert status == 0 and "PD" in text and "a model drew" in text
    folder = tmp_path / "out/masks/v0"
    largest = next(csv.DictReader((folder / "lesions.csv").open()))
    assert [float(largest[key]) for key in ("x_mm", "y_mm", "z_mm")] == pytest.approx(A, abs=5)
    assert float(largest["longest_mm"]) == pytest.approx(28, abs=7.5)  # three voxels, for so brief a training
    written = (folder / "lesions.csv").read_bytes()
    (folder / "lesions.csv").unlink()
    assert medrot.segment(table, trained.folder, folder.parent)[1].status == "skipped"
    assert (folder / "lesions.csv").read_bytes() == written
    shutil.rmtree(tmp_path / "out")
    assert "marks no lesions" in cli("track", table, "--bundle", "liver_mask", "-o", tmp_path / "out")[1]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2 May", "1 May", "one patient and day"),
        ("2 May 2020", "", "date is missing"),
        ("v1,p", "v1,q", "more than one scan"),
    ],
)
def test_tables_that_give_no_order_are_refused(study, tmp_path, old, new, cause):
    table = study([], [])
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        medrot.track(table, tmp_path / "out")


def test_a_real_liver_moved_and_deformed(data):
    scan = load_scan(data / "liver/lits_001/image.nii.gz")
    made = follow_up(scan.canonical(), load_label(data / "liver/lits_001/label.nii.gz", scan).canonical().array, 1)
    follower = Follower()
    visits = [follower.add(scan, labels, measure(scan, labels)) for scan, labels, _ in made]
    verdicts = rightly_matched(visits, [numbers for *_, numbers in made])
    assert len(verdicts) > 15 and np.mean(list(verdicts.values())) >= 0.95
