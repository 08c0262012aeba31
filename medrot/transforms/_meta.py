"""Reading and setting a ``MetaTensor``'s geometry."""

from copy import deepcopy

import numpy as np
import torch
from monai.data import MetaTensor
from nibabel.orientations import io_orientation
from torch import Tensor

from medrot.transforms.resampling import Grid

LEFT_RIGHT, HEAD_FOOT = 0, 2


def grid_of(image: Tensor) -> Grid:
    """The grid of a (channels, x, y, z) ``MetaTensor``."""
    if not isinstance(image, MetaTensor):
        raise TypeError(
            f"expected a MetaTensor, whose affine gives spacing and orientation; got {type(image).__name__}"
        )
    if image.ndim != 4:
        raise ValueError(f"expected shape (channels, x, y, z), got {tuple(image.shape)}")
    if image.pending_operations:
        raise ValueError("lazy operations are pending; apply them first, or call this inside Compose")
    return Grid(image.affine.double().numpy(), tuple(image.shape[1:]))


def array_axis(image: Tensor, anatomical: int) -> int:
    """Which of the three spatial axes runs most nearly along ``LEFT_RIGHT`` or ``HEAD_FOOT``."""
    return int(np.flatnonzero(io_orientation(grid_of(image).affine)[:, 0] == anatomical)[0])


def plain(image: Tensor) -> Tensor:
    """The voxels alone. Operations on a ``MetaTensor`` copy its metadata each time."""
    return image.as_tensor() if isinstance(image, MetaTensor) else torch.as_tensor(image)


def with_meta(data: Tensor, like: Tensor, grid: Grid | None = None) -> Tensor:
    """``data`` with the metadata and history of ``like``, on its grid or on ``grid``."""
    if not isinstance(like, MetaTensor):
        return data
    out = MetaTensor(data, meta=dict(like.meta), applied_operations=deepcopy(like.applied_operations))
    if grid is not None:
        out.affine = torch.tensor(grid.affine)
    return out


def inside(mask: Tensor, image: Tensor) -> Tensor:
    """Where a one-channel mask on the image's grid is set: any label, or a probability of a half or more."""
    if tuple(mask.shape) != (1, *image.shape[1:]):
        raise ValueError(f"a mask of shape {tuple(mask.shape)} does not fit an image of shape {tuple(image.shape)}")
    both = isinstance(mask, MetaTensor) and isinstance(image, MetaTensor)
    if both and not np.allclose(grid_of(mask).affine, grid_of(image).affine, atol=0.05):
        raise ValueError("the mask and the image have different affines; read the mask with like=image")
    return plain(mask) >= 0.5 if mask.is_floating_point() else plain(mask).bool()
