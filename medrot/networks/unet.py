"""The segmentation network of Katzmann et al. (2019), Table 5."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medrot.networks.hybrid import HybridConv2d


def _block(in_channels: int, out_channels: int, kernel_size: int, hybrid: bool) -> nn.Sequential:
    conv: nn.Module
    if hybrid:
        conv = HybridConv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, rotated_bias=False)
    else:
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.LeakyReLU(inplace=True))


def _joined(skip: Tensor, coarse: Tensor) -> Tensor:
    return torch.cat([skip, F.interpolate(coarse, scale_factor=2.0)], 1)


class _Head(nn.Module):
    """The last step: a plain convolution of ``_joined(skip, coarse)``.

    With so few filters a CPU's vectors would run mostly empty, and this would be the network's slowest layer.
    So the four pixels over each coarse one are computed as four times the filters, at the coarse size.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        weight, bias, size = self.conv.weight, self.conv.bias, self.conv.kernel_size[0]
        if bias is None or weight.shape[0] > 3 or not skip.is_cpu:
            return self.conv(_joined(skip, coarse))
        shifted = [F.pad(weight, [n % 2, 1 - n % 2, n // 2, 1 - n // 2]) for n in range(4)]
        phases = torch.stack(shifted, 1).flatten(0, 1)
        reach, fine = size // 2, skip.shape[1]
        summed = F.avg_pool2d(F.pad(phases[:, fine:], [reach % 2] * 4), 2) * 4
        maps = F.conv2d(skip, phases[:, :fine], bias.repeat_interleave(4), 2, reach)
        return F.pixel_shuffle((maps + F.conv2d(coarse, summed, None, 1, (reach + 1) // 2)).contiguous(), 2)


class HybridUNet(nn.Module):
    """A 2D U-Net with one convolution, batch normalization and leaky ReLU per step. The defaults are Table 5.

    It takes (batch, in_channels, height, width) of any size and returns logits of the same size: the
    table's final sigmoid is left to the loss or the postprocessing.

    Args:
        widths: filters at each level, from the finest to the coarsest. Their number is the depth.
        depth: the number of levels, if not that of ``widths``, which is then cut short or goes on doubling.
        hybrid: False gives classic convolutions.
        normalize_output: Table 5 normalizes the logits too. That pins their batch mean and spread to two
            parameters, so a rare class trains faster without it.

    Example:
        >>> [sum(p.numel() for p in HybridUNet(hybrid=h).parameters()) for h in (True, False)]
        [55259, 58887]
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 1,
        widths: Sequence[int] = (4, 16, 32, 64),
        depth: int | None = None,
        hybrid: bool = True,
        kernel_size: int = 3,
        normalize_output: bool = True,
    ) -> None:
        super().__init__()
        widths = list(widths)
        if depth is not None and widths:
            widths = (widths + [widths[-1] * 2**level for level in range(1, depth)])[: max(depth, 0)]
        if len(widths) < 2:
            raise ValueError(f"a U-Net needs at least two levels, got widths {widths}")
        self.in_channels, self.out_channels = in_channels, out_channels
        #: Inputs are padded to a multiple of this.
        self.multiple = 2 ** (len(widths) - 1)
        self.down = nn.ModuleList(
            _block(before, width, kernel_size, hybrid)
            for before, width in zip([in_channels, *widths], widths, strict=False)
        )
        self.up = nn.ModuleList(
            _block(widths[i] + widths[i + 1], widths[i], kernel_size, hybrid) for i in range(len(widths) - 2, 0, -1)
        )
        self.head = _Head(widths[0] + widths[1], out_channels, kernel_size)
        self.output_norm = nn.BatchNorm2d(out_channels) if normalize_output else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2], images.shape[-1]
        maps = F.pad(images, [0, -width % self.multiple, 0, -height % self.multiple])
        maps = maps.contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for level, block in enumerate(self.down):
            if level > 0:
                skips.append(maps)
                maps = F.max_pool2d(maps, 2)
            maps = block(maps).contiguous(memory_format=torch.channels_last)
        for block in self.up:
            maps = block(_joined(skips.pop(), maps))
        return self.output_norm(self.head(skips.pop(), maps)[:, :, :height, :width])
