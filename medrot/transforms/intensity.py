"""Transforms that change values and leave every voxel in its place."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform, Transform
from torch import Tensor

from medrot.transforms._meta import HEAD_FOOT, array_axis, inside, plain, with_meta


class ClipHU(Transform):
    """Clip to a window of whole Hounsfield units. An int16 scan stays int16."""

    def __init__(self, window_hu: Sequence[int]) -> None:
        self.low, self.high = window_hu

    def __call__(self, image: Tensor) -> Tensor:
        return with_meta(plain(image).clamp(self.low, self.high), image)


class MaskLiver(Transform):
    """Set everything outside a mask (any label, so liver with its lesions) to ``fill``, by default air."""

    def __init__(self, fill: float = -1000) -> None:
        self.fill = fill

    def __call__(self, image: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return with_meta(torch.where(inside(mask, image), plain(image), self.fill), image)


class EqualizeHistogram(Transform):
    """Replace each value by the share of values that are no higher: float32 in (0, 1], with no binning.

    With a mask, only its voxels are counted, and all others become 0.

    Args:
        per_slice: a histogram for each axial slice, as we read Katzmann et al. (2019), Appendix A.2,
            or one for the volume. A (channels, height, width) image is one slice.

    Example:
        >>> EqualizeHistogram()(torch.tensor([[[30.0, 500.0], [30.0, -20.0]]]))
        tensor([[[0.7500, 1.0000],
                 [0.7500, 0.2500]]])
    """

    def __init__(self, per_slice: bool = True) -> None:
        self.per_slice = per_slice

    def __call__(self, image: Tensor, mask: Tensor | None = None) -> Tensor:
        values = plain(image).detach().cpu().numpy()
        counted = np.broadcast_to(True if mask is None else inside(mask, image).cpu().numpy(), values.shape)
        out = np.zeros_like(values, np.float32)
        parts = [values, counted, out]
        if self.per_slice and image.ndim == 4:
            parts = [np.moveaxis(part, 1 + array_axis(image, HEAD_FOOT), 1) for part in parts]
        else:
            parts = [part[:, None] for part in parts]
        for index in np.ndindex(parts[0].shape[:2]):
            piece, where, result = (part[index] for part in parts)
            _, rank, counts = np.unique(piece[where], return_inverse=True, return_counts=True)
            result[where] = counts.cumsum()[rank] / rank.size
        return with_meta(torch.from_numpy(out).to(plain(image).device), image)


def _level(image: Tensor, mask: Tensor, percentile: float) -> float:
    organ = plain(image).detach().cpu().numpy()[:, inside(mask, image)[0].cpu().numpy()]
    return float(np.percentile(organ, percentile)) if organ.size else 0.0


class CentreOnOrgan(Transform):
    """``(HU - the organ's own level) / scale_hu``, so that contrast phases look alike.

    The level is a high percentile inside the mask, which large dark lesions hardly move. With an empty mask it is 0.
    """

    def __init__(self, percentile: float = 70, scale_hu: float = 50) -> None:
        self.percentile, self.scale_hu = percentile, scale_hu

    def __call__(self, image: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return with_meta((plain(image) - _level(image, mask, self.percentile)) / self.scale_hu, image)


class ScaleToOrgan(Transform):
    """0 at ``zero_hu`` and 1 at the organ's own level, as for ``CentreOnOrgan``. Padding then looks like fat or air.

    Args:
        least_hu: a lower level counts as this one, so that a fatty organ's noise is not blown up.
    """

    def __init__(self, zero_hu: float = -40, percentile: float = 70, least_hu: float = 40) -> None:
        self.zero_hu, self.percentile, self.least_hu = zero_hu, percentile, least_hu

    def __call__(self, image: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        level = max(_level(image, mask, self.percentile), self.least_hu)
        return with_meta((plain(image) - self.zero_hu) / (level - self.zero_hu), image)


class _Mapped(MapTransform):
    """Applies an array transform to each key, with the mask under ``mask_key`` if that is given."""

    def __init__(
        self, keys: KeysCollection, transform: Callable[..., Tensor], mask_key: str | None, allow_missing_keys: bool
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform, self.mask_key = transform, mask_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        mask = () if self.mask_key is None else (data[self.mask_key],)
        return {**data, **{key: self.transform(data[key], *mask) for key in self.key_iterator(data)}}


class ClipHUd(_Mapped):
    """Dictionary form of ``ClipHU``."""

    def __init__(self, keys: KeysCollection, window_hu: Sequence[int], allow_missing_keys: bool = False) -> None:
        super().__init__(keys, ClipHU(window_hu), None, allow_missing_keys)


class MaskLiverd(_Mapped):
    """Dictionary form of ``MaskLiver``."""

    def __init__(
        self, keys: KeysCollection, mask_key: str, fill: float = -1000, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, MaskLiver(fill), mask_key, allow_missing_keys)


class EqualizeHistogramd(_Mapped):
    """Dictionary form of ``EqualizeHistogram``."""

    def __init__(
        self,
        keys: KeysCollection,
        mask_key: str | None = None,
        per_slice: bool = True,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, EqualizeHistogram(per_slice), mask_key, allow_missing_keys)


class ScaleToOrgand(_Mapped):
    """Dictionary form of ``ScaleToOrgan``."""

    def __init__(
        self, keys: KeysCollection, mask_key: str, zero_hu: float = -40, percentile: float = 70, least_hu: float = 40,
        allow_missing_keys: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(keys, ScaleToOrgan(zero_hu, percentile, least_hu), mask_key, allow_missing_keys)


class CentreOnOrgand(_Mapped):
    """Dictionary form of ``CentreOnOrgan``."""

    def __init__(
        self,
        keys: KeysCollection,
        mask_key: str,
        percentile: float = 70,
        scale_hu: float = 50,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, CentreOnOrgan(percentile, scale_hu), mask_key, allow_missing_keys)
