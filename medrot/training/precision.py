"""Which number format a training step computes in. Weights, losses and all inference stay float32."""

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from medrot.errors import InputError
from medrot.networks import CapsuleBlock, HybridConv2d

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_precision(name: str, device: torch.device, network: nn.Module) -> str:
    """ "auto" is mixed precision on CUDA, and on a CPU with bfloat16 unless our faster float32 kernels apply."""
    if name not in ("auto", *PRECISIONS):
        raise InputError(f"precision must be auto or one of {', '.join(PRECISIONS)}; got {name!r}")
    if name == "float16" and device.type != "cuda":
        raise InputError("precision float16 needs CUDA; elsewhere use bfloat16")
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    fused = any(isinstance(layer, HybridConv2d | CapsuleBlock) for layer in network.modules())
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native and not fused else "float32"


class MixedPrecisionInferer(Inferer):
    """Runs the network under autocast on any device, which MONAI's own ``amp`` does on CUDA alone."""

    def __init__(self, precision: str) -> None:
        self.dtype = PRECISIONS[precision]

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        if self.dtype == torch.float32:
            return network(inputs, *args, **kwargs)
        with torch.autocast(inputs.device.type, self.dtype):
            return network(inputs, *args, **kwargs).float()
