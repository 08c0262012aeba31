"""A bundle's pipeline, or an ensemble's, run on one scan."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from medrot.errors import InputError
from medrot.inference.blending import OnScanGrid, Reader, decide
from medrot.inference.bundle import Bundle
from medrot.inference.postprocessing import AddLesionsd, MergeLabelsd, ToScanGridd
from medrot.inference.slabs import SlabInferer, Stream
from medrot.io import Volume
from medrot.io.bundles import first_stage_folder
from medrot.io.tensors import to_tensor
from medrot.transforms._meta import grid_of, plain, with_meta
from medrot.transforms.composed import compose_geometry


class NoOrgan(Exception):
    """Ends a pipeline early: there is nothing for it to look into."""


def choose_device(name: str | None) -> torch.device:
    """The named device; by default CUDA where there is one, else the CPU. Each ``torchrun`` process has its own GPU."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        name = f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used here ({str(error).splitlines()[0]})") from error


def apply_steps(steps: Sequence[Any], data: Mapping[Hashable, Any]) -> Any:
    """Run the steps of a ``Compose``, which would itself bury each error under one of its own."""
    for step in compose_geometry(steps):
        data = step(data)
    return data


class _Member:
    """One bundle's pipeline, built."""

    def __init__(self, bundle: Bundle, device: torch.device) -> None:
        self.bundle, self.device, self.network = bundle, device, bundle.network().to(device)
        self.preprocessing, self.inferer, postprocessing = bundle.build("preprocessing", "inferer", "postprocessing")
        self.steps = list(postprocessing.transforms)

    def _checked(self, logits: Tensor) -> Tensor:
        if not logits.isfinite().all():
            raise RuntimeError(f"the network of {self.bundle.root} gave NaN or infinite values")
        return logits.cpu()

    def run(self, entries: Mapping[Hashable, Any], steps: int | None = None) -> Any:
        """The entries after so many steps of the postprocessing, by default all."""
        own = {key: value for key, value in entries.items() if key != "organ" or self.bundle.config.get("first_stage")}
        data = apply_steps(self.preprocessing.transforms, own)
        inputs = plain(data["image"]).to(self.device)
        if isinstance(self.inferer, SlabInferer):
            data["pred"] = Stream(grid_of(data["image"]), map(self._checked, self.inferer.stream(inputs, self.network)))
        else:
            data["pred"] = with_meta(self._checked(self.inferer(inputs[None], self.network)[0]), data["image"])
        return apply_steps(self.steps[:steps], data)

    def to_scan_grid(self) -> int:
        """The step at which probabilities become a mask."""
        if found := [index for index, step in enumerate(self.steps) if isinstance(step, ToScanGridd)]:
            return found[0]
        raise InputError(f"{self.bundle.root}: its postprocessing has no ToScanGridd, so it cannot join an ensemble")

    def reader(self, entries: Mapping[Hashable, Any]) -> Reader:
        """Its labels' probabilities, on which its own threshold lies at a half."""
        data = self.run(entries, self.to_scan_grid())
        read, threshold = OnScanGrid(data["pred"], grid_of(data["scan"])), self.steps[self.to_scan_grid()].threshold
        organs = [plain(data[step.organ_key]) for step in self.steps if isinstance(step, AddLesionsd)]

        def probabilities(slices: slice) -> Tensor | None:
            found = read(slices)
            if found is not None and threshold != 0.5:
                found = found / (threshold + (1 - 2 * threshold) * found.sum(0)) * (1 - threshold)
            if not organs:
                return found
            inside = organs[0][..., slices].float()
            lesion = inside * (0 if found is None else found)
            return torch.cat([inside - lesion, lesion])

        return probabilities


def check_ensemble(bundles: Sequence[Bundle]) -> None:
    """Bundles can be averaged if their labels mean the same."""
    for other in bundles[1:]:
        if other.labels != bundles[0].labels:
            ours, theirs = (", ".join(bundle.labels.values()) for bundle in (bundles[0], other))
            raise InputError(
                f"{bundles[0].root} finds {ours}, but {other.root} {theirs}; an ensemble needs equal labels"
            )


class Segmenter:
    """Builds the pipeline of a bundle, or of each in an ensemble, once, and segments scans with it.

    An ensemble averages its members' probabilities on the scan's grid, and ends with the first member's last steps.
    Cascades share the organ that the ensemble of their first stages finds.
    """

    def __init__(self, bundles: Bundle | Sequence[Bundle], device: str | None = None) -> None:
        bundles = [bundles] if isinstance(bundles, Bundle) else bundles
        check_ensemble(bundles)
        self.device = choose_device(device)
        self.members = [_Member(bundle, self.device) for bundle in bundles]

    @cached_property
    def _first_stages(self) -> Segmenter | None:
        stages = [stage for member in self.members if (stage := member.bundle.first_stage())]
        return Segmenter(stages, str(self.device)) if stages else None

    def _averaged(self, entries: Mapping[Hashable, Any]) -> Tensor:
        image, readers = entries["scan"], [one.reader(entries) for one in self.members]
        mask, first = with_meta(decide(readers, image.shape[1:], 0.5), image), self.members[0]
        rest = [step for step in first.steps[first.to_scan_grid() + 1 :] if not isinstance(step, AddLesionsd)]
        return apply_steps([*rest, MergeLabelsd(max(first.bundle.labels))], {**entries, "pred": mask})["pred"]

    def predict(self, image: Tensor, organ: Tensor | None = None) -> Tensor:
        """The uint8 mask of a (1, x, y, z) ``MetaTensor`` of Hounsfield units in RAS order, on the same grid."""
        entries: dict[Hashable, Any] = {"image": image, "scan": image}
        if organ is not None:
            entries |= {"organ": organ, "given_organ": organ}
        elif self._first_stages:
            entries["organ"] = self._first_stages.organ(image)
        with torch.no_grad():
            try:
                return self._averaged(entries) if self.members[1:] else self.members[0].run(entries)["pred"]
            except NoOrgan:
                return with_meta(torch.zeros_like(plain(image), dtype=torch.uint8), image)

    def organ(self, image: Tensor) -> Tensor:
        """As ``predict``, with 1 for every label."""
        return MergeLabelsd(1)({"pred": self.predict(image)})["pred"]

    def __call__(self, scan: Volume, organ: Volume | None = None) -> np.ndarray:
        """The uint8 mask of ``scan``, in its own axis order. ``organ``, on that grid, stands in for the first stage."""
        ras = scan.canonical()
        given = None if organ is None else to_tensor(replace(organ, array=(organ.array > 0).view(np.uint8)).canonical())
        mask = plain(self.predict(to_tensor(ras), given))[0].numpy()
        return replace(ras, array=mask).turned_like(scan.affine).array


class FirstStaged(Transform):
    """A cascade's first step: puts another bundle's mask of "image" under "organ", unless one is there already.

    The same mask stays under "scan_organ", for the postprocessing. An empty one ends the pipeline.

    Args:
        bundle_root: the folder of the bundle that this step belongs to.
        first_stage: a folder inside it, or the name of a shipped bundle.
    """

    def __init__(self, bundle_root: str, first_stage: str) -> None:
        self.folder = first_stage_folder(bundle_root, first_stage)

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(Bundle.open(self.folder))

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        organ = data.get("organ")
        if organ is None:
            organ = self.segmenter.organ(data["image"])
        if not plain(organ).numpy().any():
            raise NoOrgan
        return {**data, "organ": organ, "scan_organ": organ}
