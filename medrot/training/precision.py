"""Which number format a training step computes in. Weights, losses and all inference stay float32."""

import torch
from torch import Tensor, nn

from medrot.errors import InputError
from medrot.networks import HybridConv2d
from medrot.progress import log

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def _needs_float32(layer: nn.Module) -> bool:
    """On a CPU, oneDNN's bfloat16 gives these wrong gradients where a map is one or two voxels thin."""
    strided = isinstance(layer, nn.Conv1d | nn.Conv2d) and max(layer.stride) > 1
    return strided or isinstance(layer, nn.Conv3d | nn.ConvTranspose3d)


def choose_precision(name: str, device: torch.device, network: nn.Module) -> str:
    """ "auto" is mixed precision on CUDA, and on a CPU with bfloat16 unless our faster float32 kernels apply."""
    if name not in ("auto", *PRECISIONS):
        raise InputError(f"precision must be auto or one of {', '.join(PRECISIONS)}; got {name!r}")
    if name == "float16" and device.type != "cuda":
        raise InputError("precision float16 needs CUDA; elsewhere use bfloat16")
    if device.type == "cpu" and any(map(_needs_float32, network.modules())):
        if name == "bfloat16":
            log.warning("training in float32: on a CPU, bfloat16 can give 3D and strided convolutions wrong gradients")
        return "float32"
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    fused = any(isinstance(layer, HybridConv2d) for layer in network.modules())
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native and not fused else "float32"


class Autocast(nn.Module):
    """Runs the network in a precision on any device, which MONAI's own ``amp`` does on CUDA alone."""

    def __init__(self, network: nn.Module, precision: str) -> None:
        super().__init__()
        self.network, self.dtype = network, PRECISIONS[precision]

    def forward(self, images: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return self.network(images)
        with torch.autocast(images.device.type, self.dtype):
            return self.network(images).float()
