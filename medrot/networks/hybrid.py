"""Hybrid rotation-invariant convolution layers (Katzmann et al., 2019, Section 2.2)."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medrot.networks._hybrid_op import fused_hybrid_conv2d
from medrot.networks.definition import plain_hybrid_conv2d

Size = int | Sequence[int]


@torch.jit.unused
def kernel_applies(images: Tensor, weight: Tensor) -> bool:
    """For eager float32 on the CPU."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return images.is_cpu and weight.is_cpu and images.dtype == weight.dtype == torch.float32


_fused = torch.jit.unused(fused_hybrid_conv2d)


def hybrid_conv2d(
    images: Tensor, weight: Tensor, bias: Tensor, plain: int, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """``plain_hybrid_conv2d``, by the fused kernel for eager float32 on the CPU and by the definition otherwise."""
    if images.dim() != 4 or images.shape[1] != weight.shape[1]:
        raise ValueError(f"expected input of shape (batch, {weight.shape[1]}, height, width), got {images.shape}")
    for axis in range(2):
        if images.shape[2 + axis] + 2 * padding[axis] <= (weight.shape[2 + axis] - 1) * dilation[axis]:
            raise ValueError(f"input of shape {images.shape} is smaller than the kernel, even when padded")
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript drops a branch only under this exact test
        if kernel_applies(images, weight):
            return _fused(images, weight, bias, plain, stride, padding, dilation)
    return plain_hybrid_conv2d(images, weight, bias, plain, stride, padding, dilation)


def _pair(name: str, value: Size, least: int) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or any(int(part) != part or part < least for part in pair):
        raise ValueError(f"{name} must be one or two whole numbers of at least {least}, got {value!r}")
    return int(pair[0]), int(pair[1])


class HybridConv2d(nn.Module):
    """A stand-in for ``nn.Conv2d``, half of whose filters turn with each patch.

    Of ``out_channels`` = n maps, the first n/2 (rounded up) come from plain filters, the last two are the sine
    and cosine of the patch's angle, and those between come from rotated filters. A 1 x 1 kernel, or n under 4,
    gives a plain convolution. ``weight`` holds the plain filters, then the rotated ones.

    Arguments are those of ``nn.Conv2d``, with odd kernel sizes, ``groups=1`` and zero padding, and:

    Args:
        rotated_bias: whether ``bias`` covers the rotated filters too.
        channels_last: False copies the maps into the standard memory order, which ``Tensor.view`` needs.

    Example:
        >>> layer = HybridConv2d(3, 16, kernel_size=3, padding=1)
        >>> layer(torch.rand(2, 3, 32, 32)).shape, layer.plain_filters, layer.rotated_filters
        (torch.Size([2, 16, 32, 32]), 8, 6)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        rotated_bias: bool = True,
        channels_last: bool = True,
    ) -> None:
        super().__init__()
        self.channels_last = channels_last
        self.in_channels, self.out_channels = _pair("in_channels and out_channels", (in_channels, out_channels), 1)
        self.kernel_size = _pair("kernel_size", kernel_size, 1)
        self.stride, self.dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, so that a patch has a centre to turn about; got {kernel_size}")
        if groups != 1 or padding_mode != "zeros":
            raise ValueError(f"only groups=1 and padding_mode='zeros' are supported, got {groups} and {padding_mode!r}")
        if isinstance(padding, str):
            if padding != "valid" and (padding != "same" or self.stride != (1, 1)):
                raise ValueError(f"padding must be numbers, 'valid', or 'same' with stride 1; got {padding!r}")
            padding = [k // 2 * d * (padding == "same") for k, d in zip(self.kernel_size, self.dilation, strict=True)]
        self.padding = _pair("padding", padding, 0)
        self.plain_filters, self.rotated_filters, self.angle_maps = self._split()
        filters = self.plain_filters + self.rotated_filters
        self.weight = nn.Parameter(torch.empty(filters, in_channels, *self.kernel_size, device=device, dtype=dtype))
        biases = filters if rotated_bias else self.plain_filters
        self.bias = nn.Parameter(torch.empty(biases, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def _split(self) -> tuple[int, int, bool]:
        """The number of plain and of rotated filters, and whether the angle's two maps follow."""
        if self.out_channels < 4 or self.kernel_size == (1, 1):
            return self.out_channels, 0, False
        return self.out_channels - self.out_channels // 2, self.out_channels // 2 - 2, True

    def reset_parameters(self) -> None:
        """Draw the weights from the distribution that ``nn.Conv2d`` uses."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, images: Tensor) -> Tensor:
        """Filter (batch, channels, height, width), or one image without the batch axis."""
        stride, padding, dilation = list(self.stride), list(self.padding), list(self.dilation)
        if self.plain_filters == self.out_channels:
            return F.conv2d(images, self.weight, self.bias, stride, padding, dilation)
        filters, given = self.weight.shape[0], self.bias
        bias = self.weight.new_zeros(filters) if given is None else F.pad(given, [0, filters - given.shape[0]])
        batch = images[None] if images.dim() == 3 else images
        maps = hybrid_conv2d(batch, self.weight, bias, self.plain_filters, stride, padding, dilation)
        if not self.angle_maps:
            maps = maps[:, :-2]
        if not self.channels_last:
            maps = maps.contiguous()
        return maps[0] if images.dim() == 3 else maps

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"padding={self.padding}, dilation={self.dilation}"
        )


class RotatedConv2d(HybridConv2d):
    """The purely rotated half: all ``out_channels`` filters turn with the patch, and no angle maps follow.

    Turning the input by quarter turns turns these maps with it, wherever the patch is not flat.
    """

    def _split(self) -> tuple[int, int, bool]:
        return 0, self.out_channels, False
