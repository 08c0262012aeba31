import pytest
import torch
from monai.networks.nets import BasicUNet, DenseNet, DynUNet, UNet
from torch import nn

from medrot.networks import HybridClassifier, HybridConv2d, TwoLaneNet, hybridize


def kinds(network):
    return [type(m).__name__ for m in network.modules() if isinstance(m, nn.Conv2d | HybridConv2d)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: UNet(2, 1, 5, (8, 16, 32), (2, 2), num_res_units=2),
        lambda: BasicUNet(2, 1, 5, (8, 8, 8, 16, 16, 8)),
        lambda: DynUNet(2, 1, 5, [3] * 3, [1, 2, 2], [2, 2], filters=[8, 16, 16]),
        lambda: DenseNet(2, 1, 5, 8, 8, (1, 1)),
    ],
)
def test_monai_networks_keep_their_shapes_and_learn(make):
    torch.manual_seed(0)
    images, network = torch.randn(2, 1, 32, 32), make()
    target = torch.randn_like(network(images))
    assert hybridize(network) is network and "HybridConv2d" in kinds(network)
    optimizer, losses = torch.optim.Adam(network.parameters(), 0.003), []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(nn.functional.mse_loss(network(images), target))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(layer.weight.grad.any() for layer in network.modules() if isinstance(layer, HybridConv2d))


def test_plain_filters_give_what_they_gave_and_the_output_layer_stays():
    shared = nn.Conv2d(8, 8, 3, padding="same")
    others = [nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 2), nn.Conv2d(8, 8, 3, groups=2), nn.Conv2d(8, 8, 3)]
    network = nn.Sequential(nn.Conv2d(2, 8, 5, 2, 3, 2), shared, shared, *others, nn.Conv2d(8, 6, 3)).eval()
    images = torch.randn(1, 2, 24, 24)
    before = network[0](images)
    hybridize(network, keep=["6"])
    assert kinds(network) == ["HybridConv2d"] * 2 + ["Conv2d"] * 5 and network[1] is network[2]
    torch.testing.assert_close(network[0](images)[:, :4], before[:, :4])
    assert network[0](images).view(1, -1).numel() == before.numel() and not network[0].training
    assert isinstance(hybridize(nn.Conv2d(1, 8, 3)), HybridConv2d)


def test_a_network_with_nothing_to_convert_is_refused():
    with pytest.raises(ValueError, match="no 2D convolution"):
        hybridize(UNet(3, 1, 2, (4, 8), (2,)))
    with pytest.raises(ValueError, match="no layer 'head'"):
        hybridize(UNet(2, 1, 2, (4, 8), (2,)), keep=["head"])


def weights_of(widths, taps):
    """Of layers with a bias and batch normalization."""
    return sum((before * taps + 3) * width for before, width in zip(widths, widths[1:], strict=False))  # noqa: RUF007


def test_the_classifiers_have_the_tables_layers_and_start_alike():
    table_3 = weights_of([1, 32, 48, 64, 96], 9) + weights_of([55296, 512], 1) + 513 * 10
    table_4 = 2 * (weights_of([1, 8, 16, 24, 32, 40], 25) + weights_of([640, 8], 1)) + weights_of([16, 4, 4], 1) + 10
    assert sum(p.numel() for p in HybridClassifier(size=96, hybrid=False).parameters()) == table_3
    assert sum(p.numel() for p in TwoLaneNet(hybrid=False).parameters()) == table_4
    for make, layers in ((HybridClassifier, 4), (TwoLaneNet, 10)):
        hybrid, classic = (torch.manual_seed(1) and make(hybrid=kind) for kind in (True, False))
        assert kinds(hybrid) == ["HybridConv2d"] * layers
        assert all(torch.equal(a, b[: len(a)]) for a, b in zip(hybrid.parameters(), classic.parameters(), strict=True))
