"""The hybrid convolution in plain PyTorch: it runs on any device, exports, and is the kernel's oracle."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def noise_limits() -> tuple[float, float]:
    """A moment is rounding noise below the first figure times the size of its terms, plus the second."""
    return 2e-6, 1e-6


def tap_offsets(kernel: list[int], dilation: list[int], like: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y offsets of a filter's taps from its centre, row by row."""
    ys = (torch.arange(kernel[0], device=like.device) - kernel[0] // 2) * dilation[0]
    xs = (torch.arange(kernel[1], device=like.device) - kernel[1] // 2) * dilation[1]
    return xs.repeat(kernel[0]).to(like.dtype), ys[:, None].expand(-1, kernel[1]).reshape(-1).to(like.dtype)


def turned_reach(kernel: list[int], dilation: list[int]) -> int:
    """How many pixels from its centre a turned, bilinearly sampled patch can read."""
    y, x = kernel[0] // 2 * dilation[0], kernel[1] // 2 * dilation[1]
    return int(math.sqrt(float(y * y + x * x))) + 1


def patch_angles(
    images: Tensor, kernel: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> tuple[Tensor, Tensor]:
    """Sine and cosine of each patch's angle (Eq. 1 to 3), each (batch, 1, rows, columns), in float32 or better.

    A moment within rounding noise of zero is zero, so a flat patch has angle 0 and no gradient through it.
    The sums are written out, as a convolution may run in reduced precision (autocast, TF32).
    """
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    maps = torch.stack([images.sum(1), images.detach().abs().sum(1)], 1)
    maps = F.pad(maps, [padding[1], padding[1], padding[0], padding[0]])
    height, width = maps.shape[2] - (kernel[0] - 1) * dilation[0], maps.shape[3] - (kernel[1] - 1) * dilation[1]
    shifted: list[Tensor] = []
    for i in range(kernel[0]):
        for j in range(kernel[1]):
            top, left = i * dilation[0], j * dilation[1]
            shifted.append(maps[:, :, top : top + height : stride[0], left : left + width : stride[1]])
    patches = torch.stack(shifted, -1)
    sums, sizes = patches[:, :1], patches[:, 1:]
    dx, dy = tap_offsets(kernel, dilation, images)
    mx, my = (sums * dx).sum(-1), (sums * dy).sum(-1)
    relative, floor = noise_limits()
    limit = relative * (sizes * (dx.abs() + dy.abs())).sum(-1) + floor
    has_x, has_y = mx.abs() > limit, my.abs() > limit
    mx = torch.where(has_x, mx, (~has_y).to(mx.dtype))
    my = torch.where(has_y, my, torch.zeros_like(my))
    norm = torch.sqrt(mx * mx + my * my)
    return my / norm, mx / norm


def _rotated_maps(
    images: Tensor, weight: Tensor, sine: Tensor, cosine: Tensor, stride: list[int], padding: list[int],
    dilation: list[int],
) -> Tensor:  # fmt: skip
    """Eq. 4 and 5 without the bias. Channels are mixed first, so each tap samples only its own filters' maps."""
    filters, channels, kernel = weight.shape[0], weight.shape[1], [weight.shape[2], weight.shape[3]]
    batch, rows, columns, count = images.shape[0], sine.shape[2], sine.shape[3], kernel[0] * kernel[1]
    reach = turned_reach(kernel, dilation)
    padded = F.pad(images, [reach + padding[1], reach + padding[1], reach + padding[0], reach + padding[0]])
    height, width = padded.shape[2], padded.shape[3]
    mixed = F.conv2d(padded, weight.permute(0, 2, 3, 1).reshape(filters * count, channels, 1, 1))
    mixed = mixed.reshape(batch, filters, count, height * width)

    dx, dy = tap_offsets(kernel, dilation, sine)
    dx, dy = dx[:, None, None], dy[:, None, None]
    x, y = dx * cosine - dy * sine, dx * sine + dy * cosine  # (batch, taps, rows, columns)
    left, top = x.detach().floor(), y.detach().floor()
    centre_y = torch.arange(rows, device=images.device) * stride[0] + reach + kernel[0] // 2 * dilation[0]
    centre_x = torch.arange(columns, device=images.device) * stride[1] + reach + kernel[1] // 2 * dilation[1]
    corner = (centre_y[:, None] + top.long().clamp(-reach, reach - 1)) * width
    corner = corner + centre_x + left.long().clamp(-reach, reach - 1)
    corner = corner.flatten(2)[:, None].expand(-1, filters, -1, -1)
    part_x, part_y = (x - left).flatten(2)[:, None], (y - top).flatten(2)[:, None]
    upper = mixed.gather(3, corner) * (1 - part_x) + mixed.gather(3, corner + 1) * part_x
    lower = mixed.gather(3, corner + width) * (1 - part_x) + mixed.gather(3, corner + width + 1) * part_x
    return (upper * (1 - part_y) + lower * part_y).sum(2).reshape(batch, filters, rows, columns).to(mixed.dtype)


def plain_hybrid_conv2d(
    images: Tensor, weight: Tensor, bias: Tensor, plain: int, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """The hybrid convolution of Katzmann et al. (2019), Section 2.2.

    Args:
        images: (batch, channels, height, width). Everything outside is zero.
        weight: (filters, channels, odd, odd). The first ``plain`` are applied as in a convolution; the
            rest turn with each patch, offset (x, y) sampling at (x cos - y sin, x sin + y cos).
        bias: (filters,).

    Returns:
        (batch, filters + 2, rows, columns): the filters' maps, then the sine and the cosine of the angle.
    """
    sine, cosine = patch_angles(images, [weight.shape[2], weight.shape[3]], stride, padding, dilation)
    maps: list[Tensor] = []
    if plain > 0:
        maps.append(F.conv2d(images, weight[:plain], bias[:plain], stride, padding, dilation))
    if weight.shape[0] > plain:
        rotated = _rotated_maps(images, weight[plain:], sine, cosine, stride, padding, dilation)
        maps.append(rotated + bias[plain:, None, None].to(rotated.dtype))
    maps.append(torch.cat([sine, cosine], 1).to(maps[0].dtype))
    return torch.cat(maps, 1)
