"""An optimizer for short trainings."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from medrot.networks import HybridConv2d

_QUINTIC, _ROUNDS, _MOMENTUM = (3.4445, -4.775, 2.0315), 5, 0.9


def _orthogonalized(matrix: Tensor) -> Tensor:
    """With its singular values brought near 1, by Newton-Schulz rounds on the small Gram matrix."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    matrix, (a, b, c) = matrix / (matrix.norm() + 1e-12), _QUINTIC
    gram, eye = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    total = eye
    for _ in range(_ROUNDS):
        step = a * eye + b * gram + c * gram @ gram
        total, gram = step @ total, step @ gram @ step
    return total @ matrix


class ConvMuon(torch.optim.AdamW):
    """Muon for the filters of convolutions, whose momentum it orthogonalizes, and AdamW for all else.

    PyTorch's own Muon takes matrices only. Steps are scaled to AdamW's size, so one learning rate serves both.
    """

    def __init__(self, network: nn.Module, lr: float, weight_decay: float = 0.0) -> None:
        layers = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d | HybridConv2d))
        filters = [layer.weight for layer in layers if getattr(layer, "groups", 1) == 1]
        rest: Iterable[Tensor] = (p for p in network.parameters() if all(p is not weight for weight in filters))
        super().__init__([{"params": list(rest)}, {"params": filters}], lr, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups.pop()
        try:
            loss = super().step(closure)
        finally:
            self.param_groups.append(group)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            self.state[weight].setdefault("step", torch.zeros(()))  # AdamW looks for it when loading
            ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(_orthogonalized(ahead).reshape(weight.shape), alpha=group["lr"] * 0.2 * max(ahead.shape) ** 0.5)
        return loss
