"""Loads Braid for the tests and provides the fixtures that choose a codegen."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent))
pytest.register_assert_rewrite("support")

# Braid reads its variables once, at load. A fresh cache makes every run compile its kernels.
if "BRAID_CACHE_DIR" not in os.environ:
    os.environ["BRAID_CACHE_DIR"] = tempfile.mkdtemp(prefix="braid-test-cache-")
    atexit.register(shutil.rmtree, os.environ["BRAID_CACHE_DIR"], ignore_errors=True)

from support.device import CODEGENS, DEFAULT_CODEGEN, DEVICE, TARGET, use_codegen  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "braid_only: has no meaning when the tests run on eager PyTorch")
    config.addinivalue_line("markers", "cpu_target: holds on the CPU target only")


def pytest_report_header():
    return f"device: {DEVICE}, target: {TARGET}, default codegen: {DEFAULT_CODEGEN}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("braid_only") and DEVICE != "braid":
        pytest.skip("needs the braid device")
    if item.get_closest_marker("cpu_target") and TARGET != "cpu":
        pytest.skip("needs the CPU target")


def switched_to(name):
    use_codegen(name)
    yield name
    use_codegen(DEFAULT_CODEGEN)


@pytest.fixture(params=CODEGENS)
def codegen(request):
    """Runs the test under each codegen of this target."""
    yield from switched_to(request.param)


@pytest.fixture
def native_codegen():
    """Runs the test under the codegen that users get, which is the only one fast enough for large tensors."""
    yield from switched_to(TARGET)
