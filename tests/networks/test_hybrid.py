import io
import math
import multiprocessing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch import nn

from medrot import _threads
from medrot.networks import HybridConv2d, RotatedConv2d
from medrot.networks.definition import plain_hybrid_conv2d
from medrot.networks.hybrid import hybrid_conv2d


def pixel_loop(images, weight, bias, plain, stride, padding, dilation):
    """Section 2.2 of the paper, one output pixel at a time."""
    (_, channels, height, width), (filters, _, kh, kw) = images.shape, weight.shape
    rows = (height + 2 * padding[0] - dilation[0] * (kh - 1) - 1) // stride[0] + 1
    columns = (width + 2 * padding[1] - dilation[1] * (kw - 1) - 1) // stride[1] + 1
    out = np.zeros((len(images), filters + 2, rows, columns))
    taps = [(i, j, (i - kh // 2) * dilation[0], (j - kw // 2) * dilation[1]) for i in range(kh) for j in range(kw)]

    def pixel(n, y, x):
        return images[n, :, y, x] if 0 <= y < height and 0 <= x < width else np.zeros(channels)

    def bilinear(n, y, x):
        around = [(math.floor(y) + i, math.floor(x) + j) for i in (0, 1) for j in (0, 1)]
        return sum((1 - abs(y - v)) * (1 - abs(x - u)) * pixel(n, v, u) for v, u in around)

    for n, row, column in np.ndindex(len(images), rows, columns):
        y = row * stride[0] - padding[0] + kh // 2 * dilation[0]
        x = column * stride[1] - padding[1] + kw // 2 * dilation[1]
        m10 = sum(dx * pixel(n, y + dy, x + dx).sum() for _, _, dy, dx in taps)
        m01 = sum(dy * pixel(n, y + dy, x + dx).sum() for _, _, dy, dx in taps)
        angle = math.atan2(m01, m10)
        sin, cos = math.sin(angle), math.cos(angle)
        out[n, :, row, column] = [*bias, sin, cos]
        for i, j, dy, dx in taps:
            out[n, :plain, row, column] += weight[:plain, :, i, j] @ pixel(n, y + dy, x + dx)
            turned = bilinear(n, y + dx * sin + dy * cos, x + dx * cos - dy * sin)
            out[n, plain:-2, row, column] += weight[plain:, :, i, j] @ turned
    return out


def pairs(values):
    return st.lists(st.sampled_from(values), min_size=2, max_size=2)


@st.composite
def layers(draw, most_channels, most_extra):
    """Arguments for the functional forms."""
    torch.manual_seed(draw(st.integers(0, 2**16)))
    kernel, dilation = draw(pairs([3, 1, 5, 7])), draw(pairs([1, 2, 3]))
    stride, padding = draw(pairs([1, 2, 3, 9])), draw(pairs([1, 0, 2, 6]))
    size = [max(1, (k - 1) * d + 1 - 2 * p) for k, d, p in zip(kernel, dilation, padding, strict=True)]
    size = [least + draw(st.integers(0, most_extra)) for least in size]
    channels, filters = draw(st.integers(1, most_channels)), draw(st.integers(1, most_channels))
    tensors = torch.randn(draw(st.integers(1, 3)), channels, *size), torch.randn(filters, channels, *kernel)
    return *tensors, torch.randn(filters), draw(st.integers(0, filters)), stride, padding, dilation


def output_and_gradients(function, images, weight, bias, *settings):
    leaves = [tensor.clone().requires_grad_() for tensor in (images, weight, bias)]
    out = function(*leaves, *settings)
    pull = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return out, *torch.autograd.grad(out, leaves, pull)


def assert_kernel_equals_definition(*arguments):
    exact = [argument.double() if torch.is_tensor(argument) else argument for argument in arguments]
    fused, plain = output_and_gradients(hybrid_conv2d, *arguments), output_and_gradients(plain_hybrid_conv2d, *exact)
    assert "medrot_hybrid_conv2d" in fused[0].grad_fn.name()
    for ours, theirs in zip(fused, plain, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=2e-4 * max(1, theirs.abs().max().item()))


@given(layers(most_channels=4, most_extra=4))
def test_definition_equals_a_pixel_loop(arguments):
    tensors, settings = [tensor.double() for tensor in arguments[:3]], arguments[3:]
    expected = pixel_loop(*(tensor.numpy() for tensor in tensors), *settings)
    np.testing.assert_allclose(plain_hybrid_conv2d(*tensors, *settings), expected, atol=1e-9)


def test_definitions_gradients_equal_finite_differences():
    torch.manual_seed(0)
    leaves = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((1, 2, 5, 6), (3, 2, 3, 3), (3,))
    ]
    assert torch.autograd.gradcheck(lambda *tensors: plain_hybrid_conv2d(*tensors, 1, [1, 1], [1, 1], [1, 1]), leaves)


@given(layers(most_channels=53, most_extra=30))
def test_kernel_equals_the_definition(arguments):
    assert_kernel_equals_definition(*arguments)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("openmp", [True, False])
def test_kernel_equals_the_definition_on_masked_input_with_any_threads(threads, openmp, monkeypatch):
    torch.manual_seed(0)
    images = torch.rand(2, 3, 40, 21)
    images[:, :, :9], images[:, :, 30:, 8:] = 0, 0.7
    if not openmp:
        monkeypatch.setattr(_threads, "_openmp_parallel", None)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_kernel_equals_definition(images, torch.randn(14, 3, 3, 3), torch.randn(14), 8, [1, 1], [0, 0], [1, 1])
    finally:
        torch.set_num_threads(before)


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        _threads.split_rows(lambda begin, end: 1 / (end - 64), 64)


@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-12)])
def test_rotated_maps_follow_quarter_turns(kernel, dtype, tolerance):
    torch.manual_seed(0)
    layer, images = RotatedConv2d(3, 5, kernel, padding="same", dtype=dtype), torch.randn(2, 3, 17, 12, dtype=dtype)
    for turns in (1, 2, 3):
        torch.testing.assert_close(
            layer(images.rot90(turns, (2, 3))), layer(images).rot90(turns, (2, 3)), rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("degrees", [20, 45, 70, 130])
def test_rotated_maps_change_far_less_than_a_convolutions(degrees):
    torch.manual_seed(0)
    image = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(1, 128, 128)), (0, 4, 4)).astype(np.float32)
    rotated, classic = RotatedConv2d(1, 16, 3, padding=1, bias=False), nn.Conv2d(1, 16, 3, padding=1, bias=False)
    rotated.weight.data -= rotated.weight.data.mean((2, 3), keepdim=True)  # a filter's mean is invariant in any layer
    classic.weight = rotated.weight

    def turn(maps):
        return ndimage.rotate(maps, degrees, (1, 2), reshape=False)

    def change(layer):
        before, after = (layer(torch.from_numpy(each)).detach().numpy() for each in (image, turn(image)))
        return np.linalg.norm((turn(before) - after)[:, 32:96, 32:96]) / np.linalg.norm(after[:, 32:96, 32:96])

    assert change(rotated) < change(classic) / 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("level", [0, 1e-25, 0.1, -1000.3, 3e4])
def test_flat_patches_have_angle_zero_and_finite_gradients(dtype, level):
    torch.manual_seed(0)
    layer = HybridConv2d(5, 8, 3, dtype=dtype)
    images = (level * (1 + 2e-7 * torch.randn(2, 5, 9, 9))).to(dtype).requires_grad_()
    out = layer(images)
    assert (out[:, -2] == 0).all() and (out[:, -1] == 1).all()
    expected = nn.functional.conv2d(images, layer.weight, layer.bias)
    torch.testing.assert_close(out[:, :-2], expected, rtol=1e-4, atol=1e-5 * max(1, abs(level)))
    out.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in (images, layer.weight, layer.bias))


def test_nan_and_infinity_stay_local():
    images = torch.rand(1, 2, 20, 20)
    images[0, 0, 3, 3], images[0, 1, 3, 8], images[0, 1, 3, 14] = torch.nan, torch.inf, 3e38
    out = HybridConv2d(2, 8, 3, padding=1)(images)
    assert out[0, :, 3, 3].isnan().any() and out[0, :, 7:].isfinite().all()


@pytest.mark.parametrize(
    ("width", "kernel", "split"), [(16, 3, (8, 6)), (4, 3, (2, 0)), (7, 5, (4, 1)), (3, 3, (3, 0)), (16, 1, (16, 0))]
)
def test_width_splits_as_the_authors_split_it(width, kernel, split):
    layer = HybridConv2d(2, width, kernel, stride=2, padding=1, dilation=2)
    assert (layer.plain_filters, layer.rotated_filters) == split
    for images in (torch.rand(2, 2, 15, 12), torch.rand(2, 15, 12), torch.rand(0, 2, 15, 12)):
        assert layer(images).shape == nn.Conv2d(2, width, kernel, 2, 1, 2)(images).shape


@pytest.mark.parametrize(
    "options", [{"kernel_size": 4}, {"groups": 2}, {"stride": 0}, {"padding": -1}, {"padding": "same", "stride": 2}]
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        HybridConv2d(**{"in_channels": 4, "out_channels": 8, "kernel_size": 3, **options})


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (1, 2, 2, 8), (8, 8)])
def test_bad_input_never_reaches_the_kernel(shape):
    with pytest.raises(ValueError, match="input of shape"):
        HybridConv2d(2, 8, 3)(torch.rand(shape))


def test_second_derivatives_equal_the_definitions():
    torch.manual_seed(0)
    images, weight = torch.randn(1, 2, 7, 7, requires_grad=True), torch.randn(6, 2, 3, 3, requires_grad=True)

    def penalty_gradient(function):
        out = function(images, weight, torch.zeros(6), 4, [1, 1], [1, 1], [1, 1])
        (slope,) = torch.autograd.grad(out.square().sum(), images, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), weight)[0]

    torch.testing.assert_close(
        penalty_gradient(hybrid_conv2d), penalty_gradient(plain_hybrid_conv2d), rtol=1e-3, atol=1
    )


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("way", ["compile", "export", "script", "trace"])
def test_graphs_capture_the_definition_whole(way, monkeypatch):
    torch.manual_seed(0)
    layer, images = HybridConv2d(3, 8, 3, padding=1), torch.randn(2, 3, 9, 11)
    expected = layer(images)
    monkeypatch.setattr("medrot.networks._hybrid_op.split_rows", None)  # the kernel must not be reached
    if way == "compile":
        graph = torch.compile(layer, fullgraph=True, backend="aot_eager")
    elif way == "export":
        graph = torch.export.export(layer, (images,)).module()
    else:
        graph = torch.jit.script(layer) if way == "script" else torch.jit.trace(layer, images, check_trace=False)
        torch.jit.save(graph, io.BytesIO())
    torch.testing.assert_close(graph(images), expected, rtol=0, atol=1e-4)


def test_bfloat16_autocast_trains():
    network = nn.Sequential(nn.Conv2d(1, 4, 3), HybridConv2d(4, 8, 3), nn.Conv2d(8, 1, 1))
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.rand(2, 1, 12, 12)).sum().backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in network.parameters())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forked_loader_workers_can_run_the_kernel():
    layer, images = HybridConv2d(1, 8, 3).requires_grad_(False), torch.rand(4, 1, 64, 64)
    expected = layer(images)
    loader = torch.utils.data.DataLoader(
        images, batch_size=None, num_workers=1, collate_fn=layer, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(torch.stack(list(loader)), expected)


@pytest.mark.cuda
def test_cuda_equals_the_cpu_kernel():
    torch.manual_seed(0)
    layer, images = HybridConv2d(3, 8, 3, padding=1), torch.randn(2, 3, 16, 16)
    expected = layer(images)
    for module in (layer.cuda(), torch.compile(layer, fullgraph=True)):
        torch.testing.assert_close(module(images.cuda()).cpu(), expected, rtol=0, atol=1e-2)  # TF32
