"""A plan makes its choices once for its sizes, and its temporaries share one block of memory."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]


def two_products(fixed, changing, weight):
    return F.linear(fixed, weight).relu().sum(0) + F.linear(changing, weight).abs().sum(0)


def calls_prepared_by(rows, offset=0):
    fixed, data, weight = whole_numbers(20, 48), whole_numbers(200, 48), whole_numbers(40, 48)
    on_device = fixed.to(DEVICE), data.to(DEVICE)[offset : offset + rows], weight.to(DEVICE)
    with counting() as counts:
        assert to_host(two_products(*on_device)).equal(two_products(fixed, data[offset : offset + rows], weight))
    return counts["calls_prepared"]


def test_only_the_calls_whose_sizes_change_are_prepared_again():
    for rows, offset in [(30, 0), (30, 0), (50, 7), (60, 9)]:
        calls_prepared_by(rows, offset)
    assert [calls_prepared_by(60, 9), calls_prepared_by(60, 21), calls_prepared_by(70, 21)] == [0, 0, 1]


def test_another_number_of_threads_prepares_all_again():
    threads = torch.get_num_threads()
    for _ in range(3):
        calls_prepared_by(30)
    try:
        torch.set_num_threads(threads + 1)
        assert [calls_prepared_by(30), calls_prepared_by(30)] == [2, 0]
    finally:
        torch.set_num_threads(threads)


def test_a_run_allocates_as_often_however_many_steps_it_has():
    weight = whole_numbers(64, 64, most=1).to(DEVICE)

    def allocations_with(layers):
        for _ in range(3):
            x = weight[:32]
            for _ in range(layers):
                x = (x @ weight).clamp(-1, 1)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
                torch.braid.synchronize()
        return sum(event.nbytes() > 0 for event in run.profiler.kineto_results.events() if event.name() == "[memory]")

    assert 0 < allocations_with(4) == allocations_with(40)
