"""Where ``medrot segment`` spends its time on one scan, beside the least that each part could take."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.timing import MODULE, medians, print_table, process, timed

STEPS = ("Importing", "Reading, during the import", "Networks", "Resampling and cleaning", "Measuring and writing")


def _profile(scan: str, bundle: str, out: str) -> None:
    """The command's steps, one after another, in a new process."""
    from medrot._importing import importing_monai, only_segmenting
    from medrot._memory import reuse_freed_memory

    started, seconds, inputs = time.perf_counter(), Counter(), Counter()
    only_segmenting()
    reuse_freed_memory()
    with importing_monai():
        import medrot.networks
        from medrot.inference import Segmenter
        from medrot.inference.bundle import Bundle
        from medrot.workflows import segmentation
    seconds[STEPS[0]] = time.perf_counter() - started

    def watched(step: str, function: Callable) -> Callable:
        def call(*arguments):
            spent, result = timed(lambda: function(*arguments))
            seconds[step] += spent
            return result

        return call

    def network(own: Bundle):
        found = build(own)
        if "members" not in own.config:
            found.register_forward_pre_hook(lambda module, given: inputs.update([(module, given[0].shape)]))
            found.forward = watched(STEPS[2], found.forward)
        return found

    build, Bundle.network = Bundle.network, network
    segmentation._Input.__init__ = watched(STEPS[1], segmentation._Input.__init__)
    Segmenter.__call__ = watched(STEPS[3], Segmenter.__call__)
    segmentation.write_case = watched(STEPS[4], segmentation.write_case)
    medrot.segment(scan, bundle, out, overwrite=True)
    seconds[STEPS[3]] -= seconds[STEPS[2]]
    Path(out, "profile.json").write_text(json.dumps([seconds, sum(_operations(*key) * n for key, n in inputs.items())]))


def _operations(network, shape) -> int:
    """Of its convolutions and matrix products, by the plain definition."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        type(network).forward(network.to("meta"), torch.empty(shape, device="meta"))
    return counter.get_total_flops()


def run(scan: Path, bundles: Sequence[str], out: Path) -> None:
    import torch
    from isal import igzip

    packed, square, columns = scan.read_bytes(), torch.rand(2048, 2048), []
    jobs = {"unpack": lambda: igzip.decompress(packed), "multiply": lambda: square @ square}
    jobs |= {name: lambda name=name: process(f"import {name}") for name in ("torch", "monai")}
    least = medians(jobs, 2)
    rate = 2 * len(square) ** 3 / least["multiply"]
    for bundle in bundles:
        process(MODULE("benchmarks.breakdown"), scan, bundle, out)
        seconds, operations = json.loads((out / "profile.json").read_text())
        columns.append([f"{seconds[step]:.2f} s" for step in STEPS])
        columns[-1][2] += f" (floor {operations / rate:.2f} s)"
    floors = [f"`import torch`: {least['torch']:.2f} s; `import monai`: {least['monai']:.2f} s"]
    floors += [f"Decompressing: {least['unpack']:.2f} s", f"A large matrix product's {rate / 1e9:.0f} GFLOP/s", "", ""]
    header = ["Step", *(f"`{bundle}`" for bundle in bundles), "Floor"]
    print_table("What remains", header, zip(STEPS, *columns, floors, strict=True))


if __name__ == "__main__":
    _profile(*sys.argv[1:])
