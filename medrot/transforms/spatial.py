"""Invertible transforms that move a volume to another grid. Axes are found from the affine, never assumed."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data.utils import compute_shape_offset, zoom_affine
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import TraceKeys, ensure_tuple_rep
from nibabel.affines import voxel_sizes
from nibabel.orientations import inv_ornt_aff, io_orientation
from torch import Tensor

from medrot.io.volume import bounding_box, widened
from medrot.transforms._meta import HEAD_FOOT, array_axis, grid_of, inside, plain, with_meta
from medrot.transforms.resampling import Clip, Grid, extent, resample, unchanged

type Modes = str | Sequence[str | None] | None
_LABEL_WORDS = ("label", "mask", "seg")


def _holds_labels(image: Tensor) -> bool:
    return not image.is_floating_point() and image.dtype != torch.int16


class Regrid(InvertibleTransform):
    """Base of the transforms here: a subclass names the target grid.

    Args:
        mode: see ``resample``. By default "label" for integer types other than int16, else ``default_mode``.
    """

    default_mode = "area"
    fill: float | None = None

    def __init__(self, mode: str | None = None) -> None:
        self.mode = mode

    def target(self, image: Tensor) -> Grid:
        """The grid that ``image`` moves to."""
        raise NotImplementedError

    def mode_for(self, image: Tensor, mode: str | None) -> str:
        """The interpolation that ``image`` gets."""
        return mode or self.mode or ("label" if _holds_labels(image) else self.default_mode)

    def __call__(self, image: Tensor, mode: str | None = None, clip: Clip = unchanged) -> Tensor:
        source, target = grid_of(image), self.target(image)
        mode = self.mode_for(image, mode)
        out = with_meta(resample(plain(image), source, target, mode, self.fill, clip=clip), image, target)
        return self.traced(out, source, mode)

    def traced(self, out: Tensor, source: Grid, mode: str) -> Tensor:
        """Record the way back. It is never cubic, which would push probabilities out of 0..1."""
        back = "linear" if mode == "cubic" else mode  # under the name "mode", which Invertd may rewrite
        self.push_transform(out, orig_size=source.shape, extra_info={"affine": source.affine.tolist(), "mode": back})
        return out

    def inverse(self, image: Tensor) -> Tensor:
        """Back onto the original grid. What was cropped away comes back as the lowest value, or label 0."""
        image = with_meta(plain(image), image)
        record = self.pop_transform(image)
        back = record[TraceKeys.EXTRA_INFO]
        grid = Grid(np.array(back["affine"]), tuple(int(size) for size in record[TraceKeys.ORIG_SIZE]))
        mode = "label" if _holds_labels(image) else back["mode"]
        if mode == "label" and image.is_floating_point() and plain(image).frac().any():  # probabilities
            mode = "linear"
        return with_meta(resample(plain(image), grid_of(image), grid, mode), image, grid)


class Resample(Regrid):
    """Resample to a voxel size: by default the 1 mm cubic interpolation of Katzmann et al. (2019), Appendix A.

    The grid is that of MONAI's ``Spacing``: the scan's own axes and first voxel, with any shear taken out.

    Args:
        spacing_mm: one size, or one for each axis.
        upright: give a centred grid in RAS order instead, turned to the patient's axes if the scan's are more
            than 5 degrees off. ``spacing_mm`` is then (left-right, back-front, foot-head).

    Example:
        >>> import torch
        >>> from monai.data import MetaTensor
        >>> scan = MetaTensor(torch.zeros(1, 11, 11, 5), affine=torch.diag(torch.tensor([0.8, 0.8, 2.5, 1])))
        >>> Resample()(scan).shape
        torch.Size([1, 9, 9, 11])
    """

    default_mode = "cubic"

    def __init__(
        self, spacing_mm: float | Sequence[float] = 1.0, mode: str | None = None, upright: bool = False
    ) -> None:
        super().__init__(mode)
        self.spacing_mm, self.upright = np.array(ensure_tuple_rep(spacing_mm, 3), float), upright
        if not (self.spacing_mm > 0).all():
            raise ValueError(f"spacing_mm must be positive, got {spacing_mm}")

    def target(self, image: Tensor) -> Grid:
        affine, shape = grid_of(image)
        if self.upright:
            return self._upright(affine, shape)
        axes = affine[:3, :3] / voxel_sizes(affine)
        if np.allclose(axes.T @ axes, np.eye(3), atol=2e-3):  # square, but for a header's rounding
            scale = self.spacing_mm / voxel_sizes(affine)
            return grid_of(image).remapped(scale, (0, 0, 0), np.round((np.array(shape) - 1) / scale + 1))
        square = zoom_affine(affine, self.spacing_mm, diagonal=False)
        size, square[:3, 3] = compute_shape_offset(shape, affine, square)
        return Grid(square, tuple(map(int, size)))

    def _upright(self, affine: np.ndarray, shape: tuple[int, ...]) -> Grid:
        ras = affine @ inv_ornt_aff(io_orientation(affine), shape)
        axes = ras[:3, :3] / voxel_sizes(ras)
        target = np.eye(4)
        target[:3, :3] = (axes if axes.diagonal().min() > np.cos(np.radians(5)) else np.eye(3)) * self.spacing_mm
        low, high = extent(np.linalg.inv(target) @ affine, [-0.5] * 3, np.array(shape) - 0.5)
        size = np.maximum(np.ceil(high - low - 0.01), 1)
        return Grid(target, ()).remapped((1, 1, 1), (low + high - (size - 1)) / 2, size)


class _InPlane(Regrid):
    def __init__(self, size: int | Sequence[int], mode: str | None) -> None:
        super().__init__(mode)
        self.size = ensure_tuple_rep(size, 2)
        if min(self.size) < 1:
            raise ValueError(f"size must be positive, got {size}")

    def shapes(self, image: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The image's shape, and that with ``size`` in the axial plane."""
        axis = array_axis(image, HEAD_FOOT)
        return np.array(image.shape[1:]), np.insert(self.size, axis, image.shape[1 + axis])


class PadOrCrop(_InPlane):
    """Pad or crop each axial slice about its centre, to 512 x 512 by default. No voxel is interpolated.

    Args:
        fill: what to pad with. By default the image's lowest value, which is air in a CT, and 0 in a label map.
    """

    default_mode = "nearest"

    def __init__(self, size: int | Sequence[int] = 512, fill: float | None = None) -> None:
        super().__init__(size, None)
        self.fill = fill

    def target(self, image: Tensor) -> Grid:
        old, new = self.shapes(image)
        return grid_of(image).remapped((1, 1, 1), np.trunc((old - new) / 2), new)


class ResizeSlices(_InPlane):
    """Resize each axial slice over the same field of view, to 256 x 256 by default, averaging as it shrinks."""

    def __init__(self, size: int | Sequence[int] = 256, mode: str | None = None) -> None:
        super().__init__(size, mode)

    def target(self, image: Tensor) -> Grid:
        old, new = self.shapes(image)
        return grid_of(image).remapped(old / new, (old / new - 1) / 2, new)


class _Regridd(MapTransform, InvertibleTransform):
    """Applies one ``Regrid`` to several keys. With no mode given, a key with label, mask or seg in it holds labels."""

    def __init__(self, keys: KeysCollection, regrid: Regrid, mode: Modes, allow_missing_keys: bool) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.regrid = regrid
        self.modes = [
            given or ("label" if any(word in str(key).lower() for word in _LABEL_WORDS) else None)
            for key, given in zip(self.keys, ensure_tuple_rep(mode, len(self.keys)), strict=True)
        ]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.regrid(data[key], mode) for key, mode in self.key_iterator(data, self.modes)}}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.regrid.inverse(data[key]) for key in self.key_iterator(data)}}


class Resampled(_Regridd):
    """Dictionary form of ``Resample``. ``mode`` is one for all keys or one each; label keys are never blurred."""

    def __init__(
        self,
        keys: KeysCollection,
        spacing_mm: float | Sequence[float] = 1.0,
        mode: Modes = None,
        upright: bool = False,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, Resample(spacing_mm, upright=upright), mode, allow_missing_keys)


class PadOrCropd(_Regridd):
    """Dictionary form of ``PadOrCrop``. Label keys are padded with 0, whatever ``fill`` is."""

    def __init__(
        self,
        keys: KeysCollection,
        size: int | Sequence[int] = 512,
        fill: float | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, PadOrCrop(size, fill), None, allow_missing_keys)


class ResizeSlicesd(_Regridd):
    """Dictionary form of ``ResizeSlices``."""

    def __init__(
        self,
        keys: KeysCollection,
        size: int | Sequence[int] = 256,
        mode: Modes = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, ResizeSlices(size), mode, allow_missing_keys)


class CropToMask(Regrid):
    """Crop to a mask's bounding box and a margin, without copying. An empty mask leaves the image whole."""

    def __init__(self, margin_mm: float = 0.0) -> None:
        super().__init__("nearest")
        self.margin_mm = margin_mm

    def box(self, mask: Tensor, image: Tensor) -> list[slice]:
        """The spatial slices to keep."""
        affine, shape = grid_of(image)
        box = bounding_box(inside(mask, image)[0].cpu().numpy()) or [slice(0, size) for size in shape]
        return list(widened(box, np.ceil(self.margin_mm / voxel_sizes(affine) - 1e-3).astype(int)))

    def crop(self, image: Tensor, box: Sequence[slice]) -> Tensor:
        """Crop to a box from ``box``."""
        source, part = grid_of(image), plain(image)[:, *box]
        out = with_meta(part, image, source.remapped((1, 1, 1), [side.start for side in box], part.shape[1:]))
        return self.traced(out, source, "nearest")

    def __call__(self, image: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return self.crop(image, self.box(mask, image))


class CropToMaskd(_Regridd):
    """Dictionary form of ``CropToMask``."""

    regrid: CropToMask

    def __init__(
        self, keys: KeysCollection, mask_key: str, margin_mm: float = 0.0, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, CropToMask(margin_mm), None, allow_missing_keys)
        self.mask_key = mask_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        box = self.regrid.box(data[self.mask_key], data[self.first_key(dict(data))])
        return {**data, **{key: self.regrid.crop(data[key], box) for key in self.key_iterator(data)}}
