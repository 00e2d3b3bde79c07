"""Outer and cross products, and batches of tiny matrices or short rows, fuse with their neighbours on the CPU."""

import pytest
import torch
from support.own_kernels import counts_of, whole_numbers

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

FACTORS = {
    "outer": ((30, 1), (1, 17)),
    "batched outer": ((5, 30, 1), (5, 1, 17)),
    "tiny": ((100, 3, 3), (100, 3, 3)),
    "tiny and oblong": ((100, 2, 4), (100, 4, 3)),
    "short rows": ((3, 50, 16), (3, 16, 1)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", FACTORS)
def test_they_need_no_library(name, dtype, cpu_rounding_codegen):
    left, right = (whole_numbers(*sizes).to(dtype) for sizes in FACTORS[name])
    counts = counts_of(lambda a, b: ((a + 1) @ b).relu(), left, right)
    assert (counts["ops_fused"], counts["ops_builtin"]) == (3, 0)


def test_a_weighted_sum_of_tensors_stores_none(cpu_rounding_codegen):
    inputs = whole_numbers(40), whole_numbers(40, 300, 70)
    counts = counts_of(lambda weights, x: torch.einsum("b,bij->ij", weights, x + 1), *inputs)
    assert (counts["ops_fused"], counts["ops_builtin"]) == (2, 0)


def test_a_zero_of_an_outer_product_is_positive(cpu_rounding_codegen):
    counts_of(lambda a, b: torch.bmm(a, b).signbit(), -torch.ones(2, 6, 1), torch.zeros(2, 1, 7))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("left", "right", "dim"), [((3,), (3,), 0), ((50, 3), (1, 3), -1), ((3, 40), (3, 40), 0), ((5, 3, 1), (1, 3, 7), 1)]
)
def test_cross_products_fuse(left, right, dim, dtype, cpu_rounding_codegen):
    a, b = whole_numbers(*left).to(dtype), whole_numbers(*right, most=7).to(dtype)
    counts = counts_of(lambda a, b: torch.linalg.cross(a + 1, b, dim=dim) + 2, a, b)
    assert (counts["ops_fused"], counts["ops_builtin"]) == (3, 0)
