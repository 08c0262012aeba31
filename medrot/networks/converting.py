"""Hybrid layers in any 2D network, and finding a network's output layer."""

from collections.abc import Collection

from torch import nn
from torch.nn.modules.conv import _ConvNd

from medrot.networks.hybrid import HybridConv2d


def weighted_layers(network: nn.Module) -> dict[str, nn.Module]:
    """The convolutions and dense layers by name, in the order of their definition. The last is taken as the head."""
    return {name: m for name, m in network.named_modules() if isinstance(m, _ConvNd | nn.Linear | HybridConv2d)}


def _convertible(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv2d:  # a subclass may compute something else
        return False
    centred = all(size % 2 for size in layer.kernel_size) and layer.kernel_size != (1, 1)
    return centred and layer.groups == 1 and layer.padding_mode == "zeros" and layer.out_channels >= 4


def _converted(conv: nn.Conv2d, channels_last: bool) -> HybridConv2d:
    layer = HybridConv2d(
        conv.in_channels, conv.out_channels, conv.kernel_size, conv.stride, conv.padding, conv.dilation,
        bias=conv.bias is not None, device="meta", channels_last=channels_last,
    )  # fmt: skip
    for name, old in conv.named_parameters():
        setattr(layer, name, nn.Parameter(old.detach()[: len(getattr(layer, name))].clone(), old.requires_grad))
    return layer.train(conv.training)


def hybridize[Net: nn.Module](network: Net, keep: Collection[str] = (), channels_last: bool = False) -> Net:
    """Turn a 2D network's convolutions into hybrid layers, in place, and return it. Make the optimizer afterwards.

    Each layer starts from the filters that it had, but computes something new: train the result.
    The layer defined last stays plain, as two of a hybrid layer's maps are angles and cannot be logits. So do
    transposed, grouped and 1 x 1 convolutions, even kernels, padding other than zeros, and widths under 4.

    Args:
        keep: names of further layers to leave, as in ``named_modules``: any other that gives the output.
        channels_last: faster, for a network that never calls ``view`` on its maps.

    Example:
        >>> from monai.networks.nets import UNet
        >>> unet = hybridize(UNet(2, 1, 5, channels=(8, 16, 32), strides=(2, 2), num_res_units=2))
        >>> sum(isinstance(layer, HybridConv2d) for layer in unet.modules())
        9
    """
    layers = weighted_layers(network)
    if unknown := [name for name in keep if name not in layers]:
        raise ValueError(f"the network has no layer {unknown[0]!r}; it has {', '.join(layers)}")
    names = [name for name in list(layers)[:-1] or layers if name not in keep and _convertible(layers[name])]
    if not names:
        raise ValueError("the network has no 2D convolution that can become a hybrid layer")
    new = {layer: _converted(layer, channels_last) for name in names if isinstance(layer := layers[name], nn.Conv2d)}
    for name, layer in list(network.named_modules(remove_duplicate=False)):
        if name and layer in new:
            network.set_submodule(name, new[layer])
    return new.get(network, network)  # type: ignore[call-overload]
