"""unfold_backward is recorded as additions, in eager's order."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE

add_windows = torch.ops.aten.unfold_backward


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize(("size", "step"), [(8, 2), (7, 3), (2, 1), (19, 1), (21, 20), (4, 4), (2, 5)])
def test_eagers_bits(size, step, dim, dtype):
    def scenario(device):
        sizes = (21, 23, 22)
        windows = noise(device, *torch.empty(sizes).unfold(dim, size, step).shape, dtype=dtype)
        return add_windows(windows, sizes, dim, size, step)

    assert_matches_eager(scenario)


@pytest.mark.braid_only
def test_a_new_length_runs_nothing_at_once():
    def add(count):
        return add_windows(torch.ones(count, 8, device=DEVICE), [2 * count + 6], 0, 8, 2)

    add(5)
    with counting() as counts:
        add(9)
    assert counts["ops_immediate"] == 0
