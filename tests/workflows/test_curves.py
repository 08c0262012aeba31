import numpy as np
import pytest
from PIL import Image

import medrot
from medrot import InputError
from medrot.io.picture_sets import read_pictures
from medrot.workflows import curves

BRIEF = {"sizes": [16, 64], "seeds": 2, "epochs": 4, "degrees": 10}


@pytest.fixture
def stripes():
    """Lying or standing, in noise."""
    random, labels = np.random.default_rng(0), np.arange(160) % 2
    rows = np.indices((8, 8))[labels] % 2
    return (rows * 90 + random.integers(0, 160, rows.shape)).astype(np.uint8), labels


def test_curves_learn_resume_and_shard(stripes, tmp_path, monkeypatch, cli):
    np.savez(data := tmp_path / "d.npz", X_train=stripes[0], y_train=stripes[1])
    whole = medrot.curve(data, tmp_path / "a", **BRIEF).rows
    largest = {row["network"]: row for row in whole if row["size"] == 64}
    assert largest["classic"]["auc"] > 0.95 and largest["hybrid"]["parameters"] < largest["classic"]["parameters"]
    assert largest["hybrid - classic"]["auc"] == pytest.approx(
        largest["hybrid"]["auc"] - largest["classic"]["auc"], abs=2e-5
    )
    assert medrot.curve(data, tmp_path / "b", shard="1/2", **BRIEF).rows == []
    assert medrot.curve(data, tmp_path / "b", shard="2/2", **BRIEF).rows == whole
    monkeypatch.setattr(curves, "_train", None)
    options = ["--sizes", "16,64", "--seeds", 2, "--degrees", 10, "-o", tmp_path / "a"]
    assert cli("curve", data, "--epochs", 4, *options)[0] == 0 and Image.open(tmp_path / "a/curve.png").width > 1000
    assert "begun with other epochs" in cli("curve", data, *options)[1]


def test_no_picture_is_on_two_sides(stripes, tmp_path):
    images, labels = stripes
    np.savez(tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images[:20], y_test=labels[:20])
    data = read_pictures(tmp_path / "d.npz")
    parts = curves._split(data)
    assert sorted(data.images[n].tobytes() for part in parts.values() for n in part) == sorted(map(bytes, images))
    assert [len(parts[name]) for name in ("test", "val", "train")] == [20, 35, 105]
    assert curves._sizes(600, None) == [128, 256, 512, 600] and curves._sizes(128, None) == [128]


def test_class_folders_give_the_pictures_of_the_file(stripes, tmp_path):
    for number, (image, label) in enumerate(zip(stripes[0][:8], stripes[1], strict=False)):
        file = tmp_path / ("Train", "test")[number > 5] / ("lying", "standing")[label] / f"{number}.PNG"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    (tmp_path / "Train/lying/notes.txt").touch()
    data = read_pictures(tmp_path)
    assert data.classes == ["lying", "standing"] and data.split.tolist() == ["test"] * 2 + ["train"] * 6
    assert np.array_equal(data.images[:, 0], stripes[0][[6, 7, 0, 2, 4, 1, 3, 5]])
    Image.new("RGB", (20, 10), "red").save(tmp_path / "Train/lying/other.png")
    with pytest.raises(InputError, match="--side"):
        read_pictures(tmp_path)
    assert read_pictures(tmp_path, 8).images.shape == (9, 3, 8, 8)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": np.zeros((4, 8, 8))}, "expected x_train and y_train"),
        ({"x": np.zeros((4, 8, 8)), "y": np.arange(3)}, "one label for each"),
        ({"x": np.zeros((4, 8, 8)), "y": np.zeros(4)}, "two classes"),
        ({"x": np.full((4, 8, 8), np.nan), "y": np.arange(4)}, "finite"),
        ({"x": np.zeros((4, 300, 300)), "y": np.arange(4)}, "--side"),
        ({"x": np.arange(256).reshape(4, 8, 8), "y": np.arange(4) % 2}, "too few"),
    ],
)
def test_bad_data_is_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        medrot.curve(tmp_path / "d.npz", tmp_path / "out")
