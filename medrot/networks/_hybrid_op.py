"""The fused CPU kernel as the PyTorch operator ``medrot::hybrid_conv2d``, with its gradient."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medrot._threads import split_rows
from medrot.networks import _hybrid_kernel as kernels
from medrot.networks._simd import WIDE
from medrot.networks.definition import noise_limits, plain_hybrid_conv2d, tap_offsets, turned_reach

Pair = tuple[int, ...]
_NOISE = np.array(noise_limits(), np.float32)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@lru_cache(maxsize=256)
def _layout(
    shape: Pair, plain: int, stride: Pair, padding: Pair, dilation: Pair
) -> tuple[kernels.Plan, np.ndarray, np.ndarray]:
    """A layer's plan, its taps' offsets, and the lane of each filter within a tap."""
    rotated, kernel = shape[0] - plain, list(shape[2:])
    lanes = _round_up(plain, kernels.LANES), _round_up(rotated, kernels.LANES)
    first_y, first_x = (k // 2 * d - p for k, d, p in zip(kernel, dilation, padding, strict=True))
    reach = turned_reach(kernel, list(dilation))
    plan = kernels.Plan(plain, rotated, *lanes, stride[0], stride[1], first_y, first_x, reach, reach + max(0, -first_x))
    taps = torch.stack(tap_offsets(kernel, list(dilation), torch.empty(0, dtype=torch.float32, device="cpu")), 1)
    return plan, taps.numpy(), np.r_[:plain, lanes[0] : lanes[0] + rotated]


def _columns(plan: kernels.Plan, taps: np.ndarray, lanes: np.ndarray) -> tuple[np.ndarray, int]:
    """Where each (filter, tap) lies in a ring pixel, and that pixel's size."""
    group = plan.plain_lanes + plan.rotated_lanes
    return lanes[:, None] + group * np.arange(len(taps)), _round_up(group * len(taps), WIDE)


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _rows(maps: Tensor) -> np.ndarray:
    """Maps as a contiguous (batch, height, width, channels) array: a view, if they are channels-last."""
    return maps.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _forward(
    images: Tensor, weight: Tensor, bias: Tensor, plain: int, stride: Pair, padding: Pair, dilation: Pair, slopes: bool
) -> tuple[Tensor, Tensor, Tensor]:
    plan, taps, lanes = _layout(tuple(weight.shape), plain, tuple(stride), tuple(padding), tuple(dilation))
    columns, pitch = _columns(plan, taps, lanes)
    batch, channels, height, width = images.shape
    rows, across = (height - 1 - 2 * plan.first_y) // stride[0] + 1, (width - 1 - 2 * plan.first_x) // stride[1] + 1
    packed, offsets = _empty(channels, pitch).zero_().numpy(), _empty(pitch).zero_().numpy()
    packed[:, columns] = weight.detach().flatten(2).transpose(0, 1).numpy()
    offsets[lanes] = bias.detach().numpy()
    filters = len(lanes) + 2
    out = torch.empty(
        batch, filters, rows, across, dtype=torch.float32, device="cpu", memory_format=torch.channels_last
    )
    angles, derivatives = _empty(batch, rows, 3, across), _empty(batch, rows, across * plan.rotated_lanes * slopes)
    results = _rows(out).reshape(batch, rows, across * filters), angles.numpy(), derivatives.numpy()
    split_rows(partial(kernels.forward, plan, taps, _NOISE, _rows(images), packed, offsets, *results), batch * rows)
    return out, angles, derivatives


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.settings = inputs[3:7]


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    images, weight, bias, angles, slopes = ctx.saved_tensors
    if grad is None:
        return (None,) * 8
    if torch.is_grad_enabled():  # create_graph=True: only the definition can be differentiated again
        leaves = [
            tensor if tensor.requires_grad else tensor.detach().requires_grad_() for tensor in (images, weight, bias)
        ]
        out = plain_hybrid_conv2d(leaves[0], leaves[1], leaves[2], *ctx.settings)
        return *torch.autograd.grad(out, leaves, grad, create_graph=True), *(None,) * 5
    plain, *geometry = ctx.settings
    plan, taps, lanes = _layout(tuple(weight.shape), plain, *map(tuple, geometry))
    columns, pitch = _columns(plan, taps, lanes)
    batch, channels, height, width = images.shape
    transposed = _empty(pitch, _round_up(channels, max(WIDE, kernels.LANES))).zero_().numpy()
    transposed[columns, :channels] = weight.detach().flatten(2).transpose(1, 2).numpy()
    grad_rows = _rows(grad)
    grad_rows = grad_rows.reshape(batch, grad.shape[2], grad.shape[3] * grad.shape[1])
    grad_images = _empty(batch, height, width * channels * ctx.needs_input_grad[0])
    arrays = _rows(images), transposed, angles.numpy(), slopes.numpy(), grad_rows, grad_images.numpy()
    shares = split_rows(partial(kernels.backward, plan, taps, *arrays), batch * height)
    return (
        grad_images.view(batch, height, width, channels).permute(0, 3, 1, 2) if ctx.needs_input_grad[0] else None,
        torch.from_numpy(np.sum(shares, axis=0)[:, columns]).transpose(0, 1).reshape(weight.shape),
        torch.from_numpy(grad_rows).sum((0, 1)).view(-1, grad.shape[1]).sum(0)[:-2],
        *(None,) * 5,
    )


torch.library.define(
    "medrot::hybrid_conv2d",
    "(Tensor images, Tensor weight, Tensor bias, int plain, int[] stride, int[] padding, int[] dilation, bool slopes)"
    " -> (Tensor, Tensor, Tensor)",
)
torch.library.impl("medrot::hybrid_conv2d", "cpu", _forward)
torch.library.register_autograd("medrot::hybrid_conv2d", _backward, setup_context=_remember)


def fused_hybrid_conv2d(
    images: Tensor, weight: Tensor, bias: Tensor, plain: int, stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """``plain_hybrid_conv2d`` for float32 CPU tensors whose shapes the caller has checked."""
    slopes = torch.is_grad_enabled() and images.requires_grad
    return torch.ops.medrot.hybrid_conv2d(images, weight, bias, plain, stride, padding, dilation, slopes)[0]
