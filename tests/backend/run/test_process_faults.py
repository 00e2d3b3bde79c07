"""Running out of memory, Ctrl-C, fork and exit, with work pending."""

import pytest
import torch
from support import faults
from support.compare import assert_holds
from support.forked import run_forked
from support.fresh_process import output_of, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


@pytest.mark.parametrize("mode", ["off", "sync"])
def test_after_memory_runs_out_each_tensor_is_right_or_raises(mode):
    process = run_forked(faults.run_out_of_memory, BRAID_CODEGEN="cpu", BRAID_COMPILE=mode)
    right, raised = map(int, output_of(process).split())
    assert right > 10 and raised > 0


def test_a_tensor_too_large_for_any_machine_spoils_only_what_depends_on_it():
    small = torch.ones(3).to("braid")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="can't allocate memory"):
            huge = small[:1].expand(2**50) * 2
            huge[:3].cpu()
    assert_holds(small + 1, [2] * 3)


@pytest.mark.parametrize("mode", ["off", "sync"])
def test_ctrl_c_does_not_wait_for_a_flush_and_loses_nothing(mode):
    assert output_of(run_forked(faults.interrupt_a_flush, BRAID_CODEGEN="cpu", BRAID_COMPILE=mode)) == "interrupted"


def test_fork_with_work_pending_and_a_compile_running(tmp_path):
    script = ': > "$0.started"; until [ -e "$0.released" ]; do kill -0 $PPID || exit; sleep 0.02; done'
    variables = {"BRAID_CACHE_DIR": tmp_path / "cache", "BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}
    flags = tmp_path / "c++.started", tmp_path / "c++.released"
    compiler = faults.write_compiler(tmp_path / "c++", script)
    process = run_forked(faults.fork_while_compiling, *flags, CXX=compiler, **variables)
    assert output_of(process) == "fused, 1 compiled, 0 loaded"


def test_a_child_fuses_a_graph_whose_plan_was_queued_at_the_fork():
    process = run_forked(faults.fork_with_a_plan_queued, BRAID_CODEGEN="cpu", BRAID_COMPILE="background")
    assert "fused" in output_of(process).split()


@pytest.mark.parametrize("mode", ["off", "sync"])
def test_a_child_runs_the_parents_pending_work_without_its_threads(mode):
    output_of(run_forked(faults.fork_with_threaded_work_pending, BRAID_CODEGEN="cpu", BRAID_COMPILE=mode))


def test_exit_with_work_pending_stops_the_compiler_and_cleans_up(tmp_path):
    source = """
        import os, time, torch, torch_braid
        x = torch.ones(4).to("braid")
        for _ in range(2):
            (x * 2 + 1).cpu()
        while not os.path.exists(os.environ["CXX"] + ".pid"):
            time.sleep(0.005)
        pending = x.exp().sum()
    """
    compiler = faults.write_compiler(tmp_path / "c++", 'echo $$ > "$0.new"; mv "$0.new" "$0.pid"; exec sleep 900')
    cache = tmp_path / "cache"
    variables = {"BRAID_CACHE_DIR": str(cache), "BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}
    process = run_source(source, CXX=str(compiler), **variables)
    assert (process.returncode, process.stderr) == (0, "")
    assert not faults.is_running((tmp_path / "c++.pid").read_text().strip())
    assert not list(cache.iterdir())
