"""Drives Braid to its limits, which takes too long for the tests. docs/internals/testing.md lists the cases.

Each case runs in a process of its own with an empty kernel cache, checks its values, and fails if it is out of bounds.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

REPOSITORY = Path(__file__).resolve().parents[2]
MEGABYTE = 2**20

Case = Callable[[], str]
CASES: dict[str, tuple[Case, dict[str, str]]] = {}


def case(**variables: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        CASES[function.__name__] = function, variables
        return function

    return register


def counter(name: str) -> int:
    return int(torch.get_device_module("braid").stats()[name])


def resident() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / MEGABYTE


def cpu_seconds() -> float:
    """Of this process and its compilers, which a busy machine disturbs less than it does the clock."""
    return sum(os.times()[:4])


class Cost:
    def __enter__(self) -> "Cost":
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self.seconds, self.megabytes = -cpu_seconds(), -resident()
        return self

    def __exit__(self, *error: object) -> None:
        torch.ops.braid._wait_for_compiles()
        peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        self.seconds += cpu_seconds()
        self.megabytes += int(peak.split()[1]) / 1024

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, +{self.megabytes:.0f} MiB"


def tenfold(run: Callable[[int], None], size: int) -> str:
    """Linear growth, with a factor of two to spare and a floor under the smaller figures."""
    with Cost() as small:
        run(size // 10)
    with Cost() as large:
        run(size)
    report = f"{size // 10:,}: {small}; {size:,}: {large}"
    assert large.seconds < 20 * max(small.seconds, 0.1) and large.megabytes < 20 * max(small.megabytes, 5), report
    return report


@case()
def million_ops() -> str:
    def run(ops: int) -> None:
        total = torch.zeros(16, device="braid")
        for _ in range(ops // 2):
            total = (total + 1).abs()
        assert total.tolist() == [ops // 2] * 16

    return tenfold(run, 1_000_000)


@case()
def deep_chain() -> str:
    def run(depth: int) -> None:
        x = y = torch.ones(16, device="braid", requires_grad=True)
        for _ in range(depth // 2):
            y = y * -1 + 1
        y.sum().backward()
        assert x.grad is not None and y.tolist() == x.grad.tolist() == [1] * 16

    return tenfold(run, 100_000)


@case(BRAID_COMPILE="sync")
def one_growing_graph() -> str:
    """Each value has two readers, which hangs any walk that takes the graph for a tree."""

    def run(ops: int) -> None:
        x = y = torch.ones(64).to("braid")
        for _ in range(ops // 2):
            y = (y + y) - x
        assert y.tolist() == [1] * 64

    report = tenfold(run, 1000)
    assert counter("ops_fused") >= 1000
    return report


@case()
def wide_cat() -> str:
    def run(count: int) -> None:
        rows = torch.arange(count * 4.0).view(count, 4)
        pieces = [row.to("braid") for row in rows]
        for _ in range(4):
            assert torch.equal((torch.cat([piece + 1 for piece in pieces]) * 2).cpu(), (rows.flatten() + 1) * 2)
            torch.ops.braid._wait_for_compiles()

    return tenfold(run, 10_000)


@case()
def growing_cat() -> str:
    """Every call has a new signature, longer than the last."""
    pieces: list[torch.Tensor] = []
    with Cost() as cost:
        for count in range(1, 2001):
            pieces.append(torch.ones(2).to("braid"))
            assert torch.cat(pieces).sum().item() == 2 * count
    assert cost.megabytes < 400, cost
    return f"2,000 steps: {cost}"


@case(BRAID_COMPILE="sync")
def huge_tensor() -> str:
    elements = 2**31 + 1024
    with Cost() as cost:
        x = torch.ones(elements, dtype=torch.int8, device="braid")
        x[-3:] = 20
        y = x * 2 + 1
        assert y[-4:].tolist() == [3, 41, 41, 41]
        assert y.sum().item() == 3 * elements + 3 * 38
        assert y.argmax().item() == elements - 3
        assert y.view(2, -1).t().amax(0).tolist() == [3, 41]
        assert y.view(-1, 1024)[:, -1].sum().item() == 3 * (elements // 1024) + 38
    assert counter("ops_fused") >= 6
    assert cost.megabytes < 2.5 * elements / MEGABYTE, cost
    return f"{elements:,} elements: {cost}"


def assert_flat(step: Callable[[], None], steps: int) -> str:
    """Caches fill and empty, so this compares the peaks of the fifths of a run."""
    peaks = []
    for _ in range(5):
        samples = []
        for index in range(steps // 5):
            step()
            if index % 50 == 0:
                samples.append(resident())
        peaks.append(max(samples))
    report = f"{steps:,} steps; peak resident MiB in each fifth: {', '.join(f'{peak:.0f}' for peak in peaks)}"
    assert max(peaks[2:]) < 1.05 * max(peaks[:2]), report
    return f"{report}; {counter('kernels_compiled')} kernels compiled"


@case()
def changing_shapes() -> str:
    def step() -> None:
        shape = [random.randint(1, 48) for _ in range(3)]
        x = torch.ones(shape, device="braid")
        y = (x * 2 + 1).relu().sum(1) @ torch.ones(shape[2], 2, device="braid")
        assert y.amax().item() == 3 * shape[1] * shape[2]

    return assert_flat(step, 100_000)


@case(BRAID_COMPILE="off")
def changing_liveness() -> str:
    """The ops are always the same, and the results that are kept never are."""
    x = torch.ones(2).to("braid")

    def step() -> None:
        kept = [y for y in (x + 1 for _ in range(40)) if random.random() < 0.5]
        assert (x * 2).tolist() == [2, 2] and all(y.tolist() == [2, 2] for y in kept[:1])

    return assert_flat(step, 50_000)


@case(BRAID_COMPILE="sync", BRAID_CODEGEN="interp")
def changing_graphs() -> str:
    ops = [torch.neg, torch.abs, torch.floor, torch.relu, torch.sign, torch.square]
    start = torch.tensor([-1.0, 0.5])

    def step() -> None:
        x, expected = start.to("braid"), start
        for op in random.choices(ops, k=12):
            x, expected = op(x), op(expected)
        assert x.tolist() == expected.tolist()

    return assert_flat(step, 30_000)


@case(BRAID_COMPILE="sync", BRAID_TARGET="cpu")
def idle_kernels() -> str:
    """A row's length is part of a kernel's source, so each round makes 128 new kernels."""
    libraries = []
    lengths = range(8, 8 + 128)
    for op in (torch.abs, torch.floor, torch.ceil, torch.trunc, torch.relu, torch.sign, torch.sqrt, torch.reciprocal):
        sums = [op(torch.ones(2, length).to("braid")).sum(1) for length in lengths]
        assert [total[0].item() for total in sums] == list(lengths)
        torch.ops.braid._use_codegen("cpu")  # drops all plans, as a limit would
        maps = Path("/proc/self/maps").read_text().splitlines()
        libraries.append(len({line.split()[4] for line in maps if os.environ["BRAID_CACHE_DIR"] in line}))
    report = f"{counter('kernels_compiled')} kernels compiled; libraries loaded after each round: {libraries}"
    assert counter("kernels_compiled") > 900 and libraries[-1] <= libraries[4], report
    return report


@case(BRAID_COMPILE="sync", BRAID_TARGET="cpu")
def hanging_compiler() -> str:
    compiler = Path(os.environ["BRAID_CACHE_DIR"], "c++")
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\necho started >> "$0.log"\nsleep 1000\n')
    compiler.chmod(0o700)
    os.environ["CXX"] = str(compiler)
    x, began = torch.arange(4.0), time.monotonic()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for op in (torch.neg, torch.abs, torch.floor) * 2:
            assert torch.equal(op(x.to("braid") + 1).cpu(), op(x + 1))
    assert len(caught) == 1 and "hung" in str(caught[0].message), caught
    assert compiler.with_suffix(".log").read_text() == "started\n"
    return f"three graphs: one start, one warning, {time.monotonic() - began:.0f} s"


@case(BRAID_COMPILE="sync")
def full_cache() -> str:
    """Mounts a tiny file system on the cache, in a namespace that only the child sees."""
    source = "import torch, torch_braid; x = torch.ones(2).to('braid') * 3; "
    source += "print(x.tolist(), torch.braid.stats()['ops_fused'])"
    mount = 'mount -t tmpfs -o size=8k,mode=700 tmpfs "$BRAID_CACHE_DIR" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", sys.executable, "-c", source]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.stdout == "[3.0, 3.0] 1\n" and process.stderr.count("is full") == 1, process
    return "fused, with one warning"


@case(GLOO_SOCKET_IFNAME="lo")
def torchrun() -> str:
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, "examples/ddp.py"]
    process = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return "; ".join(process.stdout.splitlines())


def run_in_a_new_process(name: str) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY / "python")]))
        environment = {**os.environ, "PYTHONPATH": paths, "BRAID_CACHE_DIR": cache, **CASES[name][1]}
        return subprocess.run([sys.executable, __file__, "--here", name], env=environment, check=False).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--here", choices=CASES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no case named {', '.join(sorted(unknown))}; the cases are {', '.join(CASES)}")
    if arguments.here:
        import torch_braid  # noqa: F401

        random.seed(0)
        print(f"{arguments.here}: {CASES[arguments.here][0]()}", flush=True)
    elif failed := [name for name in arguments.cases or CASES if not run_in_a_new_process(name)]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
