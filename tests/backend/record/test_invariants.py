"""Work that a loop repeats on the same values runs once."""

import pytest
import torch
from support.counters import counting
from support.device import DEVICE
from support.own_kernels import counts_of, whole_numbers

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

STEPS = 10


def loop(step):
    """Each step has one sort, which is a builtin, so `ops_builtin` counts how many ran."""

    def program(state, table):
        for t in range(STEPS):
            state = (state + step(table, t)).remainder(17)
        return state, table

    return program


def sorts_in(step):
    return counts_of(loop(step), whole_numbers(8, 20), whole_numbers(8, 20, most=9))["ops_builtin"]


def test_an_invariant_runs_once():
    assert sorts_in(lambda table, t: (table * 3 + 1).sort().values - t) == 1


def test_so_does_each_of_several_that_take_turns():
    assert sorts_in(lambda table, t: (table * (t % 2 + 2)).sort().values) == 2


@pytest.mark.parametrize(
    "step",
    [
        lambda table, t: (table * (t + 2)).sort().values,
        lambda table, t: table.flatten()[t : t + 20].sort().values,
        lambda table, t: table.add_(1).sort().values,
        lambda table, t: table.sort().values.add_(t),
        lambda table, t: (table * 2).neg_().mul_(t).sort().values,
    ],
    ids=["other numbers", "other offsets", "an operand is written", "the result is written", "a temporary is written"],
)
def test_what_only_looks_invariant_runs_each_time(step):
    assert sorts_in(step) == STEPS


def test_zeros_of_different_signs_are_different_numbers():
    assert sorts_in(lambda table, t: (1 / (table.abs() * (-0.0 if t % 2 else 0.0))).clamp(-1, 1).sort().values) == 2


def test_results_that_are_kept_have_memory_of_their_own():
    def program(table):
        kept = [table.sort().values for _ in range(4)]
        total = sum(kept).cpu()
        kept[0].zero_()
        return total.to(table.device), kept

    counts_of(program, whole_numbers(8, 20))


def test_a_program_runs_it_once_too():
    state, table = whole_numbers(8, 20), whole_numbers(8, 20, most=9)
    function = loop(lambda table, t: (table * 3).sort().values)
    program = torch.braid.trace(lambda *inputs: function(*inputs)[0], state.to(DEVICE), table.to(DEVICE))
    with counting() as counts:
        result = program(table.to(DEVICE), state.to(DEVICE))
    assert result.cpu().equal(function(table, state)[0])
    assert counts["ops_builtin"] == 1


def test_large_invariants_are_not_all_kept_at_once(native_codegen):
    def program(tables):
        return sum(table.sort().values[::1000] for _ in range(3) for table in tables.unbind())

    # A sort of 2^19 floats gives 6 MiB, and 16 MiB may be kept.
    assert counts_of(program, whole_numbers(4, 1 << 19))["ops_builtin"] == 2 + 2 * 3
