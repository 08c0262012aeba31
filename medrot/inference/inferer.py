"""A 2D network slid through a volume."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor

from medrot.transforms._meta import plain, with_meta


def stack_slices(slices: Any, index: int, neighbours: Sequence[int]) -> Tensor:
    """The network's input for one of (slices, channels, x, y), an array or a tensor.

    It is channel 0 of the slices at the ``neighbours`` offsets (the outermost slice repeats), then the
    slice's own further channels.
    """
    near = [min(max(index + offset, 0), len(slices) - 1) for offset in neighbours]
    further = list(range(1, slices.shape[1]))
    return torch.as_tensor(slices[near + [index] * len(further), [0] * len(near) + further]).float()


class SliceStackInferer(Inferer):
    """Runs a 2D network on each slice along the last axis, with its neighbours as channels.

    Slices larger than ``window`` are covered by overlapping, Gaussian-weighted windows.

    Args:
        neighbours: the slice offsets that the network sees; see ``stack_slices``.
        window: the largest in-plane size given to the network at once.
        batch_size: windows per call; by default 4, or 16 on CUDA.
    """

    def __init__(
        self, neighbours: Sequence[int] = (0,), window: int = 256, overlap: float = 0.25, batch_size: int | None = None
    ) -> None:
        super().__init__()
        self.neighbours, self.window, self.overlap, self.batch_size = neighbours, window, overlap, batch_size

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """(batch, channels, x, y, z) to (batch, outputs, x, y, z)."""
        window = [min(size, self.window) for size in inputs.shape[2:4]]
        batch_size = self.batch_size or (16 if inputs.is_cuda else 4)

        def predict(batch: Tensor) -> Any:
            if list(batch.shape[2:]) == window:
                return network(batch, *args, **kwargs)
            return sliding_window_inference(
                batch,
                window,
                batch_size,
                lambda part: network(part, *args, **kwargs),
                self.overlap,
                "gaussian",
                0.25,
            )

        outputs = []
        for volume in plain(inputs):
            slices = volume.permute(3, 0, 1, 2).contiguous()
            batches = torch.arange(len(slices)).split(batch_size)
            stacks = (torch.stack([stack_slices(slices, int(i), self.neighbours) for i in batch]) for batch in batches)
            outputs.append(torch.cat([predict(stack) for stack in stacks]))
        return with_meta(torch.stack(outputs).permute(0, 2, 3, 4, 1), inputs)
