"""The CPU codegen's compiler and cache can fail in many ways, and none changes a result."""

import os

import pytest
import torch
from support.fresh_process import output_of, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

PROGRAM = """
    import torch, torch_braid
    def program(x):
        return (x * 2 + 1).exp().sum(1), (x.half() / 3).softmax(0), (x.double().floor() > 0) & (x < 1)
    x = torch.linspace(-2, 2, 37 * 41).view(37, 41)
    for _ in range(2):
        torch.testing.assert_close([result.cpu() for result in program(x.to("braid"))], list(program(x)))
    stats = torch.braid.stats()
    print(stats["ops_fused"] > 0, stats["kernels_compiled"] > 0, stats["kernels_loaded"] > 0)
"""
INTERPRETED, COMPILED = "True False False", "True True False"


def run_program(cache, **variables):
    return run_source(PROGRAM, BRAID_CACHE_DIR=str(cache), BRAID_CODEGEN="cpu", BRAID_COMPILE="sync", **variables)


def test_a_broken_compiler_warns_once(tmp_path):
    process = run_program(tmp_path, CXX="false")
    assert output_of(process) == INTERPRETED
    assert process.stderr.count("could not be compiled") == 1
    assert "failed" in process.stderr


def test_without_a_compiler_ops_fuse_and_nothing_is_said(tmp_path):
    process = run_program(tmp_path, CXX="no-such-compiler")
    assert (output_of(process), process.stderr) == (INTERPRETED, "")


def test_a_damaged_entry_is_compiled_again(tmp_path):
    cache = tmp_path / "with spaces and ü"
    assert output_of(run_program(cache)) == COMPILED
    for entry in cache.iterdir():
        os.truncate(entry, entry.stat().st_size // 2)
    assert output_of(run_program(cache)) == COMPILED


def test_a_cache_that_others_can_write_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    process = run_program(tmp_path)
    assert output_of(process) == COMPILED
    assert "can be written by other users" in process.stderr
    assert not list(tmp_path.iterdir())


def test_the_portable_instruction_set_gives_the_same_results(tmp_path):
    assert output_of(run_program(tmp_path, ATEN_CPU_CAPABILITY="default")) == COMPILED


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="AVX2 is the default here")
def test_avx2_gives_the_same_results(tmp_path):
    assert output_of(run_program(tmp_path, ATEN_CPU_CAPABILITY="avx2")) == COMPILED
