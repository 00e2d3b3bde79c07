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


def test_a_write_that_needs_new_memory_and_gets_none_leaves_the_old_values():
    assert output_of(run_forked(faults.shift_without_room, BRAID_CODEGEN="cpu", BRAID_COMPILE="sync")) == "3"


def test_a_planner_that_cannot_start_loses_nothing():
    process = run_forked(faults.leave_no_room_for_the_planner, BRAID_CODEGEN="cpu", BRAID_COMPILE="background")
    assert output_of(process) == "[1.0, 2.0, 3.0, 4.0]"


@pytest.mark.parametrize("grow", [lambda x: x.resize_(1 << 55), lambda x: x.untyped_storage().resize_(1 << 57)])
def test_a_resize_that_cannot_fit_spares_the_tensor_and_its_views(grow):
    x = torch.arange(4.0).to("braid") * 2
    view = x[:2]
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        grow(x)
    assert_holds(torch.cat([x, view]), [0, 2, 4, 6, 0, 2])


def test_a_result_is_not_lost_with_a_later_call_that_never_needed_it(native_codegen):
    x = torch.ones(8).to("braid")
    for _ in range(3):
        older = x.clamp(0, 1)
        with pytest.raises(RuntimeError, match="can't allocate memory"):
            (older + x[:1].expand(2**48).sort().values[:8]).cpu()
        assert_holds(older, [1] * 8)


def test_a_signal_handler_does_not_inherit_the_state_of_the_op_that_flushed():
    assert output_of(run_forked(faults.handle_a_signal_in_a_flush, BRAID_COMPILE="off")) == "[True]"


def test_a_fork_does_not_inherit_the_lock_of_a_packed_weight():
    output_of(run_forked(faults.fork_while_a_packed_weight_is_read, BRAID_CODEGEN="cpu", BRAID_COMPILE="sync"))


def test_a_relative_cache_in_a_deleted_directory_is_replaced(tmp_path):
    source = """
        import os, sys, torch
        os.chdir(sys.argv[1])
        os.rmdir(sys.argv[1])
        import torch_braid
        print((torch.ones(1).to("braid") * 2).item())
    """
    assert output_of(run_source(source, tmp_path, BRAID_CACHE_DIR="cache", BRAID_CODEGEN="cpu")) == "2.0"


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
    assert output_of(process).split() == ["fused"] * len(faults.GRAPHS)


@pytest.mark.parametrize("mode", ["off", "sync"])
def test_a_child_runs_the_parents_pending_work_without_its_threads(mode):
    output_of(run_forked(faults.fork_with_threaded_work_pending, BRAID_CODEGEN="cpu", BRAID_COMPILE=mode))


def test_exit_with_work_pending_stops_the_compiler_and_cleans_up(tmp_path):
    source = """
        import os, torch, torch_braid
        x = torch.ones(1 << 18).to("braid")
        while not os.path.exists(os.environ["CXX"] + ".pid"):
            (x * 2 + 1).cpu()
        pending = x.exp().sum()
    """
    compiler = faults.write_compiler(tmp_path / "c++", 'echo $$ > "$0.new"; mv "$0.new" "$0.pid"; exec sleep 900')
    cache = tmp_path / "cache"
    variables = {"BRAID_CACHE_DIR": str(cache), "BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "background"}
    process = run_source(source, CXX=str(compiler), **variables)
    assert (process.returncode, process.stderr) == (0, "")
    assert not faults.is_running((tmp_path / "c++.pid").read_text().strip())
    assert not list(cache.iterdir())
