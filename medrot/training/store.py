"""Preprocessed scans on disk, keyed by the files' content and the settings, so that none is ever stale."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from medrot.errors import InputError
from medrot.inference.bundle import Bundle
from medrot.inference.segmenter import apply_steps
from medrot.io import Case, Volume, load_label, load_scan
from medrot.io.files import PathLike, atomic, file_hash, make_folder, read_json, value_hash, write_json
from medrot.io.tensors import to_tensor
from medrot.io.volume import label_counts, select_labels
from medrot.transforms._meta import plain

FORMAT = 1  # part of every key: raise it when a transform's result changes


@dataclass(frozen=True)
class Prepared:
    """One scan as the network sees it.

    Attributes:
        file: float16 (slices, channels, x, y); the last channel is the share of each voxel that is the target.
        scan_hash: the content hash of the scan it came from.
    """

    file: Path
    scan_hash: str

    def slices(self) -> np.ndarray:
        """The array, mapped into memory and not read."""
        return np.load(self.file, mmap_mode="r")


def read_labelled(case: Case, bundle: Bundle) -> tuple[Volume, Volume]:
    """A case's scan and label map, checked against the values that the bundle expects."""
    assert case.image and case.label
    scan, allowed = load_scan(case.image), bundle.config["label_values"]
    label = load_label(case.label, like=scan)
    if unknown := sorted(set(label_counts(label.array)) - {int(value) for value in allowed}):
        known = ", ".join(f"{value} ({name})" for value, name in allowed.items())
        raise InputError(f"{case.label}: holds the value {unknown[0]}, but {bundle.name} knows only 0, {known}")
    return scan, label


class Store:
    """Runs a bundle's preprocessing on labelled cases, once each."""

    def __init__(self, folder: PathLike, bundle: Bundle) -> None:
        self.folder, self.bundle = make_folder(folder), bundle
        self.settings = [FORMAT, bundle.settings_hash("preprocessing", "label_values", "regions", "target")]
        self.preprocessing, self.allowed, self.regions = bundle.build("preprocessing", "label_values", "regions")
        if bundle.config["target"] not in self.regions:
            raise InputError(f"the target of {bundle.name} must be one of its regions: {', '.join(self.regions)}")

    def prepare(self, case: Case) -> Prepared | None:
        """The stored case, made now if need be. None if the bundle looks only inside an organ that it lacks."""
        assert case.image and case.label
        key = value_hash([self.settings, file_hash(case.image), file_hash(case.label)])
        file, record = self.folder / f"{key}.npy", self.folder / f"{key}.json"
        if not (file.is_file() and record.is_file()):
            scan, label = (volume.canonical() for volume in read_labelled(case, self.bundle))
            masks = {"label": self.regions[self.bundle.config["target"]]}
            if self.bundle.config.get("first_stage"):  # trained inside the reference organ
                masks["organ"] = [int(value) for value in self.allowed]
                if not label.array.any():
                    return None
            data = {
                name: to_tensor(replace(label, array=select_labels(label.array, values).view(np.uint8)))
                for name, values in masks.items()
            }
            data = apply_steps(self.preprocessing, {"image": to_tensor(scan), **data})  # type: ignore[dict-item]
            stacked = torch.cat([plain(data["image"]).half(), plain(data["label"]).half()]).permute(3, 0, 1, 2)
            with atomic(file) as partial:
                np.save(partial, stacked.contiguous().numpy())
            write_json(record, {"format": FORMAT, "scan_hash": scan.content_hash()})
        return Prepared(file, read_json(record)["scan_hash"])
