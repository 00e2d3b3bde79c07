"""Processes in which Braid cannot run get a plain message, and stay usable."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from support.compare import assert_holds
from support.fresh_process import output_of, run_python, run_source

pytestmark = pytest.mark.braid_only

RELEASE = torch.__version__.partition("+")[0]
OTHER_TORCH = f"this Braid was built for torch {RELEASE}, but this process has torch 2.99.1"
LOAD_BOTH_WAYS = """
    import sys, traceback, torch
    {before}
    try:
        torch.ops.load_library(sys.argv[1])
    except OSError:
        print(traceback.format_exc())
    try:
        import torch_braid
    except ImportError as error:
        print(error)
    assert not hasattr(torch, "braid") and torch.ones(3).sum() == 3
"""


@pytest.fixture(scope="module")
def library():
    import torch_braid

    return torch_braid.library_path()


def compile_c(source, output, *flags):
    command = ["c++", "-x", "c", "-", "-x", "none", "-o", output, *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return str(output)


@pytest.fixture
def other_torch(tmp_path):
    """A library to preload, with which LibTorch reports release 2.99.1."""
    source = "unsigned long aoti_torch_abi_version(void) { return 2ul << 56 | 99ul << 48 | 1ul << 40; }"
    return compile_c(source, tmp_path / "other_torch.so", "-shared", "-fPIC")


def test_another_torch(library, other_torch):
    output = output_of(run_source(LOAD_BOTH_WAYS.format(before=""), library, LD_PRELOAD=other_torch))
    assert output.count(OTHER_TORCH) == 2


def test_another_torch_in_a_program_that_links_braid(library, other_torch, tmp_path):
    core = library.with_name("libbraid_core.so")
    # conda's LibTorch needs the libstdc++ of its own prefix.
    flags = [f"-Wl,--no-as-needed,--allow-shlib-undefined,-rpath,{core.parent}:{sys.prefix}/lib", core]
    program = compile_c("int main(void) { return 0; }", tmp_path / "program", *flags)
    # Some machines find CUDA's libraries only through this variable.
    environment = {"LD_PRELOAD": other_torch, "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    process = subprocess.run(program, env=environment, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stderr.count(OTHER_TORCH)) == (1, 1), process.stderr


def test_another_backend(library):
    source = LOAD_BOTH_WAYS.format(before="torch.utils.rename_privateuse1_backend('npu')")
    assert output_of(run_source(source, library)).count("the backend 'npu' already has") == 2


def test_a_second_copy_leaves_the_first_working(library, tmp_path):
    with pytest.raises(OSError) as failure:
        torch.ops.load_library(shutil.copy(library, tmp_path))
    assert "another copy of Braid" in str(failure.value.__cause__.__cause__)
    assert_holds(torch.ones(2, device="braid") + 1, [2, 2])


def test_the_doctor_reports_a_refusal(other_torch):
    process = run_python("-m", "torch_braid", "doctor", LD_PRELOAD=other_torch)
    assert (process.returncode, process.stderr) == (1, "")
    assert torch.__version__ in process.stdout
    assert OTHER_TORCH in process.stdout
