from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from medrot.networks import CapsuleBlock, ResCap, _capsule_op, route


def papers_routing(outputs, iterations):
    """Line by line, for a list of each path's (batch, channels, ...) output."""
    beta = [torch.zeros_like(output[:, :1]) for output in outputs]
    for _ in range(iterations):
        alpha = [torch.sigmoid(b) for b in beta]
        v = sum(a * output for a, output in zip(alpha, outputs, strict=True))
        beta = [b + (v * output).sum(1, keepdim=True) for b, output in zip(beta, outputs, strict=True)]
    return v


def papers_block(block, maps):
    """Each path as convolutions of its own."""
    paths, d = block.paths, block.embedding
    first = block.first.norm(F.conv3d(maps, block.embed.weight)).relu()
    own = [
        F.conv3d(first[:, i::paths], block.spatial.weight[i * d :][:d], None, block.spatial.stride, 1)
        for i in range(paths)
    ]
    second = block.second.norm(torch.stack(own, 2).flatten(1, 2)).relu()
    outputs = [F.conv3d(second[:, i::paths], block.weight[:, i].T[..., None, None, None]) for i in range(paths)]
    return block.last.norm(papers_routing(outputs, block.iterations))


def with_gradients(out, *leaves):
    probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(out.dtype)
    return [out, *torch.autograd.grad(out, leaves, probe)]


def assert_close(ours, theirs, share):
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=share * float(b.detach().abs().max()) + 1e-12)


@given(st.integers(1, 6), st.integers(1, 4), st.integers(1, 5), st.integers(1, 4))
def test_the_factored_routing_is_the_papers(paths, embedding, channels, iterations):
    torch.manual_seed(paths)
    hidden = torch.randn(7, embedding, paths, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(embedding, paths, channels, dtype=torch.float64, requires_grad=True)
    literal = papers_routing([hidden[..., i] @ weight[:, i] for i in range(paths)], iterations)
    assert_close(*(with_gradients(v, hidden, weight) for v in (route(hidden, weight, iterations), literal)), 1e-10)


@settings(max_examples=40)
@given(
    st.sampled_from([(16, 4, 16), (32, 4, 32), (16, 8, 48), (16, 4, 64), (3, 2, 5)]),
    st.sampled_from([(3, 4, 5), (1, 5, 37), (4, 2, 6), (2, 7, 1)]),
    st.integers(1, 2),
    st.integers(1, 4),
    st.sampled_from(["group", "batch", "instance"]),
    st.booleans(),
)
def test_the_block_is_the_papers_in_output_gradients_and_statistics(sizes, shape, stride, iterations, norm, training):
    torch.manual_seed(0)
    block = CapsuleBlock(16, sizes[2], sizes[0], sizes[1], stride, iterations, norm).train(training)
    for name, value in block.state_dict().items():
        if "norm" in name and value.is_floating_point():
            value.add_(torch.rand_like(value) - 0.5)
    literal, maps = deepcopy(block).double(), torch.randn(2, 16, *shape, requires_grad=True)
    assert_close(
        with_gradients(block(maps), maps, *block.parameters()),
        with_gradients(papers_block(literal, maps.double()), maps, *literal.parameters()),
        3e-4,
    )
    assert_close(block.buffers(), literal.buffers(), 1e-5)


def test_large_maps_give_the_same_when_the_output_takes_their_place(monkeypatch):
    block, maps = CapsuleBlock(16, 16, 32), torch.randn(2, 16, 5, 12, 9, requires_grad=True)
    apart = with_gradients(block(maps), maps)
    monkeypatch.setattr(_capsule_op, "SHARED_FROM_BYTES", 0)
    assert all(map(torch.equal, apart, with_gradients(block(maps), maps), strict=True))


def test_the_default_is_32x4x32():
    network = ResCap()
    block = network.up[-1].unit.capsules
    weights = block.embed.weight, block.spatial.weight, block.weight
    assert sum(weight.numel() for weight in weights) == 32 * (32 * 4 + 4 * 4 * 27 + 4 * 32)
    assert [down.unit.capsules.weight.shape for down in network.down] == [(8, 32, 64), (16, 32, 128), (32, 32, 256)]


@pytest.mark.parametrize("form", ["float64", "script", "export"])
def test_the_plain_network_equals_the_fused_one(form):
    torch.manual_seed(0)
    network, images = ResCap(2, 3, 16, 4, 16, depth=2, stride=2).eval(), torch.randn(2, 2, 13, 18, 3)
    fused = network(images)
    assert fused.shape == (2, 3, 13, 18, 3)
    if form == "float64":
        plain = network.double()(images.double())
    else:
        plain = (torch.jit.script(network) if form == "script" else torch.export.export(network, (images,)).module())(
            images
        )
    assert_close([fused], [plain], 1e-4)


@pytest.mark.cuda
def test_cuda_agrees_with_the_cpu():
    network, images = ResCap(depth=2), torch.randn(1, 1, 32, 32, 8)
    assert_close([network(images)], [network.cuda()(images.cuda()).cpu()], 2e-2)
