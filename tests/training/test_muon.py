from copy import deepcopy

import pytest
import torch
from torch import nn

from medrot.networks import HybridUNet
from medrot.training import ConvMuon
from medrot.training.loop import Schedule, Training
from medrot.training.muon import _orthogonalized


def step(network, optimizer, seed):
    optimizer.zero_grad()
    network(torch.randn(2, 3, 5, 5, generator=torch.Generator().manual_seed(seed))).square().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("filters", [4, 40])
def test_filters_move_as_under_pytorchs_muon_and_the_rest_as_under_adamw(filters):
    torch.manual_seed(0)
    network = nn.Conv2d(3, filters, 3)
    matrix, bias = (nn.Parameter(p.detach().clone().view(filters, -1)) for p in network.parameters())
    start, ours = matrix.detach().clone(), ConvMuon(network, 0.01, 0.1)
    theirs = (
        torch.optim.Muon([matrix], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.01, weight_decay=0.1),
    )
    for _ in range(3):
        for own, other, optimizer in zip(network.parameters(), (matrix, bias), theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone().view(filters, -1)
            optimizer.step()
        ours.step()
    assert (network.weight.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()  # theirs is in bfloat16
    torch.testing.assert_close(network.bias, bias[:, 0])


def test_it_resumes_from_its_state():
    whole = nn.Conv2d(3, 4, 3)
    optimizer = ConvMuon(whole, 0.01)
    step(whole, optimizer, 0)
    resumed = ConvMuon(twin := deepcopy(whole), 0.01)
    resumed.load_state_dict(deepcopy(optimizer.state_dict()))
    step(whole, optimizer, 1), step(twin, resumed, 1)
    assert torch.equal(whole.weight, twin.weight) and torch.equal(whole.bias, twin.bias)


def test_a_step_whose_scaled_loss_overflowed_is_skipped():
    network, scaler = nn.Conv2d(3, 4, 3), torch.amp.GradScaler("cpu")
    before, optimizer = deepcopy(network.state_dict()), ConvMuon(network, 0.01)
    scaler.scale(network(torch.ones(1, 3, 5, 5)).sum() * 1e38).backward()
    scaler.step(optimizer)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.cuda
def test_filters_of_many_sizes_move_on_cuda_as_on_the_cpu():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 40, 3), nn.Conv2d(40, 5, 3), nn.Conv3d(5, 64, 3), nn.Conv2d(9, 1, 1))
    twin = deepcopy(network).cuda()
    optimizers = ConvMuon(network, 0.01, 0.1), ConvMuon(twin, 0.01, 0.1)
    for _ in range(3):
        for weight, other in zip(network.parameters(), twin.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            other.grad = weight.grad.cuda()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(twin.cpu().state_dict(), network.state_dict(), rtol=0, atol=2e-5)


def test_matrices_are_orthogonalized_together_as_they_are_apart():
    torch.manual_seed(0)
    matrices = [torch.randn(shape) for shape in ((40, 27), (5, 360), (64, 135), (1, 9))] + [torch.zeros(3, 4)]
    torch.testing.assert_close(_orthogonalized(matrices, True), _orthogonalized(matrices, False), rtol=0, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_hybrid_network_learns_on_cuda_as_on_the_cpu(precision):
    def losses(device, precision):
        torch.manual_seed(0)
        network, images = HybridUNet(1, 1, [8, 16], normalize_output=False), torch.randn(960, 1, 16, 16)
        samples = [{"image": image, "label": (image > 0).float()} for image in images]
        parts = network, nn.BCEWithLogitsLoss(), ConvMuon(network, 0.02), samples, Schedule(4, 30, 8, 0)
        return Training("", *parts, torch.device(device), precision).run().losses

    expected = losses("cpu", "float32")
    assert expected[-1] < 0.2 and losses("cuda", precision)[1:] == pytest.approx(expected[1:], abs=0.03)
