"""The device under test and its eager reference. Importing this module loads Braid.

TEST_DEVICE=cpu puts eager PyTorch in Braid's place, which shows whether a test expects what eager does.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from support.cuda_rounding import CudaRounding

REPOSITORY = Path(__file__).resolve().parents[2]
DEVICE = os.environ.get("TEST_DEVICE", "braid")

if DEVICE == "braid":
    os.environ.setdefault("BRAID_COMPILE", "sync")
    os.environ.setdefault("BRAID_VERIFY", "1")
    sys.path.append(str(REPOSITORY / "python"))
    import torch_braid

TARGET: str = torch.get_device_module(DEVICE).target() if DEVICE == "braid" else DEVICE
BUILT_WITH_CUDA = DEVICE == "braid" and torch.ops.braid._build_info()["cuda"] == "with"
CODEGENS = ("interp", "cpu", "cpu-tiles", "cuda-shim") if (DEVICE, TARGET) == ("braid", "cpu") else (TARGET,)
# They stream tensors of a few hundred bytes.
STREAMING_CODEGENS = tuple(f"{name}-in-blocks" for name in CODEGENS)
DEFAULT_CODEGEN = os.environ.get("BRAID_CODEGEN", CODEGENS[0])
IN_BACKGROUND = os.environ.get("BRAID_COMPILE") == "background"
# The first call may run at once, and in the background a graph is planned when it comes for the second time.
RUNS_UNTIL_FUSED = 4
# The variables of the processes in which the sweeps run as users do, with each instruction set that this processor has.
SHIPPED_SETUPS = {"background": {"BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}}
if torch.backends.cpu.get_cpu_capability() == "AVX512":
    SHIPPED_SETUPS["avx2"] = {"BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "sync", "ATEN_CPU_CAPABILITY": "avx2"}

# Gradients are compared with the CPU's, which TF32 convolutions would miss by 1e-3.
torch.backends.cudnn.allow_tf32 = False


def load_shim() -> None:
    torch.ops.load_library(str(Path(torch_braid.library_path()).with_name("libbraid_cuda_shim.so")))


_codegen_in_use = DEFAULT_CODEGEN


def is_in_shim(codegen: str) -> bool:
    return codegen == "cuda-shim" or codegen.endswith("-in-blocks")


def use_codegen(name: str) -> None:
    global _codegen_in_use
    if DEVICE != "braid":
        return
    if is_in_shim(name):
        load_shim()
    torch.ops.braid._use_codegen(name)
    _codegen_in_use = name


def uses_formulas_without_a_plan() -> bool:
    return _codegen_in_use in ("cpu", "cpu-tiles") and os.environ.get("BRAID_COMPILE") != "off"


def as_reference() -> contextlib.AbstractContextManager[Any]:
    """Makes eager on the target round as the codegen in use should. The shim runs on the CPU, but lowers for CUDA."""
    return CudaRounding() if _codegen_in_use.startswith("cuda-shim") else contextlib.nullcontext()


@contextlib.contextmanager
def on_a_gpu(codegen: str = DEFAULT_CODEGEN) -> Iterator[None]:
    """Runs plans as a GPU does. On the CPU target that takes the stand-in of tests/shim/host_gpu.cpp."""
    if TARGET == "cuda":
        yield
        return
    load_shim()
    torch.ops.braid_shim.use_host_gpu(True)
    use_codegen(codegen)
    try:
        yield
    finally:
        torch.ops.braid_shim.use_host_gpu(False)
        use_codegen(DEFAULT_CODEGEN)


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Turns BRAID_CHECK on."""
    was_checking = torch.ops.braid._set_checking(True)
    try:
        yield
    finally:
        torch.ops.braid._set_checking(was_checking)


def synchronize() -> None:
    torch.get_device_module(DEVICE).synchronize()


def until_plans_take_over(runs: int) -> Iterator[int]:
    """Counts so many runs. In background mode it waits for the planner after each, and goes on until it is in use."""
    for run in range(max(runs, RUNS_UNTIL_FUSED) if IN_BACKGROUND else runs):
        yield run + 1
        if IN_BACKGROUND:
            torch.ops.braid._wait_for_compiles()


def stats() -> dict[str, int]:
    """Braid's running totals once pending work has run; empty for any other device."""
    synchronize()
    return dict(torch.get_device_module(DEVICE).stats()) if DEVICE == "braid" else {}


def seed_generators(device: str, seed: int) -> None:
    """Seeds the host and one device, at a fraction of the cost of torch.manual_seed."""
    torch.default_generator.manual_seed(seed)
    if device != "cpu":
        torch.get_device_module(device).manual_seed(seed)


use_codegen(DEFAULT_CODEGEN)
