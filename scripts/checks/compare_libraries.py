"""Runs each job of library_jobs.py on "braid" and in eager PyTorch, and prints a table of their speeds.

Each run has a process of its own, and Braid has its default settings and an empty kernel cache. Exits with 1 if a job
fails or its values differ. scripts/checks/check_libraries installs the libraries and calls this.
"""

import argparse
import importlib
import importlib.metadata
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import torch
from library_jobs import JOBS

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support import null_cuda

# After these steps Braid's compiles are left to finish, so that the rest show the speed of a long job.
COLD_STEPS = 20
MESSAGE_LENGTH = 72


@dataclass
class Run:
    target: str
    values: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    # Braid's, after each step.
    counters: list[dict[str, int]] = field(default_factory=list)

    def cold_seconds(self) -> float:
        """The first step is left out, since it is not told apart from loading."""
        return sum(self.seconds[1:COLD_STEPS])

    def steady_step(self) -> float:
        return statistics.median(self.seconds[COLD_STEPS:])

    def steady_share_fused(self) -> float:
        before, after = self.counters[COLD_STEPS - 1], self.counters[-1]
        fused, *others = (after[name] - before[name] for name in ("ops_fused", "ops_builtin", "ops_immediate"))
        return fused / (fused + sum(others))


def run_job(name: str, device: str) -> Run:
    run, started = Run(device), time.perf_counter()

    def note_step(value: torch.Tensor | float) -> None:
        nonlocal started
        run.values.append(value.item() if isinstance(value, torch.Tensor) else value)
        run.seconds.append(time.perf_counter() - started)
        if device == "braid":
            if len(run.values) == COLD_STEPS:
                torch.ops.braid._wait_for_compiles()
            run.counters.append(torch.get_device_module(device).stats())
        started = time.perf_counter()

    with tempfile.TemporaryDirectory() as folder:
        if device == "braid":
            os.environ["BRAID_CACHE_DIR"] = os.path.join(folder, "kernels")
            importlib.import_module("torch_braid")
            run.target = torch.get_device_module(device).target()
        torch.manual_seed(0)
        JOBS[name].run(device, note_step, Path(folder))
        if device == "braid":
            torch.ops.braid._wait_for_compiles()
    return run


def in_new_process(name: str, device: str) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(run_job, name, device).result()


def describe(error: Exception) -> str:
    """The start of a message says what failed, and names no device."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:MESSAGE_LENGTH]}"


def stops_eager_too(name: str, error: Exception) -> bool:
    try:
        in_new_process(name, "cuda")
    except Exception as eagers:
        return describe(eagers) == describe(error)
    return False


def compare(name: str) -> tuple[bool, str]:
    """Return whether the job passes, and its cells."""
    try:
        ours = in_new_process(name, "braid")
    except Exception as error:
        if null_cuda.IS_LOADED and stops_eager_too(name, error):
            return True, f"needs values or cuSPARSE, as in eager: {describe(error)}"
        raise
    fused = f"{ours.steady_share_fused():.0%}"
    is_planned = ours.counters[-1]["graphs_failed"] == 0
    if null_cuda.IS_LOADED:
        return is_planned, f"ran {len(ours.values)} steps | | | {fused} |"
    eagers = in_new_process(name, ours.target)
    scale = max(map(abs, eagers.values))
    differences = [abs(a - b) / scale for a, b in zip(ours.values, eagers.values, strict=True)]
    speeds = f"{eagers.steady_step() / ours.steady_step():.2f}x | {eagers.cold_seconds() / ours.cold_seconds():.2f}x"
    cells = f"{eagers.steady_step() * 1e3:.0f} ms | {speeds} | {fused} | {max(differences):.0e}"
    return is_planned and all(difference <= JOBS[name].tolerance for difference in differences), cells


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of: {', '.join(JOBS)} (default: all)")
    names = parser.parse_args().jobs or list(JOBS)
    if unknown := set(names) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    print("| job | version | eager's step | speed | first steps | ops fused | difference |")
    failures = []
    for name in names:
        try:
            passes, cells = compare(name)
        except Exception as error:
            passes, cells = False, f"raised {describe(error)}"
            traceback.print_exc()
        print(f"| {name} | {importlib.metadata.version(JOBS[name].distribution)} | {cells} |", flush=True)
        failures += [] if passes else [name]
    print(f"Failed: {', '.join(failures)}" if failures else "All jobs passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
