"""The papers' layers written literally, from stock PyTorch operations."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medrot.networks import CapsuleBlock, HybridConv2d, HybridUNet
from medrot.networks.capsules import Normalize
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
            x = torch.arange(width, device=images.device) + dx * cosine - dy * sine
            y = torch.arange(height, device=images.device)[:, None] + dx * sine + dy * cosine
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


class LiteralCapsules(nn.Module):
    """Three convolutions from stock layers, then the paper's procedure on all the paths' outputs.

    Its channels run path by path. With batch normalization it gives the block's output; groups would hold others.
    """

    def __init__(self, block: CapsuleBlock) -> None:
        super().__init__()
        (embedding, self.paths, channels), self.iterations = block.weight.shape, block.iterations
        order = torch.arange(embedding * self.paths).view(embedding, -1).T.flatten()
        for layer in (block.embed, block.first, block.second):
            layer.load_state_dict({key: part[order] if part.ndim else part for key, part in layer.state_dict().items()})
        last = nn.Conv3d(len(order), self.paths * channels, 1, groups=self.paths, bias=False)
        last.weight.data = block.weight.data.permute(1, 2, 0).reshape(last.weight.shape)
        self.layers = nn.Sequential(block.embed, _stock(block.first), block.spatial, _stock(block.second), last)
        self.norm = block.last.norm

    def forward(self, maps: Tensor) -> Tensor:
        outputs = self.layers(maps).unflatten(1, (self.paths, -1))
        logits = torch.zeros_like(outputs[:, :, :1])
        for iteration in range(self.iterations):
            mixed = (logits.sigmoid() * outputs).sum(1, keepdim=True)
            if iteration < self.iterations - 1:
                logits = logits + (mixed * outputs).sum(2, keepdim=True)
        return self.norm(mixed[:, 0])


def _stock(module: nn.Module) -> nn.Module:
    if isinstance(module, CapsuleBlock):
        return LiteralCapsules(module)
    if isinstance(module, HybridConv2d):
        return LiteralHybrid(module)
    if isinstance(module, Normalize):
        return nn.Sequential(module.norm, nn.ReLU(inplace=True))
    if isinstance(module, HybridUNet):
        module.head = StockHead(module.head.conv)
    for name, child in module.named_children():
        setattr(module, name, _stock(child))
    return module


def written_literally(network: nn.Module) -> nn.Module:
    """A copy with the same weights, and none of medrot's kernels."""
    return _stock(copy.deepcopy(network)).train(network.training)
