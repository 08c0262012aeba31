"""Losses for logits and one-hot targets of (batch, classes, ...). The paper is Nguyen et al. (2019), Section 5."""

from collections.abc import Sequence

import torch.nn.functional as F
from monai.losses import DiceLoss, FocalLoss
from torch import Tensor


class NestedDiceCELoss(DiceLoss):
    """Cross-entropy, plus a Dice loss on what is scored: the organ with its lesions, and the lesions.

    Args:
        weight: of each of these regions.
        batch: False scores each sample on its own, so that a small lesion counts as much as a large one.
    """

    def __init__(self, weight: Sequence[float] | None = None, smooth: float = 100, batch: bool = True) -> None:
        super().__init__(squared_pred=True, batch=batch, smooth_nr=smooth, smooth_dr=smooth, weight=weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        logs, inward = input.log_softmax(1), input.new_ones(input.shape[1], input.shape[1]).triu()[1:]
        regions = (inward @ classes.flatten(2) for classes in (logs.exp(), target))
        return super().forward(*regions) - (logs * target).mean() * input.shape[1]


class SpottingLoss(NestedDiceCELoss):
    """For slices: ``NestedDiceCELoss``, plus a cross-entropy on whether each square tile holds any of the last class.

    A tile's logit is its highest. Dice hardly notices a small lesion that is missed beside a large one; this does.

    Args:
        tile: the side, in pixels.
        lone: the extra weight of a lesion's tile, times the share of the nine about it that hold none.
    """

    def __init__(
        self, weight: Sequence[float] | None = None, smooth: float = 100, batch: bool = True, tile: int = 8,
        lone: float = 3,
    ) -> None:  # fmt: skip
        super().__init__(weight, smooth, batch)
        self.tile, self.lone = tile, lone

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        odds = input[:, -1:] - input[:, :-1].logsumexp(1, keepdim=True)
        peaks, held = (F.max_pool2d(part, self.tile, ceil_mode=True) for part in (odds, target[:, -1:]))
        weights = 1 + self.lone * held * (1 - F.avg_pool2d(F.pad(held, [1] * 4), 3, 1))
        return super().forward(input, target) + F.binary_cross_entropy_with_logits(peaks, held, weights)


class PaperFocalLoss(FocalLoss):
    """Eq. 6: the mean over voxels of -(1 - p)^gamma log p, where p is the true class's softmax probability."""

    def __init__(self, gamma: float = 1.0) -> None:
        super().__init__(gamma=gamma, use_softmax=True)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return super().forward(input, target) * input.shape[1]  # MONAI's mean runs over the classes too


class PaperDiceLoss(DiceLoss):
    """Minus Eq. 8, sum(p t) / sum(p^2 + t^2), which as printed is to be maximized. Its best is -0.5.

    Args:
        include_background: whether the sums, which run over the whole batch, take in class 0.
    """

    def __init__(self, include_background: bool = True) -> None:
        super().__init__(squared_pred=True, smooth_nr=0, smooth_dr=0)
        self.first = 0 if include_background else 1

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        flat = (part[:, self.first :].reshape(1, 1, -1) for part in (input.softmax(1), target))
        return (super().forward(*flat) - 1) / 2
