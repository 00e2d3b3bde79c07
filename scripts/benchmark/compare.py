"""Time the workloads on several backends side by side.

Each backend runs in its own process with empty compile caches. `cold` is the time of the first
32 steps. `step` is the median over rounds that alternate between the backends, after a further
warm-up. Every step's result is read with .item(), as a loop that logs its loss does.
A backend whose first results differ from eager's has no time. Braid is checked once more on a
rebuilt workload after the rounds, when its compiled kernels have taken over.

  eager          the program as written
  braid          the same program with the device string changed
  compile        torch.compile around the model
  compile-tuned  an expert's version: mode="reduce-overhead", fused optimizer, static cache
  braid-no-cxx   `braid` where there is no C++ compiler
  braid-compile  the expert's version on braid, with torch.compile(backend="braid")
  onnxruntime    the model exported to that engine; for the inference workloads of model_workloads.py
  openvino       the same
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

COLD_STEPS = 32
CHECKED_STEPS = 4
ROUNDS = 5
TOLERANCE = {"cpu": 5e-3, "cuda": 5e-2}  # the GPU sizes train in bfloat16
MEMORY_LIMIT = 8 << 30  # a backend that leaks fails alone


def build(name: str, backend: str, target: str, growth: float = 1) -> Callable[[int], float]:
    import array_workloads  # noqa: F401
    import engines
    import model_workloads  # noqa: F401
    import real_workloads  # noqa: F401
    import science_workloads  # noqa: F401
    import torch
    import wide_workloads  # noqa: F401
    from workloads import WORKLOADS, Setup

    device = target
    if backend.startswith("braid"):
        import torch_braid  # noqa: F401

        device = "braid"
    jits: dict[str, Callable[[Any], Any]] = {
        "compile": torch.compile,
        "compile-tuned": functools.partial(torch.compile, mode="reduce-overhead"),
        "braid-compile": functools.partial(torch.compile, backend="braid"),
        "onnxruntime": functools.partial(engines.exported, engines.open_onnxruntime),
        "openvino": functools.partial(engines.exported, engines.open_openvino),
    }
    tuned = backend in ("compile-tuned", "braid-compile")
    torch.manual_seed(0)
    step = WORKLOADS[name](Setup(device, target == "cuda", jits.get(backend, lambda f: f), tuned, growth))
    return lambda i: step(i).item()


def peak_mib(target: str) -> float:
    import torch

    if target == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    torch.cuda.init()
    return torch.cuda.max_memory_reserved() / 2**20


def wait_for_compiles() -> None:
    import torch

    torch.ops.braid._wait_for_compiles()


def values_when_warm(run: Callable[[int], float]) -> list[float]:
    import torch

    before = torch.get_device_module("braid").stats()["ops_fused"]
    values = [run(i) for i in range(CHECKED_STEPS)]
    if torch.get_device_module("braid").stats()["ops_fused"] == before:
        raise RuntimeError("nothing was fused")
    return values


def worker(pipe: Connection, name: str, backend: str, args: argparse.Namespace, caches: str) -> None:
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "BRAID_CACHE_DIR"):
        os.environ[variable] = os.path.join(caches, backend, variable)
    os.environ["BRAID_TARGET"] = args.target
    if backend == "braid-no-cxx":
        os.environ["CXX"] = "/nonexistent"
    if args.target == "cpu":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    try:
        run = build(name, backend, args.target)
        start = time.perf_counter()
        values = [run(i) for i in range(COLD_STEPS)]
        cold = time.perf_counter() - start
        done = COLD_STEPS

        def seconds_per_step(duration: float) -> float:
            nonlocal done
            first, start = done, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < duration:
                run(done)
                done += 1
            return elapsed / (done - first)

        if backend.startswith("braid"):
            wait_for_compiles()
        seconds_per_step(args.warmup)
        pipe.send({"cold": cold, "values": values[:CHECKED_STEPS]})
        while pipe.recv():
            pipe.send({"round": seconds_per_step(args.round)})
        last: dict[str, Any] = {"peak_mib": peak_mib(args.target)}
        if backend.startswith("braid"):
            last["values"] = values_when_warm(build(name, backend, args.target))
        pipe.send(last)
    except Exception as error:
        pipe.send({"error": f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"})


def report(pipe: Connection, deadline: float) -> dict[str, Any]:
    try:
        return pipe.recv() if pipe.poll(max(0, deadline - time.time())) else {"error": "timed out"}
    except EOFError:
        return {"error": "crashed"}


def reject_wrong(results: dict[str, dict[str, Any]], tolerance: float) -> None:
    if "error" in results["eager"]:
        for result in results.values():
            result.setdefault("error", "eager failed, so there is nothing to compare with")
        return
    for result in results.values():
        pairs = zip(result.get("values", []), results["eager"]["values"], strict=False)
        if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
            result["error"] = f"wrong result: {result['values']} for {results['eager']['values']}"


def process_context(target: str) -> Any:
    """On a GPU imports would take longer than the measurements, so they are made once. On the CPU they would count
    towards every workload's peak memory."""
    if target == "cpu":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{model}.modeling_{model}" for model in ("gpt2", "llama", "bert")]
    context.set_forkserver_preload(["torch", "torch._dynamo", "torchvision", *models])
    return context


def measure(name: str, args: argparse.Namespace, caches: str) -> dict[str, dict[str, Any]]:
    context = process_context(args.target)
    pipes: dict[str, Connection] = {}
    processes: dict[str, Any] = {}
    results: dict[str, dict[str, Any]] = {}

    def await_warm_up(backend: str, deadline: float) -> None:
        results[backend] = report(pipes[backend], deadline)
        if "error" in results[backend]:
            processes[backend].kill()

    try:
        for backend in args.backends:
            pipes[backend], theirs = context.Pipe()
            processes[backend] = context.Process(target=worker, args=(theirs, name, backend, args, caches))
            processes[backend].start()
            theirs.close()
            if not args.warm_together:
                await_warm_up(backend, time.time() + args.timeout)
        deadline = time.time() + args.timeout
        for backend in args.backends if args.warm_together else []:
            await_warm_up(backend, deadline)

        times: dict[str, list[float]] = {backend: [] for backend in args.backends}
        for another_round in [True] * ROUNDS + [False]:
            for backend, result in results.items():
                if "error" not in result:
                    pipes[backend].send(another_round)
                    result.update(report(pipes[backend], time.time() + args.timeout))
                    if "round" in result:
                        times[backend].append(result.pop("round"))
                        result["step"] = statistics.median(times[backend])
    finally:
        for process in processes.values():
            process.join(10)
            process.kill()
    reject_wrong(results, TOLERANCE[args.target])
    return results


def main() -> None:
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="default: the twelve of workloads.py")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backends", type=lambda s: s.split(","), default=["eager", "compile", "braid"])
    parser.add_argument("--warmup", type=float, default=10, help="seconds")
    parser.add_argument("--round", type=float, default=0.5, help="seconds")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one backend to warm up")
    parser.add_argument("--warm-together", action="store_true", help="for machines with many cores")
    parser.add_argument("--return-memory", action="store_true", help="leave malloc as it is, for true peaks")
    parser.add_argument("--json")
    args = parser.parse_args()
    args.backends = ["eager", *(b for b in args.backends if b != "eager")]

    # glibc otherwise hands freed tensors back to the kernel, and page faults swing eager's time ninefold.
    if not args.return_memory:
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 32))
    table = {}
    for name in args.workloads:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            table[name] = row = measure(name, args, caches)
        for backend, r in row.items():
            figures = r.get("error") or (
                f"step {r['step'] * 1e3:9.3f} ms  {row['eager']['step'] / r['step']:6.2f}x eager"
                f"  cold {r['cold']:6.1f} s  peak {r['peak_mib']:6.0f} MiB"
            )
            print(f"{name:21}{backend:15}{figures}", flush=True)
        if args.json:
            with open(args.json, "w") as file:
                json.dump(table, file, indent=1)

    for backend in args.backends[1:]:
        rows = [row for row in table.values() if "error" not in row[backend]]
        summary = f"{backend}: {len(rows)}/{len(table)} ran"
        if len(rows) == len(table):
            speed = statistics.geometric_mean(r["eager"]["step"] / r[backend]["step"] for r in rows)
            cold = statistics.geometric_mean(r[backend]["cold"] / r["eager"]["cold"] for r in rows)
            summary += f", {speed:.2f}x eager's speed, {cold:.2f}x its cold time"
        print(summary)
    if any("error" in r for row in table.values() for b, r in row.items() if b.startswith(("braid", "eager"))):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
