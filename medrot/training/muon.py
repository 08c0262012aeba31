"""An optimizer for short trainings."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from medrot.networks import HybridConv2d

_QUINTIC, _ROUNDS, _MOMENTUM = (3.4445, -4.775, 2.0315), 5, 0.9


def _whitening(grams: Tensor) -> Tensor:
    """From the Gram matrices of matrices of norm 1, the factors that bring their singular values near 1."""
    a, b, c = _QUINTIC
    total = eye = torch.eye(grams.shape[-1], device=grams.device)
    for _ in range(_ROUNDS):  # Newton-Schulz
        step = a * eye + b * grams + c * grams @ grams
        total, grams = step @ total, step @ grams @ step
    return total


def _orthogonalized(matrices: Sequence[Tensor], together: bool) -> list[Tensor]:
    """``together`` pads them into one batch, for CUDA, where launching a small product takes longer than it runs."""
    tall = [len(matrix) > matrix.shape[1] for matrix in matrices]
    wide = [matrix.T if turn else matrix for matrix, turn in zip(matrices, tall, strict=True)]
    wide = [matrix / norm for matrix, norm in zip(wide, torch.stack(torch._foreach_norm(wide)) + 1e-12, strict=True)]
    if together:
        grams = wide[0].new_zeros(len(wide), *[max(map(len, wide))] * 2)
        for gram, matrix in zip(grams, wide, strict=True):
            torch.mm(matrix, matrix.T, out=gram[: len(matrix), : len(matrix)])
        factors = [one[: len(matrix), : len(matrix)] for one, matrix in zip(_whitening(grams), wide, strict=True)]
    else:
        factors = [_whitening(matrix @ matrix.T) for matrix in wide]
    products = (factor @ matrix for factor, matrix in zip(factors, wide, strict=True))
    return [product.T if turn else product for product, turn in zip(products, tall, strict=True)]


class ConvMuon(torch.optim.AdamW):
    """Muon for the filters of convolutions, whose momentum it orthogonalizes, and AdamW for all else.

    PyTorch's own Muon takes matrices only. Steps are scaled to AdamW's size, so one learning rate serves both.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.0) -> None:
        layers = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d | HybridConv2d))
        filters = [layer.weight for layer in layers if getattr(layer, "groups", 1) == 1]
        rest: Iterable[Tensor] = (p for p in network.parameters() if all(p is not weight for weight in filters))
        super().__init__([{"params": list(rest)}, {"params": filters}], lr, weight_decay=weight_decay, fused=True)
        self._step_supports_amp_scaling = False  # so that loss scaling skips the filters too after an overflow

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups.pop()
        try:
            loss = super().step(closure)
        finally:
            self.param_groups.append(group)
        if weights := [weight for weight in group["params"] if weight.grad is not None]:
            self._move(weights, group["lr"], group["weight_decay"])
        return loss

    def _move(self, weights: list[Any], rate: float, decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW looks for "step" when loading
                self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        gradients, momenta = [weight.grad for weight in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        ahead = [one.flatten(1) for one in torch._foreach_lerp(gradients, momenta, _MOMENTUM)]
        torch._foreach_mul_(weights, 1 - rate * decay)
        for weight, step in zip(weights, _orthogonalized(ahead, ahead[0].is_cuda), strict=True):
            weight.sub_(step.reshape(weight.shape), alpha=rate * 0.2 * max(step.shape) ** 0.5)
