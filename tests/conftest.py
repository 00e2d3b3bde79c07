"""Loads Braid for the tests and provides the fixtures that choose a codegen."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).resolve().parent))
pytest.register_assert_rewrite("support")

# Braid reads its variables once, at load. A fresh cache makes every run compile its kernels.
if "BRAID_CACHE_DIR" not in os.environ:
    os.environ["BRAID_CACHE_DIR"] = tempfile.mkdtemp(prefix="braid-test-cache-")
    atexit.register(shutil.rmtree, os.environ["BRAID_CACHE_DIR"], ignore_errors=True)

from support import null_cuda  # noqa: E402
from support.compare import ignoring_values  # noqa: E402
from support.device import CODEGENS, DEFAULT_CODEGEN, DEVICE, STREAMING_CODEGENS, TARGET, use_codegen  # noqa: E402

# Kernels compute nothing on the double. Tests that compare with eager still check errors, layouts and counters there.
if null_cuda.IS_LOADED:
    torch.testing.assert_close = ignoring_values(torch.testing.assert_close)


def pytest_configure(config):
    config.addinivalue_line("markers", "braid_only: has no meaning when the tests run on eager PyTorch")
    config.addinivalue_line("markers", "cpu_target: holds on the CPU target only")
    config.addinivalue_line("markers", "cuda_target: holds on the CUDA target only, on a GPU or on the double")
    config.addinivalue_line("markers", "needs_values: depends on what kernels compute, so not for the double of CUDA")
    config.addinivalue_line("markers", "fails_to_plan: makes the planning of a graph fail on purpose")
    config.addinivalue_line("markers", "needs_double: uses the controls of the double of CUDA")


def pytest_report_header():
    return f"device: {DEVICE}, target: {TARGET}, default codegen: {DEFAULT_CODEGEN}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("braid_only") and DEVICE != "braid":
        pytest.skip("needs the braid device")
    if item.get_closest_marker("cpu_target") and TARGET != "cpu":
        pytest.skip("needs the CPU target")
    if item.get_closest_marker("cuda_target") and TARGET != "cuda":
        pytest.skip("needs the CUDA target")
    if item.get_closest_marker("needs_values") and null_cuda.IS_LOADED:
        pytest.skip("needs computed values")
    if item.get_closest_marker("needs_double") and not null_cuda.IS_LOADED:
        pytest.skip("needs the double of CUDA: see scripts/on_null_cuda")


@pytest.fixture(autouse=True)
def every_graph_is_planned(request):
    """A graph that fails to plan runs as builtins, and its test would compare those with eager and pass."""

    def failed_graphs():
        return torch.braid.stats()["graphs_failed"] if DEVICE == "braid" else 0

    before = failed_graphs()
    yield
    assert failed_graphs() == before or request.node.get_closest_marker("fails_to_plan"), "a graph could not be planned"


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def switched_to(name):
    use_codegen(name)
    yield name
    use_codegen(DEFAULT_CODEGEN)


@pytest.fixture(params=CODEGENS)
def codegen(request):
    """Runs the test under each codegen of this target."""
    yield from switched_to(request.param)


@pytest.fixture(params=[name for name in CODEGENS if name != "cuda-shim"])
def cpu_rounding_codegen(request):
    """Runs the test under each codegen that has the CPU's formulas."""
    yield from switched_to(request.param)


@pytest.fixture(params=STREAMING_CODEGENS)
def streaming_codegen(request):
    """Runs the test under each codegen of this target, with costs that make small tensors count as wide."""
    yield from switched_to(request.param)


@pytest.fixture
def no_plans():
    """Drops the plans of earlier tests, so that this one sees each graph for the first time."""
    use_codegen(DEFAULT_CODEGEN)


@pytest.fixture
def native_codegen():
    """Runs the test under the codegen that users get, which is the only one fast enough for large tensors."""
    yield from switched_to(TARGET)


@pytest.fixture
def cuda_codegen():
    """Runs the test on the kernels that a GPU gets: on the CPU target, through the shim."""
    yield from switched_to("cuda" if TARGET == "cuda" else "cuda-shim")
