"""Mirroring a patient, whichever array axis runs left to right."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import InvertibleTransform, MapTransform, RandomizableTransform
from monai.utils import TraceKeys
from torch import Tensor

from medrot.transforms._meta import LEFT_RIGHT, array_axis, plain, with_meta


class LeftRightFlip(InvertibleTransform):
    """Swap the patient's left and right. The affine stays as it is, so a later ``Orientation`` does not undo this."""

    def __call__(self, image: Tensor, flip: bool = True) -> Tensor:
        axes = [1 + array_axis(image, LEFT_RIGHT)] if flip else []
        out = with_meta(plain(image).flip(axes), image)
        self.push_transform(out, extra_info={"axes": axes})
        return out

    def inverse(self, image: Tensor) -> Tensor:
        image = with_meta(plain(image), image)
        axes = self.pop_transform(image)[TraceKeys.EXTRA_INFO]["axes"]
        return with_meta(plain(image).flip(axes), image)


class RandLeftRightFlip(RandomizableTransform, LeftRightFlip):
    """``LeftRightFlip`` with probability ``prob``."""

    def __init__(self, prob: float = 0.5) -> None:
        RandomizableTransform.__init__(self, prob)

    def __call__(self, image: Tensor) -> Tensor:  # type: ignore[override]
        self.randomize(None)
        return LeftRightFlip.__call__(self, image, self._do_transform)


class LeftRightFlipd(MapTransform, InvertibleTransform):
    """Dictionary form of ``LeftRightFlip``."""

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.flipper = LeftRightFlip()

    def __call__(self, data: Mapping[Hashable, Any], flip: bool = True) -> dict[Hashable, Any]:
        return {**data, **{key: self.flipper(data[key], flip) for key in self.key_iterator(data)}}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.flipper.inverse(data[key]) for key in self.key_iterator(data)}}


class RandLeftRightFlipd(RandomizableTransform, LeftRightFlipd):
    """Dictionary form of ``RandLeftRightFlip``: all keys are flipped, or none."""

    def __init__(self, keys: KeysCollection, prob: float = 0.5, allow_missing_keys: bool = False) -> None:
        LeftRightFlipd.__init__(self, keys, allow_missing_keys)
        RandomizableTransform.__init__(self, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:  # type: ignore[override]
        self.randomize(None)
        return LeftRightFlipd.__call__(self, data, self._do_transform)
