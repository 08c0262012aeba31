"""Table 5's U-Net with hybrid layers, beside the classic one and the literal form of the layer."""

import copy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.timing import medians, print_table
from medrot.networks import HybridConv2d, HybridUNet
from medrot.networks.definition import patch_angles, tap_offsets


class LiteralHybrid(nn.Module):
    """A same-size hybrid layer as the paper words it: ``grid_sample`` on the turned patches, then a matrix product."""

    def __init__(self, layer: HybridConv2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, images: Tensor) -> Tensor:
        layer, (batch, _, height, width) = self.layer, images.shape
        plain, kernel = layer.plain_filters, list(layer.kernel_size)
        sine, cosine = patch_angles(images, kernel, [1, 1], list(layer.padding), [1, 1])
        maps = [F.conv2d(images, layer.weight[:plain], layer.bias, padding=layer.padding)]
        if layer.rotated_filters:
            dx, dy = (offsets[:, None, None] for offsets in tap_offsets(kernel, [1, 1], images))
            x = torch.arange(width) + dx * cosine - dy * sine
            y = torch.arange(height)[:, None] + dx * sine + dy * cosine
            grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1).flatten(1, 2)
            patches = F.grid_sample(images, grid, align_corners=False).reshape(batch, -1, height * width)
            maps.append((layer.weight[plain:].flatten(1) @ patches).view(batch, -1, height, width))
        return torch.cat([*maps, sine, cosine], 1)


class StockHead(nn.Module):
    """The last step as upsampling, concatenation and ``nn.Conv2d``."""

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        return self.conv(torch.cat([skip, F.interpolate(coarse, scale_factor=2.0)], 1))


def _networks() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    classic, hybrid = HybridUNet(hybrid=False), HybridUNet()
    stock, literal = copy.deepcopy(classic), copy.deepcopy(hybrid)
    stock.head = StockHead(stock.head.conv)
    for block in (*literal.down, *literal.up):
        block[0] = LiteralHybrid(block[0])
    images = torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(literal.eval()(images), hybrid.eval()(images), rtol=0, atol=1e-3)
    return {
        "Classic, channels-last": classic.to(memory_format=torch.channels_last),
        "Classic, stock PyTorch layers only": stock.to(memory_format=torch.channels_last),
        "Hybrid, fused kernel": hybrid,
        "Hybrid, literal `grid_sample`": literal,
    }


def _infer(network: nn.Module, images: Tensor) -> None:
    with torch.no_grad():
        network.eval()(images)


def _step(network: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor) -> None:
    optimizer.zero_grad()
    F.binary_cross_entropy_with_logits(network.train()(images), (images > 0.9).float()).backward()
    optimizer.step()


def run() -> None:
    """The target's size, then two that nothing was tuned to."""
    networks = _networks()
    for batch, side, rounds in ((8, 256, 9), (1, 96, 15), (3, 520, 3)):
        images = torch.rand(batch, 1, side, side)
        infer = medians({name: partial(_infer, net, images) for name, net in networks.items()}, rounds)
        steps = {
            name: partial(_step, net, torch.optim.Adam(net.parameters()), images) for name, net in networks.items()
        }
        train, base = medians(steps, rounds), next(iter(networks))
        print_table(
            f"Table 5's U-Net, batch {batch} at {side} x {side}",
            ["Network", "Inference", "x classic", "Training step", "x classic"],
            (
                [
                    name,
                    *(cell for t in (infer, train) for cell in (f"{t[name] * 1e3:.1f} ms", f"{t[name] / t[base]:.2f}")),
                ]
                for name in networks
            ),
        )
