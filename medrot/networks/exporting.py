"""Networks as files that run without medrot."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from medrot.io.files import atomic

SUFFIXES = (".pt2", ".onnx")
_SIDE = 72  # of the example: more than one pixel at the coarsest level


def export_networks(
    networks: Sequence[nn.Module], channels: int, shape: Sequence[int | str], stems: Sequence[Path]
) -> None:
    """Write networks that differ only in their weights. The batch, and each side that is not a number, is left free.

    The graph is traced once, which takes nearly all the time, and each network's weights are put into it in turn.
    """
    from onnxscript import ir

    sides = [side if isinstance(side, int) else _SIDE + 3 * axis for axis, side in enumerate(shape)]
    example = torch.zeros(2, channels, *sides)
    free = {axis: torch.export.Dim.AUTO for axis, size in enumerate(["*", channels, *shape]) if isinstance(size, str)}
    any_size = torch.fx.experimental._config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    with torch.no_grad(), any_size:  # without it, no map may be one pixel wide
        program = torch.export.export(networks[0], (example,), dynamic_shapes=(free,))
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds this machine's paths
    for name in ("torch.onnx", "onnx_ir"):  # a line for each missing torchvision operator, and for each weight
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        onnx = torch.onnx.export(
            program, input_names=["image"], output_names=["pred"], dynamo=True, optimize=False, verbose=False
        )
    assert onnx
    onnx.model.graph.inputs.extend(onnx.model.graph.initializers.values())  # as inputs, weights are not folded away
    onnx.optimize()
    del onnx.model.graph.inputs[1:]
    for network, stem in zip(networks, stems, strict=True):
        for name, value in network.state_dict().items():
            program.state_dict[name].data = value
            if name in onnx.model.graph.initializers:
                onnx.model.graph.initializers[name].const_value = ir.tensor(value.numpy(), name=name)
        with atomic(stem.with_suffix(".pt2")) as partial, partial.open("wb") as stream:
            torch.export.save(program, stream)
        with atomic(stem.with_suffix(".onnx")) as partial:
            onnx.save(partial, external_data=False)
