import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from medrot import InputError
from medrot.io import Case
from medrot.networks import HybridUNet
from medrot.training.folds import split, with_folds
from medrot.training.loop import Schedule, Training
from medrot.training.pictures import Pictures
from medrot.training.precision import Autocast, choose_precision
from medrot.training.store import Prepared
from medrot.training.validation import DiceValidator, PixelAucValidator

CPU = torch.device("cpu")
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.cuda),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="needs MPS")),
]


def training(epochs=4, loss=None, dropout=0.3, device=CPU, **options):
    torch.manual_seed(0)
    images = torch.randn(64, 4)
    network = nn.Sequential(nn.Linear(4, 16), nn.Dropout(dropout), nn.Linear(16, 2))
    samples, optimizer = Pictures(images, (images[:, 0] > 0).numpy(), 0), torch.optim.SGD(network.parameters(), 0.5)
    options = {"precision": "float32"} | options
    return Training(
        "toy", network, loss or nn.CrossEntropyLoss(), optimizer, samples, Schedule(epochs, 5, 8, 0), device, **options
    )


def weights(run):
    return nn.utils.parameters_to_vector(run.network.parameters()).detach().clone()


def test_the_highest_lower_bound_is_kept_also_across_a_resume(tmp_path):
    scores, seen = iter([(0.9, 0.3), (0.7, 0.6), (0.95, 0.5), (0.99, 0.1)]), []

    def validate(network):
        seen.append(nn.utils.parameters_to_vector(network.parameters()).clone())
        return next(scores)

    def stop(history):
        if len(history.losses) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training(validate=validate).run(tmp_path / "c.pt", each_epoch=stop)
    resumed, unbroken = training(validate=validate), training()
    assert resumed.run(tmp_path / "c.pt").chosen_epoch() == 2 and torch.equal(weights(resumed), seen[1])
    unbroken.run()
    assert torch.equal(weights(unbroken), seen[3])  # dropout included


def test_a_nan_keeps_the_last_good_checkpoint(tmp_path):
    calls = iter(range(99))
    run = training(loss=lambda logits, _: logits.square().mean() * (np.nan if next(calls) > 12 else 0.01))
    with pytest.raises(InputError, match=r"epoch 3.*holds epoch 2"):
        run.run(tmp_path / "c.pt")
    state = torch.load(tmp_path / "c.pt")
    assert len(state["losses"]) == 2 and all(value.isfinite().all() for value in state["network"].values())


def test_a_time_budget_runs_the_whole_schedule_in_fewer_steps(tmp_path, monkeypatch):
    run, rates = training(epochs=1000), []
    run.optimizer.register_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"]))
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(rates)))  # a second per step
    run.run(tmp_path / "c.pt", seconds=42)
    assert len(rates) == 42 and max(rates) > 0.49 and rates[-1] < 0.001
    assert rates[21] == pytest.approx(0.25)
    assert len(training(epochs=1000).run(tmp_path / "c.pt").losses) == 9


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_mixed_precision_learns_as_float32_does(device, precision):
    mixed, full = training(dropout=0, device=torch.device(device), precision=precision), training(dropout=0)
    assert mixed.run().losses == pytest.approx(full.run().losses, abs=0.02)
    assert weights(mixed).dtype == torch.float32 and full.history.losses[-1] < 0.2
    assert choose_precision("auto", CPU, HybridUNet()) == "float32"


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
@pytest.mark.parametrize(("kind", "stride", "shape"), [(nn.Conv3d, 1, (2, 24, 24)), (nn.Conv2d, 2, (12, 1))])
def test_thin_maps_get_right_gradients_on_a_cpu(precision, kind, stride, shape):
    torch.manual_seed(0)
    layer, maps, gradients = kind(32, 32, 3, stride, 1), torch.randn(3, 32, *shape), []
    for name in (choose_precision(precision, CPU, layer), "float32"):
        gradients += torch.autograd.grad(Autocast(layer, name)(maps).square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()


def test_two_processes_share_each_batch_and_agree(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(f"""
import gc, json, runpy, torch, weakref
from medrot.training import pictures, processes
helpers, taken, get = runpy.run_path({__file__!r}), [], pictures.Pictures.__getitem__
gc.disable()
with processes.together(torch.device("cpu")):
    group = weakref.ref(torch.distributed.group.WORLD)
    run = helpers["training"](dropout=0)
    pictures.Pictures.__getitem__ = lambda self, index: taken.append(index) or get(self, index)
    run.run()
    json.dump([taken, helpers["weights"](run).tolist()], open({str(tmp_path)!r} + f"/{{processes.rank()}}.json", "w"))
assert group() is None, "its threads can abort the process as it exits"
""")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    subprocess.run([*launch, "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", script], check=True, timeout=300)
    (first, ours), (second, theirs) = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    alone = training(dropout=0)
    alone.run()
    assert sorted(first + second) == list(range(160)) and len(first) == len(second)
    assert ours == theirs == pytest.approx(weights(alone).tolist(), abs=1e-5)


def test_validation_dice_is_the_mean_over_scans_that_hold_the_target(tmp_path):
    scans = []
    for number, (found, true) in enumerate([(4, 4), (2, 6), (5, 0)]):
        slices = np.zeros((1, 2, 10, 1), np.float16)
        slices[0, 0, :found], slices[0, 1, :true] = 1, 1
        np.save(tmp_path / f"{number}.npy", slices)
        scans.append(Prepared(tmp_path / f"{number}.npy", ""))
    assert DiceValidator(scans, "abc", lambda inputs, _: inputs - 0.5)(nn.Linear(1, 1)) == (0.75, 0.5)


def test_validation_auc_counts_the_organs_pixels_in_slices_with_a_lesion(tmp_path):
    slices = np.zeros((3, 2, 6, 1), np.float16)
    slices[:, 0, :4, 0] = [[1, 2, 3, 4], [9, 9, 9, 9], [1, 1, 1, 5]]
    slices[0, 1, 1] = slices[2, 1, 3] = 1  # 2 beats four of the six others, and 5 all of them
    np.save(tmp_path / "scan.npy", slices)
    validator = PixelAucValidator([Prepared(tmp_path / "scan.npy", "")], "a", lambda inputs, _: inputs)
    assert validator(nn.Linear(1, 1)) == pytest.approx((10 / 12, 10 / 12))


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=4, max_size=40), st.integers(0, 99))
def test_folds_keep_patients_together_and_spread_disease(patients, seed):
    cases = [Case(f"{p}_{n}", "pP"[n % 2] + str(p)) for p, (scans, _) in enumerate(patients) for n in range(scans)]
    burden = {case.name: float(patients[int(case.patient[1:])][1]) for case in cases}
    folded, ill = with_folds(cases, burden, seed), []
    assert folded == with_folds(cases[::-1], burden, seed)[::-1]
    for fold in range(4):
        sides = [{int(case.patient[1:]) for case in side} for side in split(folded, fold, 0.25, burden, seed)[1:]]
        assert sorted(p for side in sides for p in side) == list(range(len(patients))) and all(sides)
        assert abs(len(sides[2]) - len(patients) / 4) < 1 and abs(len(sides[1]) - len(sides[0] | sides[1]) / 4) < 1
        sick = [sum(patients[p][1] for p in side) for side in sides]
        assert sick[0] or not sick[1]
        ill.append(sick[2])
    assert max(ill) - min(ill) <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers are spawned")
def test_a_gpus_loader_workers_do_not_run_the_callers_script_again(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, torch\n"
        "from medrot.training.loop import _loader\n"
        "os.environ['OMP_NUM_THREADS'] = '2'\n"
        "loader = _loader([5, 6, 7], [[2, 0], [1]], torch.device('cuda'))\n"
        "print(loader.num_workers, [batch.tolist() for batch in loader])\n"
    )
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True, timeout=120)
    assert printed == "1 [[7, 5], [6]]\n"
