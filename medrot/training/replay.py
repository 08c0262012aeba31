"""Training steps as CUDA graphs. Our networks are so small that launching their kernels takes longer than they run."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn


def can_replay(network: nn.Module) -> bool:
    """A graph repeats the first step's work, so only layers that are known to do the same at each step qualify."""
    return all(type(layer).__module__.startswith(("medrot.networks.", "torch.nn.")) for layer in network.modules())


class Replayed(nn.Module):
    """Records a network's forward and backward pass on the first batch, and replays them on all of that shape.

    Each output and gradient overwrites the one before, so gradients must be set to None between steps.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network, self.shape = network, torch.Size()
        self.weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}

    def _record(self, images: Tensor) -> Any:
        def call(images: Tensor, *weights: Tensor) -> Tensor:
            return torch.func.functional_call(self.network, dict(zip(self.weights, weights, strict=True)), images)

        # These share the weights' memory. The weights themselves would stay tied to the recording's stream.
        aliases = (weight.detach().requires_grad_() for weight in self.weights.values())
        state = deepcopy(self.network.state_dict())
        with torch.cuda.device(images.device), torch.autocast("cuda", enabled=False):
            graphed = torch.cuda.make_graphed_callables(call, (images.clone(), *aliases), 1, allow_unused_input=True)
        self.network.load_state_dict(state)  # the trial pass moved the normalizations' statistics
        return graphed

    def forward(self, images: Tensor) -> Tensor:
        if not self.shape:
            self.shape, self.graphed = images.shape, self._record(images)
        return self.graphed(images, *self.weights.values()) if images.shape == self.shape else self.network(images)
