"""What `cmake --install` gives, used by the example codegen as a project of its own."""

import subprocess

import pytest
import torch
from support.device import REPOSITORY
from support.fresh_process import output_of, run_python

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

EXAMPLE = REPOSITORY / "examples" / "codegen"


def cmake(*arguments):
    return subprocess.run(["cmake", *map(str, arguments)], capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    import torch_braid

    folder = tmp_path_factory.mktemp("installed")
    output_of(cmake("--install", torch_braid.library_path().parent, "--prefix", folder))
    return folder


def test_a_codegen_built_against_it_is_chosen_by_name(prefix, tmp_path):
    output_of(cmake("-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}"))
    output_of(cmake("--build", tmp_path))
    process = run_python(
        EXAMPLE / "run.py",
        tmp_path / "libclosures.so",
        BRAID_CODEGEN="closures",
        BRAID_COMPILE="sync",
        BRAID_DUMP="kernel",
    )
    assert output_of(process).endswith("Ops fused: 40")
    assert "[braid] closures:" in process.stderr
    assert "[braid] braid_" in process.stderr, "the reduction should have gone to the cpu codegen"


def test_find_package_refuses_another_torch(prefix, tmp_path):
    other = tmp_path / "libtorch"
    header = other / "include" / "torch" / "headeronly" / "version.h"
    header.parent.mkdir(parents=True)
    header.write_text("".join(f"#define TORCH_VERSION_{part}\n" for part in ["MAJOR 2", "MINOR 99", "PATCH 1"]))
    (other / "lib").mkdir()
    (other / "lib" / "libtorch_cpu.so").touch()
    process = cmake(
        "-S", EXAMPLE, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLibTorch_ROOT={other}"
    )
    message = " ".join(process.stderr.split())
    assert process.returncode != 0
    assert f"built for torch {torch.__version__.partition('+')[0]}" in message
    assert "holds torch 2.99.1" in message
