"""A seeded slice of PyTorch's OpInfo and ModuleInfo databases; scripts/checks/opinfo_sweep.py runs them whole."""

import os

import pytest
from support.device import DEFAULT_CODEGEN, REPOSITORY, SHIPPED_SETUPS
from support.fresh_process import output_of, run_python
from support.workers import WorkerDied, Workers

SWEEP = REPOSITORY / "scripts" / "checks" / "opinfo_sweep.py"


def test_seeded_slice_matches_eager():
    pytest.importorskip("expecttest")
    entries = 250 if DEFAULT_CODEGEN == "interp" else 40
    output = output_of(run_python(SWEEP, "--slice", entries, "--samples", 3, "--seed", 0, "--jobs", 1))
    assert "| OpInfo | float32 |" in output


@pytest.mark.braid_only
@pytest.mark.cpu_target
@pytest.mark.parametrize("setup", SHIPPED_SETUPS)
def test_seeded_slice_matches_eager_as_users_run_it(setup):
    pytest.importorskip("expecttest")
    arguments = ("--slice", 20, "--samples", 1, "--seed", 1, "--jobs", 1, "--dtypes", "float32", "bfloat16")
    output = output_of(run_python(SWEEP, *arguments, **SHIPPED_SETUPS[setup]))
    assert "| OpInfo | float32 |" in output


def test_a_dead_worker_costs_one_job():
    workers = Workers(1, seconds_per_job=60)
    crash, following = workers.submit(os._exit, 1), workers.submit(abs, -3)
    with pytest.raises(WorkerDied):
        crash.result()
    assert following.result() == 3
    workers.close()
