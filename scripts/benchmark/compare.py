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
  jax            the rewrite in jax_workloads.py; for the programs of science_workloads.py
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import functools
import json
import math
import multiprocessing
import os
import resource
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

CHECKED_STEPS = 4
ROUNDS = 5
TOLERANCE = {"float32": 5e-3, "bfloat16": 5e-2}  # relative, by the dtype that a workload computes in
MEMORY_LIMIT = 8 << 30  # a backend that leaks fails alone
SPIN_SECONDS = 0.05  # a thread pool spins for a while after its work, which would slow the next backend's round
EXIT_SECONDS = 10  # that a worker has to clean up after its last report
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h

Result = dict[str, Any]  # of one backend: "error", or "step" and "cold" in seconds, "values" and the memory figures


@dataclass(frozen=True)
class Method:
    """How a workload is measured. Times are in seconds."""

    target: str = "cpu"
    cold_steps: int = 32
    warmup: float = 10  # of Braid, which compiles a kernel only once it has run for long enough; others get a round
    round: float = 0.5
    timeout: float = 600  # for one backend to warm up
    tolerance: float = TOLERANCE["float32"]
    warm_together: bool = False
    return_memory: bool = False
    keeps_state: bool = True  # then the first steps can be checked again only on a rebuilt workload


def build(name: str, backend: str, target: str) -> Callable[[int], float]:
    import array_workloads  # noqa: F401
    import engines
    import language_workloads  # noqa: F401
    import losing_workloads  # noqa: F401
    import model_workloads  # noqa: F401
    import real_workloads  # noqa: F401
    import science_workloads  # noqa: F401
    import torch
    import wide_workloads  # noqa: F401
    from workloads import WORKLOADS, Setup

    if backend == "jax":
        import jax_workloads

        torch.manual_seed(0)
        return jax_workloads.WORKLOADS[name]()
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
    step = WORKLOADS[name](Setup(device, target == "cuda", jits.get(backend, lambda f: f), tuned))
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


def values_when_warm(run: Callable[[int], float], steps: int) -> list[float]:
    import torch

    before = torch.get_device_module("braid").stats()["ops_fused"]
    values = [run(i) for i in range(steps)]
    if torch.get_device_module("braid").stats()["ops_fused"] == before:
        raise RuntimeError("nothing was fused")
    return values


def keep_freed_memory() -> None:
    """glibc otherwise hands freed tensors back to the kernel, and page faults swing eager's time ninefold."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)


def prepare_process(backend: str, method: Method, caches: str) -> None:
    os.setpgid(0, 0)  # so that stop() reaches the compilers that this process starts
    for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "BRAID_CACHE_DIR"):
        os.environ[variable] = os.path.join(caches, backend, variable)
    os.environ["BRAID_TARGET"] = method.target
    if backend == "braid-no-cxx":
        os.environ["CXX"] = "/nonexistent"
    if not method.return_memory:
        keep_freed_memory()
    if method.target == "cpu":
        os.environ["TORCH_WARM_POOL"] = "0"  # Inductor's workers for Triton would start up beside a timed round
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))


def failure(error: Exception) -> Result:
    return {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"}


def worker(pipe: Connection, name: str, backend: str, method: Method, caches: str) -> None:
    prepare_process(backend, method, caches)
    is_braid = backend.startswith("braid")
    try:
        start_mib = peak_mib("cpu")
        run = build(name, backend, method.target)
        start = time.perf_counter()
        values = [run(i) for i in range(method.cold_steps)][:CHECKED_STEPS]
        cold = time.perf_counter() - start
        done = method.cold_steps

        def seconds_per_step(duration: float) -> float:
            nonlocal done
            first, start = done, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < duration:
                run(done)
                done += 1
            if is_braid:
                wait_for_compiles()  # so that none runs beside another backend's round
            return elapsed / (done - first)

        if is_braid:
            wait_for_compiles()
        seconds_per_step(method.warmup if is_braid else method.round)
        pipe.send({"cold": cold, "values": values, "start_mib": start_mib})
        while pipe.recv():
            pipe.send({"round": seconds_per_step(method.round)})
        last: Result = {"peak_mib": peak_mib(method.target)}
        if is_braid:
            rerun = build(name, backend, method.target) if method.keeps_state else run
            last["warm_values"] = values_when_warm(rerun, len(values))
        pipe.send(last)
    except Exception as error:
        pipe.send(failure(error))


def report(pipe: Connection, deadline: float) -> Result:
    try:
        return pipe.recv() if pipe.poll(max(0, deadline - time.time())) else {"error": "timed out"}
    except EOFError:
        return {"error": "crashed"}


def stop(process: Any) -> None:
    """Ends a worker, and any compiler that it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def reject_wrong(results: dict[str, Result], tolerance: float) -> None:
    if "error" in results["eager"]:
        for result in results.values():
            result.setdefault("error", "eager failed, so there is nothing to compare with")
        return
    expected = results["eager"]["values"]
    for result in results.values():
        for values in (result.get("values", []), result.get("warm_values", [])):
            if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(values, expected, strict=False)):
                result["error"] = f"wrong result: {values} for {expected}"


def process_context(target: str) -> Any:
    """On a GPU imports would take longer than the measurements, so they are made once. On the CPU they would count
    towards every workload's peak memory."""
    if target == "cpu":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    models = [f"transformers.models.{model}.modeling_{model}" for model in ("gpt2", "llama", "bert")]
    context.set_forkserver_preload(["torch", "torch._dynamo", "torchvision", *models])
    return context


def add_round(result: Result, reply: Result) -> None:
    result.update(reply)
    if "round" in result:
        result.setdefault("rounds", []).append(result.pop("round"))
        result["step"] = statistics.median(result["rounds"])


def measure(
    name: str, backends: list[str], method: Method, context: Any, outsiders: Mapping[str, Callable[[], Result]] = {}
) -> dict[str, Result]:
    """`backends` includes eager. `outsiders` are programs that time themselves: each is called for one round."""
    pipes: dict[str, Connection] = {}
    processes: dict[str, Any] = {}
    results: dict[str, Result] = {outsider: {} for outsider in outsiders}

    def await_warm_up(backend: str, deadline: float) -> None:
        results[backend] = report(pipes[backend], deadline)
        if results[backend].get("error") == "timed out":
            results[backend]["warm_up_limit"] = method.timeout
        if "error" in results[backend]:
            stop(processes.pop(backend))

    def ask(backend: str, another_round: bool) -> Result:
        time.sleep(SPIN_SECONDS)
        if backend in outsiders:
            return outsiders[backend]() if another_round else {}
        pipes[backend].send(another_round)
        return report(pipes[backend], time.time() + method.timeout)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        try:
            for backend in backends:
                pipes[backend], theirs = context.Pipe()
                process = context.Process(target=worker, args=(theirs, name, backend, method, caches))
                process.start()
                processes[backend] = process
                theirs.close()
                if not method.warm_together:
                    await_warm_up(backend, time.time() + method.timeout)
            deadline = time.time() + method.timeout
            for backend in backends if method.warm_together else []:
                await_warm_up(backend, deadline)

            for another_round in [True] * ROUNDS + [False]:
                for backend, result in results.items():
                    if "error" not in result:
                        add_round(result, ask(backend, another_round))
                    if "error" in result and backend in processes:
                        stop(processes.pop(backend))
            for process in processes.values():
                process.join(EXIT_SECONDS)
        finally:
            for process in processes.values():
                stop(process)
    reject_wrong(results, method.tolerance)
    return results


def main() -> None:
    from workloads import WORKLOADS

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="default: the twelve of workloads.py")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backends", type=lambda s: s.split(","), default=["eager", "compile", "braid"])
    parser.add_argument("--warmup", type=float, default=Method.warmup, help="seconds, for Braid's backends")
    parser.add_argument("--round", type=float, default=Method.round, help="seconds")
    parser.add_argument("--timeout", type=float, default=Method.timeout, help="seconds for one backend to warm up")
    parser.add_argument("--warm-together", action="store_true", help="for machines with many cores")
    parser.add_argument("--return-memory", action="store_true", help="leave malloc as it is, for true peaks")
    parser.add_argument("--json")
    args = parser.parse_args()
    args.backends = ["eager", *(b for b in args.backends if b != "eager")]

    method = Method(
        target=args.target,
        warmup=args.warmup,
        round=args.round,
        timeout=args.timeout,
        tolerance=TOLERANCE["bfloat16" if args.target == "cuda" else "float32"],
        warm_together=args.warm_together,
        return_memory=args.return_memory,
    )
    table = {}
    for name in args.workloads:
        table[name] = row = measure(name, args.backends, method, process_context(args.target))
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
