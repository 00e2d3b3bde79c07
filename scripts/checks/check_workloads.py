"""Runs the benchmark's workloads under BRAID_CHECK, at the target's sizes. Exits with 1 on any mismatch or error."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmark"))

import array_workloads  # noqa: F401
import real_workloads  # noqa: F401
import torch
from support.device import CODEGENS, TARGET, checking, on_a_gpu, stats, use_codegen
from workloads import WORKLOADS, Setup


def check(name: str, steps: int) -> bool:
    torch.manual_seed(0)
    started, before = time.monotonic(), stats()
    step = WORKLOADS[name](Setup("braid", TARGET == "cuda", lambda function: function))
    for number in range(steps):
        step(number).item()
    grown = {counter: total - before[counter] for counter, total in stats().items()}
    print(
        f"{name:19}{grown['checks_passed']:7} results match, {grown['checks_failed']} do not;"
        f"{grown['cuda_graphs_replayed']:5} replays; {time.monotonic() - started:.0f} s",
        flush=True,
    )
    return grown["checks_passed"] > 0 and grown["checks_failed"] == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=list(WORKLOADS), help="default: the twelve, and the array and real programs"
    )
    parser.add_argument("--steps", type=int, default=12, help="of each workload (default: %(default)s)")
    parser.add_argument("--codegen", choices=CODEGENS, default=TARGET)
    parser.add_argument("--replay", action="store_true", help="on the CPU target, use the stand-in for a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(sorted(unknown))}; the names are {', '.join(WORKLOADS)}")
    use_codegen(arguments.codegen)
    failures = 0
    with checking(), on_a_gpu(arguments.codegen) if arguments.replay else contextlib.nullcontext():
        for name in arguments.workloads:
            try:
                failures += not check(name, arguments.steps)
            except Exception:
                traceback.print_exc()
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
