"""`python -m torch_braid doctor`, in a good environment and in broken ones."""

import pytest
import torch
from support.device import BUILT_WITH_CUDA, DEVICE, TARGET, on_a_gpu
from support.fresh_process import run_python

if DEVICE != "braid":
    pytest.skip("needs the braid device", allow_module_level=True)

from torch_braid._doctor.mechanisms import MECHANISMS, try_mechanism


def doctor(cache, **variables):
    variables = {"BRAID_CODEGEN": TARGET, "BRAID_COMPILE": "background", "BRAID_CACHE_DIR": str(cache), **variables}
    process = run_python("-m", "torch_braid", "doctor", **variables)
    assert "Traceback" not in process.stderr, process.stderr
    return process.returncode, dict(line.split(maxsplit=1) for line in process.stdout.splitlines())


@pytest.mark.needs_values
def test_a_good_environment_passes(tmp_path):
    status, report = doctor(tmp_path)
    assert status == 0, report
    assert f"built for torch {torch.__version__.partition('+')[0]}" in report["braid"]
    assert report["target"].startswith(f"{TARGET}, because")
    assert report["cache"].startswith(str(tmp_path))
    assert report["self-test"].startswith("passed") and "ops fused" in report["self-test"]


@pytest.mark.cpu_target
def test_a_missing_compiler_is_named_and_is_no_failure(tmp_path):
    status, report = doctor(tmp_path, CXX="no-such-compiler")
    assert status == 0
    assert "'no-such-compiler' was not found" in report["compiler"]
    assert report["self-test"].startswith("passed") and "fused in interpreted kernels" in report["self-test"]


@pytest.mark.cpu_target
@pytest.mark.skipif(not BUILT_WITH_CUDA, reason="needs a Braid built with CUDA")
@pytest.mark.parametrize("mechanism", MECHANISMS, ids=lambda mechanism: mechanism.name)
def test_each_mechanism_passes_on_the_stand_in_for_a_gpu(mechanism):
    if mechanism.counter == "dropout_masks_drawn":
        pytest.skip("the stand-in draws as the CPU does, so only the double runs this")
    is_too_large_for_the_shim = mechanism.name in ("streaming", "recomputation", "online softmax", "norm gradients")
    with on_a_gpu("cpu" if is_too_large_for_the_shim else "cuda-shim"):
        works, outcome = try_mechanism(mechanism)
    assert works, outcome


@pytest.mark.cpu_target
def test_a_mechanism_fails_if_it_is_wrong_or_unused():
    (replay,) = (mechanism for mechanism in MECHANISMS if mechanism.name == "replay")
    assert try_mechanism(replay) == (False, "it was not used: cuda_graphs_replayed did not grow")
    with on_a_gpu():
        torch.ops.braid_shim.plant_fault("replay")
        works, outcome = try_mechanism(replay)
        torch.ops.braid_shim.plant_fault("")
    assert not works and "mismatch in a replayed CUDA graph" in outcome


@pytest.mark.needs_double
def test_on_cuda_each_mechanism_is_used_and_gets_a_line():
    """The double computes nothing, which the doctor must notice too."""
    process = run_python("-m", "torch_braid", "doctor", BRAID_COMPILE="background")
    lines = [line.removeprefix("mechanism").strip() for line in process.stdout.splitlines() if line.startswith("mech")]
    assert process.returncode == 1
    for mechanism, line in zip(MECHANISMS, lines, strict=True):
        assert line.startswith(mechanism.name)
        assert "FAILED: it matches the builtins on the GPU, but" in line if mechanism.matches_cpu else "passed" in line
