"""Preprocessed scans on disk, keyed by the files' content and the settings, so that none is ever stale."""

import math
import mmap
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from medrot.errors import InputError
from medrot.inference.bundle import Bundle
from medrot.inference.segmenter import NoOrgan, apply_steps
from medrot.io import Case, Volume
from medrot.io.files import PathLike, atomic, make_folder, read_json, value_hash, write_json
from medrot.io.labels import label_hash, load_known_label
from medrot.io.scans import ScanFile
from medrot.io.tensors import to_tensor
from medrot.io.volume import select_labels
from medrot.transforms._meta import plain, with_meta

FORMAT = 1  # part of every key: raise it when a transform's result changes
PREPARED = "prepared.json"
_SLAB = 32


def is_prepared(folder: Path) -> bool:
    """Whether `medrot prepare` wrote this folder."""
    return (folder / PREPARED).is_file()


@dataclass(frozen=True)
class Prepared:
    """One scan as the network sees it.

    Attributes:
        file: float16 (slices, channels, x, y); the last ``targets`` channels are the share of each voxel that
            is each target.
        scan_hash: the content hash of the scan it came from.
    """

    file: Path
    scan_hash: str
    targets: int = 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Parsing the header for each sample would take a tenth of its time."""
        return np.load(self.file, mmap_mode="r").shape

    def slices(self) -> np.ndarray:
        """The array, mapped into memory and not read."""
        with self.file.open("rb") as stream:
            whole = np.frombuffer(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), np.float16)
        return whole[-math.prod(self.shape) :].reshape(self.shape)


class Source:
    """A case's files, read when first needed and then once. Its label must have the values that ``bundle`` expects."""

    def __init__(self, case: Case, bundle: Bundle) -> None:
        assert case.image
        self.case, self.bundle, self.file = case, bundle, ScanFile(case.image, case.series)
        self.identity: list[Any] = [self.file.hash(), case.label and label_hash(case.label)]
        self.identity += [sorted(case.label_map.items())] if case.label and case.label_map else []
        self._volumes: tuple[Volume, Volume | None] | None = None
        self._scan_hash = ""

    def volumes(self) -> tuple[Volume, Volume | None]:
        """The scan and any label, in RAS order."""
        if self._volumes is None:
            scan, allowed = self.file.load_canonical(), self.bundle.config["label_values"]
            label = load_known_label(self.case, scan, allowed, self.bundle.name) if self.case.label else None
            self._volumes = scan.canonical(), label
        return self._volumes

    def scan_hash(self) -> str:
        """The scan's content hash."""
        self._scan_hash = self._scan_hash or self.volumes()[0].content_hash()
        return self._scan_hash


class Store:
    """Runs a bundle's preprocessing on cases, once each. A folder that `medrot prepare` wrote has its store inside."""

    def __init__(self, folder: PathLike, bundle: Bundle) -> None:
        self.folder = make_folder(Path(folder, ".store") if is_prepared(Path(folder)) else folder)
        self.bundle, self.settings = bundle, settings_of(bundle)
        self.preprocessing, self.allowed = bundle.build("preprocessing", "label_values")
        self.targets = bundle.targets()

    def key(self, source: Source) -> str:
        """Identifies what ``preprocess`` gives."""
        earlier = [] if source.case.label else self.bundle.stages()[1:]
        return value_hash([self.settings, *source.identity, *(stage.fingerprint() for stage in earlier)])

    def preprocess(self, source: Source) -> dict[str, Any] | None:
        """The pipeline's entries. None if the bundle looks only inside an organ that the case lacks."""
        scan, label = source.volumes()
        data: dict[Any, Any] = {"image": to_tensor(scan)}
        if label is not None:
            masks = {"label": self.targets}
            if self.bundle.config.get("first_stage"):  # trained inside the reference organ
                masks["organ"] = [[int(value) for value in self.allowed]]
            for name, regions in masks.items():
                channels = [select_labels(label.array, values).view(np.uint8).T for values in regions]
                stacked = np.stack(channels) if len(channels) > 1 else channels[0][None]
                data[name] = with_meta(torch.from_numpy(stacked).permute(0, 3, 2, 1), data["image"])
        try:
            return apply_steps(self.preprocessing.transforms, data)
        except NoOrgan:
            return None
        except InputError as error:
            raise InputError(f"{source.case.image}: {error}") from error

    def prepare(self, source: Source, data: dict[str, Any] | None = None) -> Prepared | None:
        """The stored labelled case, made now if need be, from ``data`` if the caller has preprocessed it."""
        file, record = (self.folder / f"{self.key(source)}{suffix}" for suffix in (".npy", ".json"))
        if not (file.is_file() and record.is_file()):
            if (data := data or self.preprocess(source)) is None:
                return None
            _write_slices(file, plain(data["image"]), plain(data["label"]))
            write_json(record, {"format": FORMAT, "scan_hash": source.scan_hash()})
        return Prepared(file, read_json(record)["scan_hash"], len(self.targets))


def settings_of(bundle: Bundle) -> list[Any]:
    """Identifies all in a bundle that its preprocessed scans depend on."""
    return [FORMAT, bundle.settings_hash("preprocessing", "label_values", "regions", "target")]


def _write_slices(file: Path, image: torch.Tensor, label: torch.Tensor) -> None:
    channels, width, height, count = image.shape
    with atomic(file) as partial, partial.open("wb") as stream:
        header = {
            "descr": np.dtype(np.float16).str,
            "fortran_order": False,
            "shape": (count, channels + len(label), width, height),
        }
        np.lib.format.write_array_header_1_0(stream, header)
        for start in range(0, count, _SLAB):
            parts = [part[..., start : start + _SLAB].permute(3, 0, 1, 2).half() for part in (image, label)]
            stream.write(torch.cat(parts, 1).contiguous().numpy().data)
