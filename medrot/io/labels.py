"""Reading a label map from any format."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medrot.errors import InputError
from medrot.io.cohort import Case
from medrot.io.files import PathLike, reading
from medrot.io.formats import read_volume, volume_files, volume_stem
from medrot.io.label_map import LabelMap, assign, by_name
from medrot.io.placing import place
from medrot.io.scans import ScanFile
from medrot.io.structures import Piece, paint
from medrot.io.volume import Volume, bounding_box, label_counts

if TYPE_CHECKING:
    from medrot.io.dicom.headers import Header
    from medrot.io.dicom.series import Series


def as_label(volume: Volume) -> Volume:
    """``volume`` as uint8, or int16 with values past 255, if its values are those of a label map."""
    values, source = volume.array, volume.source
    if values.dtype.kind == "f":
        values = np.rint(values)
        if np.abs(values - volume.array).max() > 0.05:
            raise InputError(f"{source}: a label map holds whole numbers, but this has fractions; was it interpolated?")
    if values.dtype != np.uint8:
        low, high = values.min(), values.max()
        if low < 0 or high >= 2**15:
            raise InputError(
                f"{source}: values run from {low:g} to {high:g}, so this is not a label map; is it the scan?"
            )
        values = values.astype(np.uint8 if high < 256 else np.int16, copy=False)
    return replace(volume, array=values)


def looks_like_label(volume: Volume) -> bool:
    """Nothing negative, and neighbours mostly equal, which in a picture they are not."""
    sample = volume.array[:, ::3, :: max(1, volume.array.shape[2] // 40)]
    inner = np.maximum(sample[1:], sample[:-1]) > 0
    return sample.min() >= 0 and (inner.sum() < 200 or np.mean((sample[1:] == sample[:-1])[inner]) > 0.5)


def _mapped(label: Volume, label_map: LabelMap | None) -> Volume:
    if not label_map or (box := bounding_box(label.array)) is None:
        return label
    values = assign(dict.fromkeys(label_counts(label.array), ""), label_map)
    table = np.zeros(max(values) + 1, np.uint8 if max(values.values()) < 256 else np.int16)
    table[list(values)] = list(values.values())
    array = np.zeros(label.array.shape, table.dtype, order="F")
    array[box] = table[label.array[box]]
    return replace(label, array=array)


def _from_volume_file(path: Path, label_map: LabelMap | None) -> Volume:
    layers, segments = read_volume(path)
    layers = [as_label(layer) for layer in layers]
    present = [label_counts(layer.array) for layer in layers] if segments else []
    if not segments or sum(map(len, present)) > sum(value in present[layer] for _, layer, value in segments):
        if len(layers) > 1:
            raise InputError("its layers hold values that its list of segments lacks")
        return _mapped(layers[0], label_map)
    distinct = len({value for _, _, value in segments}) == len(segments)
    drawn = {
        value if distinct else index + 1: (name, layer, value)
        for index, (name, layer, value) in enumerate(segments)
        if value in present[layer]
    }

    def pieces(wanted: Collection[int]) -> Iterator[Piece]:
        for number in wanted:
            mask = layers[drawn[number][1]].array == drawn[number][2]
            if box := bounding_box(mask):
                yield Piece(number, box, mask[box].copy())

    return paint(layers[0], {number: segment[0] for number, segment in drawn.items()}, pieces, label_map)


def is_dicom(path: Path) -> bool:
    """Whether a label is read as DICOM, and so is best given its scan."""
    return volume_stem(path) is None or path.is_dir()


def _find_dicom(path: Path) -> Header | Series:
    """The one SEG or RTSTRUCT in a place, or else a series of images whose values are labels."""
    from medrot.io.dicom.series import choose, survey

    labels = survey(path).labels
    if len({label.sop_uid or label.file for label in labels}) > 1:
        raise InputError(f"{path}: holds {len(labels)} SEG or RTSTRUCT files; give one, such as {labels[0].file.path}")
    return labels[0] if labels else choose(path, ct=False)


def check_label(path: Path) -> None:
    """Raise at once all that the header alone can show."""
    (_find_dicom if is_dicom(path) else volume_files)(path)


def label_hash(path: Path) -> str:
    """Identifies the bytes that a label is read from."""
    if not is_dicom(path):
        return ScanFile(path).hash()
    from medrot.io.dicom.files import files_hash
    from medrot.io.dicom.series import Series

    found = _find_dicom(path)
    return found.file_hash() if isinstance(found, Series) else files_hash([found.file])


def load_label(path: PathLike, like: Volume | None = None, label_map: LabelMap | None = None) -> Volume:
    """Read a label map as uint8 (int16 with values past 255), placed on the grid of ``like`` if that is given.

    Args:
        path: a NIfTI, NRRD or MetaImage file, a DICOM SEG or RTSTRUCT, or a DICOM series of masks.
            Segment and ROI numbers are the values. An RTSTRUCT has no grid of its own, and needs ``like``.
        label_map: the label for each value or structure name, as ``{"Liver": 1, "GTV*": 2, "*": 0}``.
    """
    with reading(path := Path(path)):
        if not is_dicom(path):
            label = _from_volume_file(path, label_map)
        else:
            from medrot.io.dicom.drawings import read_drawing
            from medrot.io.dicom.pixels import read_series
            from medrot.io.dicom.series import Series

            if isinstance(found := _find_dicom(path), Series):
                label = _mapped(as_label(read_series(found, str(path), ct=False)), label_map)
            else:
                label = replace(read_drawing(found, like, label_map), source=str(path))
    return label if like is None else place(label, like)


def load_label_for(case: Case, like: Volume | None, labels: Mapping[Any, str] | None) -> Volume:
    """A case's label. Named structures, whose numbers are only the order of drawing, go by the names of ``labels``."""
    assert case.label
    label = load_label(case.label, like, case.label_map)
    if labels and label.names:
        with reading(case.label):
            assign(label.names, by_name(labels), f"the bundle ({', '.join(labels.values())})")
        return load_label(case.label, like, by_name(labels))
    return label


def load_known_label(case: Case, scan: Volume, labels: Mapping[Any, str], user: str) -> Volume:
    """A case's label in RAS order. It may hold only the values of ``labels``, which are all that ``user`` knows."""
    label = load_label_for(case, scan, labels).canonical()
    if unknown := sorted(set(label_counts(label.array)) - {int(value) for value in labels}):
        known = ", ".join(f"{value} ({name})" for value, name in labels.items())
        raise InputError(
            f"{case.label}: holds the value {unknown[0]}, but {user} knows only 0, {known}; "
            "say what each value is with --label-map"
        )
    return label
