"""Products of matrices of up to 16 x 16 run where they lie, at any strides."""

import pytest
import torch
from support.own_kernels import (
    NEEDS_OWN_KERNELS,
    amid_nan,
    assert_errors_at_most_twice_eagers,
    normal_numbers,
    own_calls,
    whole_numbers,
)

pytestmark = NEEDS_OWN_KERNELS

LAYOUTS = {
    "rows": amid_nan,
    "columns": lambda a: amid_nan(a.mT).mT,
    "one matrix for all": lambda a: a[:1].expand_as(a),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(5, 5, 5), (1, 7, 9), (8, 2, 8), (13, 16, 3), (16, 16, 16)])
@pytest.mark.parametrize("left_layout", LAYOUTS)
@pytest.mark.parametrize("right_layout", LAYOUTS)
def test_batches(rows, depth, columns, left_layout, right_layout, dtype):
    def program(a, b, c):
        a, b = LAYOUTS[left_layout](a), LAYOUTS[right_layout](b)
        return a @ b, c.baddbmm(a, b), c[0, :, :1].baddbmm(a, b), c[0, 0].baddbmm(a, b)

    sizes = (11, rows, depth), (11, depth, columns), (11, rows, columns)
    assert own_calls(program, *(whole_numbers(*each).to(dtype) for each in sizes)) == 4


def test_single_matrices():
    a, b = whole_numbers(6, 9).double(), whole_numbers(9, 4).double()
    assert own_calls(lambda a, b: (a @ b, b.mT @ a.mT, b[0].addmm(a, b)), a, b) == 3


def test_as_accurate_as_eager(threads):
    counts = assert_errors_at_most_twice_eagers(torch.bmm, normal_numbers(3001, 8, 12), normal_numbers(3001, 12, 7))
    assert counts["cpu_kernel_calls"] == 1
