"""Whatever happens to the compiler or the kernel cache, results are right and there is at most one warning."""

import shutil
import signal
import stat

import pytest
from support import faults
from support.forked import Forked
from support.fresh_process import output_of

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

INTERPRETED = "interpreted, 0 compiled, 0 loaded"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    """Holds the first graph's kernel. Its name would run a command if it reached a shell."""
    cache = tmp_path_factory.mktemp("filled") / "a 'b\" $(exit 1) ; ü\n#error"
    assert output_of(run(cache, faults.run_graphs, 1)) == "fused, 1 compiled, 0 loaded"
    return cache


def start(cache, function, *arguments, **variables):
    defaults = {"BRAID_CACHE_DIR": cache, "BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "sync"}
    return Forked(function, *arguments, **{**defaults, **variables})


def run(cache, function, *arguments, **variables):
    return start(cache, function, *arguments, **variables).finish()


def only_warning(process):
    assert process.stderr.count("braid: ") == 1, process.stderr
    return process.stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo bad day; exit 1", "bad day"), ("kill -KILL $$", "was killed"), ("exit 0", "cannot load")],
    ids=["fails", "is_killed", "writes_nothing"],
)
def test_a_compiler_that_breaks_warns_once_for_all_graphs(tmp_path, cache, script, cause):
    process = run(cache, faults.run_graphs, 3, CXX=faults.write_compiler(tmp_path / "my c++ ü", script))
    assert output_of(process) == INTERPRETED
    assert cause in only_warning(process)
    assert all(file.suffix == ".cpp" for file in cache.iterdir())


def test_a_compiler_that_never_works_is_started_once(tmp_path, cache):
    compiler = tmp_path / "c++"
    compiler.write_text('#!/bin/sh\necho started >> "$0.log"\nexit 1\n')
    compiler.chmod(0o700)
    assert output_of(run(cache, faults.run_graphs, 3, CXX=compiler)) == INTERPRETED
    assert (tmp_path / "c++.log").read_text() == "started\n"


def test_ctrl_c_stops_a_compile_which_the_next_run_repeats(tmp_path, cache):
    script = 'if [ ! -e "$0.pid" ]; then echo $$ > "$0.pid"; kill -INT $PPID; exec sleep 200; fi'
    process = run(cache, faults.interrupt_a_compile, CXX=faults.write_compiler(tmp_path / "c++", script))
    assert output_of(process) == "fused, 1 compiled, 0 loaded"
    assert "braid: " not in process.stderr
    assert not faults.is_running((tmp_path / "c++.pid").read_text().strip())


def test_nothing_waits_for_a_background_compile(tmp_path, cache):
    compiler = faults.write_compiler(tmp_path / "c++", ': > "$0.started"; while kill -0 $PPID; do sleep 0.05; done')
    arguments = faults.go_on_beside_a_compile, tmp_path / "c++.started"
    process = run(cache, *arguments, CXX=compiler, BRAID_COMPILE="background")
    assert output_of(process) == INTERPRETED
    assert "braid: " not in process.stderr


def test_a_short_program_starts_no_compiler(tmp_path, cache):
    compiler = faults.write_compiler(tmp_path / "c++", ': > "$0.started"')
    output_of(run(cache, faults.run_graphs, 3, CXX=compiler, BRAID_COMPILE="background"))
    assert not (tmp_path / "c++.started").exists() and not cache.exists()


def test_a_hot_kernel_is_compiled_and_the_next_process_loads_it(cache):
    outputs = [output_of(run(cache, faults.run_until_compiled, BRAID_COMPILE="background")) for _ in range(2)]
    assert outputs == ["fused, 1 compiled, 0 loaded", "fused, 0 compiled, 1 loaded"]


def test_the_cache_is_private(filled_cache):
    assert {stat.S_IMODE(path.stat().st_mode) for path in [filled_cache, *filled_cache.iterdir()]} == {0o700}


def test_a_read_only_cache_serves_what_it_has(cache, filled_cache):
    shutil.copytree(filled_cache, cache).chmod(0o500)
    process = run(cache, faults.run_graphs, 2)
    cache.chmod(0o700)
    assert output_of(process) == "fused, 1 compiled, 1 loaded"
    assert "is read-only" in only_warning(process)
    assert len(list(cache.iterdir())) == 1


def test_entries_of_a_cache_that_others_can_write_are_not_loaded(cache, filled_cache):
    shutil.copytree(filled_cache, cache).chmod(0o770)
    process = run(cache, faults.run_graphs, 1)
    assert output_of(process) == "fused, 1 compiled, 0 loaded"
    assert "can be written by other users" in only_warning(process)


def test_a_corrupt_entry_is_replaced(cache, filled_cache):
    (entry,) = shutil.copytree(filled_cache, cache).iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:4096] + b"\xcc" * 4096 + whole[8192:])
    assert output_of(run(cache, faults.run_graphs, 1)) == "fused, 1 compiled, 0 loaded"
    assert output_of(run(cache, faults.run_graphs, 1)) == "fused, 0 compiled, 1 loaded"


def test_another_compiler_does_not_take_these_kernels(tmp_path, cache, filled_cache):
    shutil.copytree(filled_cache, cache)
    compiler = tmp_path / "c++"
    compiler.write_text('#!/bin/sh\necho another version\n[ "$1" = --version ]\n')
    compiler.chmod(0o700)
    assert output_of(run(cache, faults.run_graphs, 1, CXX=compiler)) == INTERPRETED


def test_writes_that_fail_leave_nothing_behind(cache):
    process = run(cache, faults.run_graphs_with_a_limit_on_files, 4096)
    assert output_of(process) == INTERPRETED
    assert "cannot write" in only_warning(process)
    assert not list(cache.iterdir())


def test_a_deleted_cache_is_made_again(cache, filled_cache):
    shutil.copytree(filled_cache, cache)
    assert output_of(run(cache, faults.delete_the_cache_between_graphs)) == "fused, 1 compiled, 1 loaded"
    assert len(list(cache.iterdir())) == 1


def test_eight_processes_share_a_cache_and_one_dies_in_mid_write(tmp_path, cache):
    half_written = 'while [ "$1" != -o ]; do shift; done; printf "\\177ELF" > "$2"; kill -KILL $PPID; exit'
    victim = start(cache, faults.run_graph, 1, CXX=faults.write_compiler(tmp_path / "c++", half_written))
    others = [start(cache, faults.run_graphs, 1) for _ in range(7)]
    assert victim.finish().returncode == -signal.SIGKILL
    for process in [other.finish() for other in others]:
        assert output_of(process) in ("fused, 1 compiled, 0 loaded", "fused, 0 compiled, 1 loaded")
        assert "braid: " not in process.stderr
    assert output_of(run(cache, faults.run_graphs, 2)) == "fused, 1 compiled, 1 loaded"
