"""`python -m torch_braid doctor`, in a good environment and in broken ones."""

import pytest
import torch
from support.device import TARGET
from support.fresh_process import run_python

pytestmark = pytest.mark.braid_only


def doctor(cache, **variables):
    variables = {"BRAID_CODEGEN": TARGET, "BRAID_COMPILE": "background", "BRAID_CACHE_DIR": str(cache), **variables}
    process = run_python("-m", "torch_braid", "doctor", **variables)
    assert "Traceback" not in process.stderr, process.stderr
    return process.returncode, dict(line.split(maxsplit=1) for line in process.stdout.splitlines())


def test_a_good_environment_passes(tmp_path):
    status, report = doctor(tmp_path)
    assert status == 0, report
    assert f"built for torch {torch.__version__.partition('+')[0]}" in report["braid"]
    assert report["target"].startswith(f"{TARGET}, because")
    assert report["cache"].startswith(str(tmp_path))
    assert report["self-test"].startswith("passed") and "ops fused" in report["self-test"]


@pytest.mark.cpu_target
def test_a_missing_compiler_fails(tmp_path):
    status, report = doctor(tmp_path, CXX="no-such-compiler")
    assert status == 1
    assert "'no-such-compiler' was not found" in report["compiler"]
    assert report["self-test"].startswith("FAILED") and "nothing was fused" in report["self-test"]
