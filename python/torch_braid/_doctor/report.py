"""The doctor's report: a line for each part of the environment, a self-test, and on CUDA each mechanism."""

import os
import platform
import shutil
import subprocess
import warnings
from pathlib import Path

import torch

from torch_braid import _library
from torch_braid._doctor.mechanisms import MECHANISMS, try_mechanism

_COMPILER_TIMEOUT_SECONDS = 10


def _show(subject: str, text: str) -> None:
    print(f"{subject:<10} {text}", flush=True)  # flushed, so that a crash in a later step leaves it


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]


def _why_this_target(built_with_cuda: bool) -> str:
    if os.environ.get("BRAID_TARGET") in ("cpu", "cuda"):
        return "BRAID_TARGET chose it"
    if torch.get_device_module("braid").target() == "cuda":
        return f"{torch.cuda.get_device_name()} was found"
    if torch.version.cuda is None:
        return "this torch has no CUDA"
    if built_with_cuda:
        return "no CUDA driver or GPU was found"
    return f"Braid was built without CUDA, which must be 12.8 or later in torch ({torch.version.cuda}) and the Toolkit"


def _host_compiler() -> str:
    name = os.environ.get("CXX") or "c++"
    path = shutil.which(name)
    if path is None:
        return f"'{name}' was not found, so kernels are interpreted; for more speed install GCC 12 or later, or set CXX"
    try:
        process = subprocess.run(
            [path, "--version"], capture_output=True, errors="replace", timeout=_COMPILER_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"{path} does not run: {error}"
    return f"{path}, {_first_line(process.stdout)}"


def _cache(directory: Path) -> str:
    try:
        # Kernels that were compiled together are links to one file.
        sizes = {entry.inode(): entry.stat().st_size for entry in os.scandir(directory)}
    except FileNotFoundError:
        sizes = {}
    except OSError as error:
        return f"{directory}, which cannot be read: {error.strerror}"
    return f"{directory}, {sum(sizes.values()) / 2**20:.1f} MiB"


def _loss_and_gradient(device: str) -> list[torch.Tensor]:
    inputs = torch.linspace(-1, 1, 32 * 16).view(32, 16).to(device)
    weight = torch.linspace(-0.5, 0.5, 16 * 8).view(16, 8).to(device).requires_grad_()
    loss = ((inputs @ weight).tanh() * 2 + 1).softmax(dim=1).square().sum()
    (gradient,) = torch.autograd.grad(loss, weight)
    return [loss.detach().cpu(), gradient.cpu()]


def _self_test() -> tuple[bool, str]:
    """Run a training step until its kernels are compiled, and compare each run with eager's on the CPU."""
    stats = torch.get_device_module("braid").stats
    expected = _loss_and_gradient("cpu")
    for _ in range(4):
        before = stats()
        for actual, wanted in zip(_loss_and_gradient("braid"), expected, strict=True):
            if not torch.allclose(actual, wanted, rtol=1e-3, atol=1e-5):
                return False, "a training step differs from eager's"
        torch.ops.braid._wait_for_compiles()
    if fused := stats()["ops_fused"] - before["ops_fused"]:
        how = " in interpreted kernels" if stats()["kernels_interpreted"] > before["kernels_interpreted"] else ""
        return True, f"a training step matches eager's, with {fused} ops fused{how}"
    if os.environ.get("BRAID_COMPILE") == "off":
        return True, "a training step matches eager's; BRAID_COMPILE is off, so nothing was fused"
    return False, "a training step matches eager's, but nothing was fused"


def _try_mechanisms() -> bool:
    """Print a line for each. A fault inside a kernel ends CUDA for the process, and so fails all later ones."""
    all_work = True
    for mechanism in MECHANISMS:
        try:
            works, outcome = try_mechanism(mechanism)
        except Exception as error:
            works, outcome = False, _first_line(error)
        _show("mechanism", f"{mechanism.name:<16}{'passed' if works else 'FAILED'}: {_first_line(outcome)}")
        all_work &= works
    return all_work


def main() -> int:
    """Print the report. Return 0 if Braid loads, gives right results and fuses."""
    _show("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    _show("torch", f"{torch.__version__} in {Path(torch.__file__).parent}")
    variables = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("BRAID_")]
    _show("variables", " ".join(variables) or "none set")
    _show("library", str(_library.library_path()))
    try:
        _library.load()
    except Exception as error:
        _show("loading", f"FAILED: {_first_line(error)}")
        return 1

    info = torch.ops.braid._build_info()
    target = torch.get_device_module("braid").target()
    _show("braid", f"{info['version']}, built for torch {info['torch']} {info['cuda']} CUDA")
    _show("target", f"{target}, because {_why_this_target(info['cuda'] == 'with')}")
    _show("codegen", info["codegen"])
    _show("compiler", f"NVRTC of CUDA {torch.version.cuda}" if target == "cuda" else _host_compiler())
    _show("cache", _cache(Path(info["cache"])))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            passed, outcome = _self_test()
        except Exception as error:
            passed, outcome = False, _first_line(error)
    for warning in caught:
        _show("warning", _first_line(warning.message))
    _show("self-test", f"{'passed' if passed else 'FAILED'}: {outcome}")
    if target == "cuda" and os.environ.get("BRAID_COMPILE") != "off":
        passed &= _try_mechanisms()
    return 0 if passed else 1
