"""Prints the tables of docs/performance.md. Run it on a quiet machine."""

import argparse
import platform

import monai
import torch

from benchmarks import (
    commands,
    coverage,
    dicom,
    evaluating,
    gpu,
    network,
    preparing,
    resampling,
    rescap,
    tracking,
    training,
    whole_scan,
)

PARTS = {
    "network": network.run,
    "rescap": rescap.run,
    "resampling": resampling.run,
    "dicom": dicom.run,
    "prepare": preparing.run,
    "segment": whole_scan.run,
    "train": training.run,
    "gpu": gpu.run,
    "evaluate": evaluating.run,
    "commands": commands.run,
    "track": tracking.run,
    "growth": tracking.growth,
    "coverage": coverage.run,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="run this part alone; repeatable")
    chosen = parser.parse_args().only or PARTS
    print(
        f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads, "
        f"PyTorch {torch.__version__}, MONAI {monai.__version__}"
    )
    for name in chosen:
        PARTS[name]()
