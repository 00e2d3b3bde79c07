"""Time the jobs of whole_jobs.py, first step included, with every setting at its default.

Each run is a new process. Importing, and making the model and the data, are not timed.

  eager        the program as written
  first        on braid, with an empty kernel cache
  second       the same again, with the cache that `first` left
  no-compiler  on braid, with an empty cache, where there is no C++ compiler
"""

import argparse
import importlib
import json
import math
import multiprocessing
import os
import random
import resource
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from whole_jobs import JOBS

CHECKED_STEPS, TOLERANCE = 3, 2e-2  # one job is in bfloat16


def timed(name: str, device: str, variables: dict[str, str]) -> dict[str, Any]:
    os.environ.update(variables)
    if device == "braid":
        importlib.import_module("torch_braid")
    random.seed(0)
    torch.manual_seed(0)
    steps = JOBS[name](device)
    torch.manual_seed(1)
    values, times = [], []
    for step in steps:
        start = time.perf_counter()
        values.append(step().item())
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return {"seconds": sum(times), "times": times, "values": values[:CHECKED_STEPS], "peak_mib": peak}


def measure(name: str, run: str, target: str, caches: str) -> dict[str, Any]:
    variables = {"BRAID_TARGET": target, "BRAID_CACHE_DIR": os.path.join(caches, run.replace("second", "first"))}
    if run == "no-compiler":
        variables["CXX"] = "/nonexistent"
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(timed, name, target if run == "eager" else "braid", variables).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--runs", type=lambda s: s.split(","), default=["first", "second", "no-compiler"])
    parser.add_argument("--json")
    args = parser.parse_args()

    multiprocessing.set_forkserver_preload(["torch", "torch._dynamo", "torchvision", "transformers.modeling_utils"])
    table: dict[str, dict[str, Any]] = {}
    for name in args.jobs:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            table[name] = row = {run: measure(name, run, args.target, caches) for run in ["eager", *args.runs]}
        eager, line = row["eager"], f"{name:20} eager {row['eager']['seconds']:5.1f} s"
        for run in args.runs:
            result = row[run]
            pairs = zip(result["values"], eager["values"], strict=True)
            if not all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in pairs):
                raise SystemExit(f"{name}, {run}: wrong result {result['values']} for {eager['values']}")
            result["speed"] = eager["seconds"] / result["seconds"]
            line += f"  {run} {result['speed']:5.2f}x"
        print(line + f"  peak {max(row[run]['peak_mib'] for run in args.runs) / eager['peak_mib']:.2f}x", flush=True)
    if args.json:
        with open(args.json, "w") as file:
            json.dump(table, file, indent=1)
    speeds = {run: [row[run]["speed"] for row in table.values()] for run in args.runs}
    print(", ".join(f"{run} {statistics.geometric_mean(s):.2f}x (worst {min(s):.2f})" for run, s in speeds.items()))


if __name__ == "__main__":
    main()
