"""Time how long after its first step a workload launches no more than it does in the end, at its GPU size.

usage: scripts/on_null_cuda python scripts/benchmark/time_to_replay.py WORKLOAD

Plans are made in the background, from an empty cache.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import torch
from support import null_cuda
from workloads import WORKLOADS, Setup

QUIET_SECONDS = 12  # without a new plan, after which there will be none
LAUNCHES = ("kernels", "blas_calls", "cudnn_calls", "memsets")
#: A step has settled if it has at most this many launches more than the fewest, as a share of the first steps'.
SETTLED_SHARE = 0.05


def measure(workload: str) -> str:
    import torch_braid  # noqa: F401

    stats = torch.get_device_module("braid").stats
    step = WORKLOADS[workload](Setup("braid", True, lambda f: f))
    steps: list[tuple[float, int]] = []
    plans, last_plan = 0, 0.0
    for i in itertools.count():
        # Checks of valid data read True, and an expert gets some number of tokens.
        with null_cuda.answering({1: 1, 4: 4000 + 37 * i % 191}), null_cuda.counting() as calls:
            step(i).item()
        steps.append((time.perf_counter(), sum(calls[kind] for kind in LAUNCHES)))
        if plans != (plans := stats()["graphs_lowered"]):
            last_plan = steps[-1][0]
        if plans and steps[-1][0] > last_plan + QUIET_SECONDS:
            break
    start, fewest = steps[0][0], min(launches for _, launches in steps)
    most = fewest + SETTLED_SHARE * steps[1][1]
    settled = next(i for i, (_, launches) in enumerate(steps) if launches <= most)
    return (
        f"{workload:17} settles after {steps[settled][0] - start:5.1f} s and {settled:4} steps, from {steps[1][1]:5} "
        f"launches to {fewest:4}; {stats()['kernels_compiled']:3} kernels by {last_plan - start:5.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    workload = parser.parse_args().workload
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.update(BRAID_CACHE_DIR=cache, BRAID_COMPILE="background")
        print(measure(workload))


if __name__ == "__main__":
    main()
