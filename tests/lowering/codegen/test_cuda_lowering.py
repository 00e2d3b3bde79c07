"""Faults of the kernels that a GPU gets. Without one, the shim runs them, and traps on a misaligned access."""

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("cuda_codegen")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("columns", [257, 258, 260, 264])
def test_a_flip_of_rows_is_packed_only_if_they_are_aligned(dtype, columns):
    with counting() as counts:
        assert_matches_eager(lambda device: noise(device, 1033, columns, dtype=dtype)[:, :256].flip(0))
    assert counts["ops_fused"] == 1


ODD_ROWS = {
    "two sweeps": lambda x, row: (y := x + row) - y.amax(1, keepdim=True),
    "shifted rows": lambda x, row: x[:, 1:] * 2 + x[:, :-1],
    "part of longer rows": lambda x, row: x[1:, 3:-2].amax(1),
    "columns": lambda x, row: x[:, :-1].amax(0),
    "in place": lambda x, row: x[:, :-3].add_(row[3:]),
    "mask": lambda x, row: x > row,
    "flipped": lambda x, row: x.flip(0) + row,
    "looked up": lambda x, row: x[(row[:9] > 0).long()] + row,
    "transposed": lambda x, row: x.repeat(12, 1).T.contiguous(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_long_rows_at_every_alignment(dtype):
    def programs(device, columns):
        return [
            each(noise(device, 37, columns, dtype=dtype), noise(device, columns, dtype=dtype))
            for each in ODD_ROWS.values()
        ]

    for columns in (7203, 7201, 7206, 7208):  # from the second on, the length is a parameter
        with counting() as counts:
            assert_matches_eager(lambda device, columns=columns: programs(device, columns))
        assert counts["kernels_launched"] >= len(ODD_ROWS)


def test_a_table_of_more_than_2_to_the_32_elements_is_indexed_whole():
    size = 2**32 + 100
    table = torch.empty(size, dtype=torch.uint8, device=DEVICE)  # only the pages that are written take host memory
    for place, value in [(99, 1), (200, 2), (size - 1, 3), (2**31, 4)]:
        table[place : place + 1].copy_(torch.tensor([value], dtype=torch.uint8))
    places = torch.tensor([99, 200, -1, size - 1, 2**31]).to(DEVICE)
    with counting() as counts:
        for rows in (table, table[1:], table[2:]):  # from the second on, the size is a parameter
            shift = size - len(rows)
            assert_holds(rows[torch.where(places < 0, places, places - shift)], [1, 2, 3, 3, 4], torch.uint8)
    assert counts["ops_builtin"] == 0


@pytest.mark.parametrize("divisor", [1e-3, 1000, 3, True])
def test_dividing_by_a_number_multiplies_by_its_reciprocal_in_double(divisor):
    x = noise("cpu", 300, 100)
    with counting() as counts:
        quotient = x.to(DEVICE) / divisor
    torch.testing.assert_close(quotient.cpu(), x * (1 / divisor), rtol=0, atol=0)
    assert counts["ops_fused"] == 1


def test_moments_and_long_sums_of_floats_use_no_doubles():
    """Most cards run float64 at a sixty-fourth of the speed."""

    def sources(x):
        for _ in range(2):
            with torch.braid.explain() as report:
                results = [x.sum(), x.std(0), x.var(1), x.std(), torch.nn.functional.layer_norm(x, x.shape[1:])]
        assert all(result.dtype == x.dtype for result in results)
        lines = [line for plan in report._findings().plans for step in plan.steps for line in step.source.splitlines()]
        return "".join(line for line in lines if "scalars[" not in line)  # Numbers such as eps arrive as doubles.

    assert "Double" in sources(noise(DEVICE, 40, 20_000, dtype=torch.float64))
    assert "Double" not in sources(noise(DEVICE, 40, 20_000))
