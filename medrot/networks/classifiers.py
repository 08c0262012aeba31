"""The classifiers of Katzmann et al. (2019), Tables 3 and 4. With one seed, hybrid and classic start alike."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from medrot.networks.converting import hybridize


def _convolutions(widths: Sequence[int], kernel_size: int, pools: int) -> nn.Sequential:
    """Convolution, batch normalization and leaky ReLU from each width to the next. The first few are pooled."""
    layers = nn.Sequential()
    for index, (before, width) in enumerate(pairwise(widths)):
        layers.extend([nn.Conv2d(before, width, kernel_size, padding=kernel_size // 2), nn.BatchNorm2d(width)])
        if index < pools:
            layers.append(nn.MaxPool2d(2))  # the same before a rising activation as after it, and cheaper
        layers.append(nn.LeakyReLU())
    return layers


def _dense(widths: Sequence[int]) -> nn.Sequential:
    steps = ((nn.Linear(before, width), nn.BatchNorm1d(width), nn.LeakyReLU()) for before, width in pairwise(widths))
    return nn.Sequential(*(layer for step in steps for layer in step))


class HybridClassifier(nn.Module):
    """Table 3: four convolutions and a dense layer. It takes (batch, in_channels, *size) and returns logits.

    Args:
        size: the images' side, or height and width; at least 4.
        hybrid: False gives classic convolutions.

    Example:
        >>> [sum(p.numel() for p in HybridClassifier(hybrid=h).parameters()) for h in (True, False)]
        [3247552, 3250170]
    """

    def __init__(
        self, in_channels: int = 1, num_classes: int = 10, size: int | Sequence[int] = 32, hybrid: bool = True
    ) -> None:
        super().__init__()
        height, width = (size, size) if isinstance(size, int) else size
        if min(height, width) < 4:
            raise ValueError(f"size must be at least 4, got {size}")
        self.features = _convolutions((in_channels, 32, 48, 64, 96), 3, pools=2)
        self.dense = _dense((96 * (height // 4) * (width // 4), 512))
        self.head = nn.Linear(512, num_classes)
        if hybrid:
            hybridize(self, channels_last=True)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.features(images.contiguous(memory_format=torch.channels_last))
        return self.head(self.dense(maps.flatten(1)))


class _Lane(nn.Sequential):
    """One 64 x 64 picture to 8 numbers."""

    def __init__(self) -> None:
        super().__init__(_convolutions((1, 8, 16, 24, 32, 40), 5, pools=4), nn.Flatten(), _dense((640, 8)))


class TwoLaneNet(nn.Module):
    """Table 4: a lane each for a lesion's baseline and follow-up. It takes (batch, 2, 64, 64) and returns logits.

    Args:
        hybrid: False gives classic convolutions.
        shared: both pictures go through one lane.

    Example:
        >>> TwoLaneNet()(torch.rand(3, 2, 64, 64)).shape
        torch.Size([3, 2])
    """

    def __init__(self, num_classes: int = 2, hybrid: bool = True, shared: bool = False) -> None:
        super().__init__()
        self.lanes = nn.ModuleList(_Lane() for _ in range(1 if shared else 2))
        self.dense, self.head = _dense((16, 4, 4)), nn.Linear(4, num_classes)
        if hybrid:
            hybridize(self, channels_last=True)

    def encode(self, pairs: Tensor) -> Tensor:
        """(batch, 2, 8)."""
        if list(pairs.shape[1:]) != [2, 64, 64]:
            raise ValueError(f"expected input of shape (batch, 2, 64, 64), got {pairs.shape}")
        if len(self.lanes) == 1:
            return self.lanes[0](pairs.flatten(0, 1)[:, None]).unflatten(0, (-1, 2))
        return torch.stack([lane(pairs[:, index : index + 1]) for index, lane in enumerate(self.lanes)], 1)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.head(self.dense(self.encode(pairs).flatten(1)))


class LaneAutoencoder(nn.Module):
    """A ``TwoLaneNet``'s own lanes, and a decoder that draws each picture again from its 8 numbers."""

    def __init__(self, network: TwoLaneNet) -> None:
        super().__init__()
        self.lanes, self.encode = network.lanes, network.encode
        self.decoder = nn.Sequential(nn.Linear(8, 512), nn.LeakyReLU(), nn.Unflatten(1, (32, 4, 4)))
        for widths in pairwise((32, 24, 16, 8)):
            self.decoder.extend([nn.ConvTranspose2d(*widths, 4, 2, 1), nn.BatchNorm2d(widths[1]), nn.LeakyReLU()])
        self.decoder.append(nn.ConvTranspose2d(8, 1, 4, 2, 1))

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.encode(pairs).flatten(0, 1)).reshape(pairs.shape)
