"""Count the bytes that generated kernels and copies move in a replayed step, at the workloads' GPU sizes.

usage: scripts/on_null_cuda python scripts/benchmark/gpu_traffic.py [--kernels N] WORKLOAD

A kernel's loads and stores count once each, as if its later sweeps came from cache. Libraries do not count.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import real_workloads  # noqa: F401
import torch
import torch_braid  # noqa: F401
from support import null_cuda
from workloads import WORKLOADS, Setup

MOST_STEPS = 64
STEADY_STEPS = 6  # in a row without a capture
GB = 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--kernels", type=int, default=0, help="list so many of those that move the most")
    args = parser.parse_args()
    step = WORKLOADS[args.workload](Setup("braid", True, lambda f: f))
    for i in range(2):  # an optimizer's first step makes other graphs than the rest
        step(i).item()
    with torch.get_device_module("braid").explain() as explanation:
        step(2).item()
    kernels: Counter[str] = Counter()
    for plan in explanation._findings().plans:
        for kernel in plan.steps:
            kernels[plan.title_of(kernel)] += kernel.bytes * kernel.is_kernel

    steady = 0
    for i in range(3, MOST_STEPS):
        with null_cuda.counting() as calls:
            step(i).item()
        steady = 0 if calls["captures"] else steady + 1
        if steady == STEADY_STEPS:
            break
    else:
        raise SystemExit(f"it still captures after {MOST_STEPS} steps")
    copies = 2 * calls["copied_bytes_d2d"]  # read and written
    for title, moved in kernels.most_common(args.kernels):
        print(f"{moved / GB:7.2f} GB  {title}")
    print(f"kernels {kernels.total() / GB:.2f} GB, copies {copies / GB:.2f} GB")


if __name__ == "__main__":
    main()
