"""A training loop that skips the batch of a bad value, a failed allocation or Ctrl-C ends in eager's state."""

import pytest
from support.forked import run_forked
from support.fresh_process import output_of
from support.training_faults import compare_with_eager

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


@pytest.mark.parametrize(
    ("codegen", "mode", "seeds", "rounds"),
    [("cpu", "background", range(4), 2), ("interp", "sync", range(4, 36), 1), ("cpu", "off", range(36, 52), 1)],
    ids=["default", "planned", "unplanned"],
)
def test_random_loops(codegen, mode, seeds, rounds):
    process = run_forked(compare_with_eager, seeds, rounds, BRAID_CODEGEN=codegen, BRAID_COMPILE=mode)
    assert (int(output_of(process)) > 0) == (mode != "off")
