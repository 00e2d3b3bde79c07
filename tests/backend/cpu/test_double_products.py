"""Products in float64 run on Braid's own kernels, unless MKL is tuned for the processor."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.device import DEVICE
from support.own_kernels import (
    NEEDS_OWN_KERNELS,
    amid_nan,
    counts_of,
    normal_numbers,
    own_calls,
    whole_numbers,
    with_gradients,
)

IS_INTELS = "GenuineIntel" in Path("/proc/cpuinfo").read_text()
pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.skipif(IS_INTELS, reason="MKL keeps them")]

LAYOUTS = {"rows": amid_nan, "columns": lambda a: amid_nan(a.mT).mT}
SIZES = [(12, 50, 33), (13, 400, 4), (100, 4, 71), (64, 2000, 64), (49, 193, 700), (1003, 17, 9), (27, 192, 25)]


def whole_doubles(*sizes):
    return whole_numbers(*sizes).double()


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
@pytest.mark.parametrize("left_layout", LAYOUTS)
@pytest.mark.parametrize("right_layout", LAYOUTS)
def test_any_sizes_and_strides(rows, depth, columns, left_layout, right_layout, threads):
    def program(a, b, c):
        a, b = LAYOUTS[left_layout](a), LAYOUTS[right_layout](b)
        return a @ b, a[0] @ b[1], c.baddbmm(a, b), c[0, 0].addmm(a[2], b[2])

    inputs = whole_doubles(3, rows, depth), whole_doubles(3, depth, columns), whole_doubles(3, rows, columns)
    assert own_calls(program, *inputs) == 4


def test_a_bias_for_each_row_is_left_to_aten():
    assert own_calls(torch.addmm, whole_doubles(40, 1), whole_doubles(40, 50), whole_doubles(50, 60)) == 0


@pytest.mark.parametrize(("rows", "depth", "columns"), [(301, 64, 64), (70, 500, 900)])
def test_a_layer_has_its_epilogue_and_its_gradients(rows, depth, columns, threads, native_codegen):
    inputs = whole_doubles(rows, depth), whole_doubles(columns, depth), whole_doubles(columns)
    assert counts_of(lambda *each: F.linear(*each).relu() * 2, *inputs)["epilogues_applied"] == 1
    assert own_calls(with_gradients(lambda *each: F.linear(*each).relu()), *inputs) == 3


def test_as_accurate_as_eager():
    """The factors are large whole numbers. Split into their high and low bits, they multiply exactly."""
    a, b = (normal_numbers(*sizes).double().mul(2**24).round() for sizes in [(40, 3000), (3000, 50)])
    a_high, b_high = (factor.div(2**12).round() * 2**12 for factor in (a, b))
    parts = [x @ y for x in (a_high, a - a_high) for y in (b_high, b - b_high)]

    def error(result):
        return (to_host(result) - parts[0] - parts[1] - parts[2] - parts[3]).norm()

    assert 0 < error(a.to(DEVICE) @ b.to(DEVICE)) <= 2 * error(a @ b)
