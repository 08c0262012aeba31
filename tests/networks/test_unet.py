import pytest
import torch
import torch.nn.functional as F

from medrot.networks import HybridConv2d, HybridUNet


def test_default_is_table_5():
    network, shapes = HybridUNet(), []
    for module in network.modules():
        if isinstance(module, HybridConv2d):
            module.register_forward_hook(lambda _, inputs, out: shapes.append((inputs[0].shape[1], *out.shape[1:3])))
    assert network(torch.rand(1, 1, 256, 256)).shape == (1, 1, 256, 256)
    assert shapes == [(1, 4, 256), (4, 16, 128), (16, 32, 64), (32, 64, 32), (96, 32, 64), (48, 16, 128)]
    assert sum(parameter.numel() for parameter in network.parameters()) == 55_259
    assert sum(parameter.numel() for parameter in HybridUNet(hybrid=False).parameters()) == 58_887


@pytest.mark.parametrize(("outputs", "kernel"), [(1, 3), (3, 5), (5, 3)])
def test_head_is_a_convolution_of_the_concatenation(outputs, kernel):
    head = HybridUNet(out_channels=outputs, kernel_size=kernel).head
    skip, coarse = torch.randn(2, 4, 8, 12), torch.randn(2, 16, 4, 6)
    joined = torch.cat([skip, coarse.repeat_interleave(2, 2).repeat_interleave(2, 3)], 1)
    torch.testing.assert_close(head(skip, coarse), F.conv2d(joined, head.conv.weight, head.conv.bias, padding="same"))


@pytest.mark.parametrize("options", [{"depth": 2}, {"depth": 5}, {"widths": [8, 8, 12], "hybrid": False}])
def test_any_size_depth_and_channels(options):
    network = HybridUNet(3, 2, **options)
    assert len(network.down) == options.get("depth", 3)
    assert network(torch.rand(2, 3, 37, 50)).shape == (2, 2, 37, 50)


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_fully_masked_input_gives_finite_gradients(level):
    network = HybridUNet()
    F.binary_cross_entropy_with_logits(network(torch.full((2, 1, 32, 32), level)), torch.zeros(2, 1, 32, 32)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("way", ["compile", "script"])
def test_the_network_is_one_graph(way):
    torch.manual_seed(0)
    network, images = HybridUNet(widths=[8, 8, 8]).eval(), torch.randn(2, 1, 16, 16)
    graph = torch.jit.script(network) if way == "script" else torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(graph(images), network(images), rtol=0, atol=1e-3)
