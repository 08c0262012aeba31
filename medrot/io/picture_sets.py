"""A classification data set: an ``.npz`` file, or a folder with a folder of pictures for each class."""

import hashlib
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from medrot.errors import InputError
from medrot.io.files import PathLike, existing_file, reading

MAX_PIXELS, MAX_VALUES = 128 * 128, 2**30
_KEYS = {"x": "x", "y": "y", "images": "x", "labels": "y"}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "val": "val", "valid": "val",
           "validation": "val"}  # fmt: skip
_Parts = dict[str, tuple[np.ndarray, np.ndarray]]


class PictureSet(NamedTuple):
    """Attributes:
    images: (pictures, channels, height, width).
    labels: indices into ``classes``.
    split: "train", "val" or "test" for each picture, as the data set has it.
    """

    images: np.ndarray
    labels: np.ndarray
    split: np.ndarray
    classes: list[str]

    def hash(self) -> str:
        """Identifies the content."""
        return hashlib.sha256(b"".join(hashlib.sha256(a.tobytes()).digest() for a in self[:3])).hexdigest()


def _check_size(count: int, channels: int, plane: Sequence[int]) -> None:
    height, width = plane
    if height * width > MAX_PIXELS or min(height, width) < 4:
        raise InputError(f"pictures of {height} x {width} must be resized, to between 4 x 4 and 128 x 128, by --side")
    if count * height * width * channels > MAX_VALUES:
        raise InputError("over 2^30 pixel values in all; take fewer pictures, or make them smaller with --side")


def _resized(picture: np.ndarray, side: int | None) -> np.ndarray:
    """(channels, height, width), cropped to a square about its middle if it is resized."""
    if side is None:
        return picture
    return np.stack([np.asarray(ImageOps.fit(Image.fromarray(one), (side, side))) for one in picture.astype("f4")])


def _from_npz(path: Path, side: int | None) -> tuple[_Parts, list[str] | None]:
    if not zipfile.is_zipfile(existing_file(path)):
        raise InputError("not an .npz file, nor a folder of class folders")
    with np.load(path) as file:
        if sum(member.file_size for member in file.zip.infolist()) > 8 * MAX_VALUES:
            raise InputError("over 2^30 pixel values in all; take fewer pictures")
        found = {}
        for key in file:
            words = key.lower().split("_")
            kinds, splits = [_KEYS[w] for w in words if w in _KEYS], [_SPLITS[w] for w in words if w in _SPLITS]
            if len(kinds) == 1 and len(words) == 1 + len(splits):
                found[kinds[0], splits[0] if splits else "train"] = file[key]
        names = [str(name) for name in file["class_names"]] if "class_names" in file else None
        splits = sorted({split for _, split in found} | {"train"})
        if len(found) != 2 * len(splits):
            raise InputError(f"expected x_train and y_train, and perhaps x_test and y_test; found {', '.join(file)}")
    parts = {}
    for split in splits:
        images, labels = found["x", split], found["y", split]
        if images.ndim not in (3, 4) or labels.size != len(images) or not len(images):
            raise InputError(f"expected pictures and one label for each, got shapes {images.shape} and {labels.shape}")
        images = images[:, None] if images.ndim == 3 else images
        images = np.moveaxis(images, 3, 1) if images.shape[3] < images.shape[1] else images
        _check_size(len(images), images.shape[1], (side, side) if side else images.shape[2:])
        parts[split] = np.stack([_resized(one, side) for one in images]) if side else images, labels.ravel()
    return parts, names


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__")))


def _picture(file: Path, side: int | None) -> np.ndarray:
    with reading(file), Image.open(file) as image:
        grey = image.mode in ("L", "F") or image.mode.startswith("I")
        array = np.asarray(image if grey else image.convert("RGB"))
        return _resized(array[None] if grey else np.moveaxis(array, 2, 0), side)


def _from_folders(root: Path, side: int | None) -> _Parts:
    folders = [path for path in _visible(root) if path.is_dir()]
    splits = {_SPLITS[path.name.lower()]: path for path in folders if path.name.lower() in _SPLITS}
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    files = [
        (split, folder.name, file)
        for split, place in (splits if "train" in splits else {"train": root}).items()
        for folder in filter(Path.is_dir, _visible(place))
        for file in sorted(folder.rglob("[!.]*"))
        if file.suffix.lower() in suffixes
    ]
    if not files:
        raise InputError("holds no class folders with pictures, as CLASS/a.png or train/CLASS/a.png")
    pictures = [_picture(files[0][2], side)]
    _check_size(len(files), len(pictures[0]), pictures[0].shape[1:])
    for *_, file in files[1:]:
        pictures.append(_picture(file, side))
        if pictures[-1].shape[1:] != pictures[0].shape[1:]:
            raise InputError(f"{file} and {files[0][2]} differ in size; give all one size with --side")
    images, (where, labels, _) = np.stack(np.broadcast_arrays(*pictures)), map(np.array, zip(*files, strict=True))
    return {split: (images[where == split], labels[where == split]) for split in sorted(set(where))}


def read_pictures(path: PathLike, side: int | None = None) -> PictureSet:
    """Read a data set, with its pictures resized to ``side`` x ``side`` if that is given."""
    if side is not None and not 4 <= side <= math.isqrt(MAX_PIXELS):
        raise InputError(f"side must be from 4 to {math.isqrt(MAX_PIXELS)}, got {side}")
    with reading(path):
        parts, names = (_from_folders(Path(path), side), None) if Path(path).is_dir() else _from_npz(Path(path), side)
        if len({images.shape[1:] for images, _ in parts.values()}) > 1:
            raise InputError("its training and test pictures differ in size or channels")
        images, labels = (np.concatenate(arrays) for arrays in zip(*parts.values(), strict=True))
        if images.dtype.kind not in "buif" or not np.isfinite(images).all():
            raise InputError("its pictures must be finite numbers")
        values, numbers = np.unique(labels, return_inverse=True)
        split = np.repeat(list(parts), [len(own) for _, own in parts.values()])
        if len(values) < 2 or (values.dtype.kind == "f" and (values != values.round()).any()):
            raise InputError("its labels must be whole numbers or names, of at least two classes")
        if unseen := sorted(set(labels) - set(labels[split == "train"])):
            raise InputError(f"class {unseen[0]} has no training picture")
        return PictureSet(
            images, numbers, split, names if names and len(names) == len(values) else list(map(str, values))
        )
