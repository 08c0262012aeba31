from copy import deepcopy

import pytest
import torch
from monai.networks.nets import BasicUNet
from torch import nn

from medrot.networks import HybridUNet, ResCap
from medrot.training import ConvMuon
from medrot.training.loop import Schedule, Training
from medrot.training.replay import Replayed, can_replay


def test_only_known_layers_are_replayed():
    assert can_replay(HybridUNet()) and can_replay(ResCap())
    assert not can_replay(nn.Sequential(HybridUNet(), BasicUNet(2)))


@pytest.mark.cuda
@pytest.mark.filterwarnings("error::UserWarning")
def test_replayed_steps_equal_launched_ones_whatever_the_batch():
    torch.manual_seed(0)
    launched = HybridUNet(2, 3, [8, 16]).double().cuda()
    next(launched.parameters()).requires_grad_(False)
    twin = deepcopy(launched)
    batches = [torch.randn(size, 2, 16, 16).double().cuda() for size in (4, 4, 3, 4, 4)]
    for network in (launched, Replayed(twin)):
        optimizer = torch.optim.SGD(network.parameters(), 0.01)
        for batch in batches:
            optimizer.zero_grad()
            (network(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(twin.state_dict(), launched.state_dict())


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
