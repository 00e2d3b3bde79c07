"""Loading the library in a new process, and the variables that it reads then."""

import pytest
from support.device import TARGET
from support.fresh_process import output_of, run_source

pytestmark = pytest.mark.braid_only

FIT_A_LINE = """
    weight = torch.zeros(3, device="braid", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.25)
    for _ in range(3):
        optimizer.zero_grad()
        (weight - 8).square().sum().backward()
        optimizer.step()
    assert weight.tolist() == [7, 7, 7], weight
"""
RUN_A_CHAIN = """
    import torch, torch_braid
    assert (torch.ones(5, device="braid") * 3 + 1).tolist() == [4] * 5
    print(torch.braid.stats()["kernels_compiled"], torch.braid.stats()["ops_fused"])
"""


@pytest.mark.needs_values
def test_load_library_alone_is_enough():
    import torch_braid

    source = f"""
    import sys, torch
    torch.ops.load_library(sys.argv[1])
    {FIT_A_LINE}
    assert "torch_braid" not in sys.modules
    print(torch.braid.target())
    """
    assert output_of(run_source(source, torch_braid.library_path())) == TARGET


def test_importing_torch_does_not_load_braid():
    assert output_of(run_source("import torch; print(hasattr(torch, 'braid'))")) == "False"


@pytest.mark.parametrize(
    ("variable", "good_values"),
    [
        ("BRAID_TARGET", ["auto", "cpu", "cuda"]),
        ("BRAID_COMPILE", ["background", "sync", "off"]),
        ("BRAID_CODEGEN", [TARGET]),
        ("BRAID_DUMP", ["graph", "schedule", "kernel"]),
        ("BRAID_VERIFY", ["0", "1"]),
    ],
)
def test_a_bad_value_is_an_error_that_lists_the_good_ones(variable, good_values):
    process = run_source(RUN_A_CHAIN, **{variable: "nonsense"})
    assert process.returncode == 1, "expected a Python exception, not success or an abort"
    message = process.stderr[process.stderr.rindex(variable) :]
    assert [word for word in ["nonsense", *good_values] if word not in message] == []


@pytest.mark.needs_values
def test_compile_off_runs_builtins_only():
    assert output_of(run_source(RUN_A_CHAIN, BRAID_COMPILE="off")) == "0 0"


@pytest.mark.needs_values
def test_kernels_persist_in_the_cache_directory(tmp_path):
    def run():
        output_of(run_source(RUN_A_CHAIN, BRAID_CODEGEN=TARGET, BRAID_COMPILE="sync", BRAID_CACHE_DIR=str(tmp_path)))
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    first = run()
    assert first
    assert run() == first


@pytest.mark.needs_values
def test_background_compilation_takes_over_and_exit_is_clean(tmp_path):
    source = """
    import time, torch, torch_braid
    x, deadline = torch.ones(64).to("braid"), time.monotonic() + 120
    while torch.braid.stats()["ops_fused"] == 0:
        assert (x * 3 + 1).relu().tolist() == [4] * 64
        assert time.monotonic() < deadline, "no kernel took over"
    for _ in range(5):
        (x.sin() * x).cpu()  # Leaves a compilation under way at exit.
    pending = x.cos()
    print("done")
    """
    assert output_of(run_source(source, BRAID_COMPILE="background", BRAID_CACHE_DIR=str(tmp_path))) == "done"
