"""Table 5's U-Net with hybrid layers, beside the classic one and the literal form of the layer."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.literal import written_literally
from benchmarks.timing import medians, print_table
from medrot.networks import HybridUNet


def _networks() -> dict[str, nn.Module]:
    torch.manual_seed(0)
    classic, hybrid = HybridUNet(hybrid=False), HybridUNet()
    stock, literal = written_literally(classic), written_literally(hybrid)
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
