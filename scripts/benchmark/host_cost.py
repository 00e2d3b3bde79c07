"""Time what the host spends on a step while a GPU replays it, using the tests' stand-in for the GPU.

usage: host_cost.py [WORKLOAD...]
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import torch
from support.device import on_a_gpu
from workloads import WORKLOADS, Setup

WARM_UP_STEPS = 100
TIMED_STEPS = 64


def host_seconds() -> float:
    return time.perf_counter() - float(torch.ops.braid_shim.seconds_in_replays())


def measure(name: str) -> str:
    step = WORKLOADS[name](Setup("braid", False, lambda f: f))
    for i in range(WARM_UP_STEPS):
        step(i).item()
    stats = torch.get_device_module("braid").stats
    before, start = stats(), host_seconds()
    for i in range(WARM_UP_STEPS, WARM_UP_STEPS + TIMED_STEPS):
        step(i).item()
    milliseconds = 1e3 * (host_seconds() - start) / TIMED_STEPS
    each = {counter: (total - before[counter]) / TIMED_STEPS for counter, total in stats().items()}
    return (
        f"{name:17} {milliseconds:7.2f} ms  {each['ops_recorded']:6.0f} ops  {each['graphs_run']:5.1f} graphs  "
        f"{each['cuda_graphs_replayed']:5.1f} replays  {each['cuda_graphs_captured']:4.1f} captures"
    )


if __name__ == "__main__":
    for workload in sys.argv[1:] or WORKLOADS:
        with on_a_gpu("cpu"):
            print(measure(workload), flush=True)
