"""Braid's own matrix products."""

import random

import pytest
import torch
import torch.nn.functional as F
from support.own_kernels import (
    BFLOAT16,
    NEEDS_OWN_KERNELS,
    amid_nan,
    assert_errors_at_most_twice_eagers,
    normal_numbers,
    own_calls,
    whole_numbers,
    with_gradients,
)

pytestmark = NEEDS_OWN_KERNELS

LAYOUTS = {
    "rows": amid_nan,
    "columns": lambda matrix: amid_nan(matrix.mT.contiguous()).mT,
    "gaps": lambda matrix: torch.stack([matrix, matrix * torch.nan], -1)[..., 0],
    "one row": lambda matrix: matrix[..., :1, :].expand_as(matrix),
    "one column": lambda matrix: matrix[..., :1].expand_as(matrix),
}


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_products_in_any_layout(left, right, dtype, native_codegen):
    for rows, depth, columns in [(5, 67, 301), (77, 401, 53), (130, 19, 9)]:
        factors = whole_numbers(rows, depth).to(dtype), whole_numbers(depth, columns).to(dtype)
        assert own_calls(lambda a, b: LAYOUTS[left](a) @ LAYOUTS[right](b), *factors) == 1


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
def test_products_of_random_sizes_cross_every_kind_of_block(dtype, threads):
    choose = random.Random(0)
    for _ in range(40):
        # One side is narrow enough for the kernels to take it on any processor.
        rows, columns = choose.sample([choose.randint(16, 128), choose.randint(32, choose.choice([130, 700]))], 2)
        depth = choose.randint(64, choose.choice([70, 500, 4500]))
        flips = [choose.random() < 0.5 for _ in range(2)]

        def product(a, b, bias, flips=flips):
            factors = [x.mT if flip else x for x, flip in zip((a, b), flips, strict=True)]
            if a.is_cpu:  # some of eager's kernels for bfloat16 round their partial sums
                return torch.addmm(bias.float(), *(x.float() for x in factors)).to(a.dtype)
            return torch.addmm(bias, *factors)

        a = whole_numbers(depth, rows) if flips[0] else whole_numbers(rows, depth)
        b = whole_numbers(columns, depth) if flips[1] else whole_numbers(depth, columns)
        bias = whole_numbers(*choose.choice([(), (columns,), (rows, 1), (rows, columns)]))
        assert own_calls(product, a.to(dtype), b.to(dtype), bias.to(dtype)) == 1, (rows, depth, columns)


@pytest.mark.parametrize("batch", [1, 2, 5, 31])
def test_batches(batch, threads):
    a, b, bias = whole_numbers(batch, 37, 50), whole_numbers(batch, 70, 50), whole_numbers(batch, 1, 70)
    assert own_calls(lambda a, b: torch.bmm(a, b.mT), a, b) == 1
    assert own_calls(lambda a, b, bias: torch.baddbmm(bias, a, b[:1].mT.expand(batch, -1, -1)), a, b, bias) == 1


def test_a_depth_of_one():
    """An `mm` of these would be fused."""
    assert own_calls(torch.baddbmm, whole_numbers(170), whole_numbers(1, 120, 1), whole_numbers(1, 1, 170)) == 1


def test_nan_and_infinity_reach_their_own_rows_and_columns_only():
    a, b = whole_numbers(37, 100), whole_numbers(45, 100)
    a[36, 99], a[2, 0], b[44, 7] = torch.inf, torch.nan, -torch.inf
    assert own_calls(F.linear, a, b) == 1


def test_a_weight_is_read_as_it_is_now():
    def program(x, weight):
        before = F.linear(x, weight)
        weight = weight.clone()
        between = F.linear(x, weight)
        weight[3].add_(1)
        return before, between, F.linear(x, weight)

    assert own_calls(program, whole_numbers(20, 64), whole_numbers(96, 64)) == 3


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda a: torch.addmm(a * torch.nan, a, a, beta=0), id="beta"),
        pytest.param(lambda a: torch.addmm(a, a, a, alpha=2), id="alpha"),
        pytest.param(lambda a: a.long() @ a.long(), id="integers"),
        pytest.param(lambda a: a[:4, :20] @ a[:20, :4], id="few results"),
        pytest.param(lambda a: a[:, :0] @ a[:0], id="empty"),
    ],
)
def test_aten_keeps_the_rest(function):
    assert own_calls(function, whole_numbers(64, 64)) == 0


@pytest.mark.parametrize("rows", [2, 3, 7, 8, 64])
def test_gradients_of_a_linear_layer(rows, threads):
    inputs = whole_numbers(rows, 128), whole_numbers(300, 128), whole_numbers(300)
    assert own_calls(with_gradients(F.linear), *inputs) == 3


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("rows", [1, 2, 3, 4])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_few_rows_or_columns(rows, layout, dtype, threads):
    def products(x, weight, bias):
        if x.is_cpu:  # some of eager's kernels for bfloat16 round their partial sums
            x, weight, bias = x.float(), weight.float(), bias.float()
        x, weight = amid_nan(x), LAYOUTS[layout](weight)
        return torch.addmm(bias, x, weight).to(dtype), (weight.T @ x.T).to(dtype)

    is_fused = (rows, layout, dtype) == (1, "columns", torch.float32)
    for depth, columns in [(16, 4200), (17, 4111), (263, 257), (4200, 289)]:
        inputs = whole_numbers(rows, depth), whole_numbers(depth, columns), whole_numbers(columns)
        is_shallow_column = rows == 1 and depth < 32  # the second product, which ATen keeps
        is_large_weight = depth * columns > 1 << 18  # for the first product, which then is a call
        expected = is_large_weight if is_fused else 2 - is_shallow_column
        assert own_calls(products, *(tensor.to(dtype) for tensor in inputs)) == expected


def test_a_small_result_with_very_long_sums(threads):
    assert own_calls(lambda a, b: a.T @ b, whole_numbers(30_001, 20), whole_numbers(30_001, 33)) == 1


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (F.linear, [(32, 768), (768, 768)]),
        (F.linear, [(50, 20_000), (100, 20_000)]),
        (torch.mm, [(120, 3072), (3072, 300)]),
        (F.linear, [(3, 20_000), (100, 20_000)]),
        (torch.mm, [(1, 20_000), (20_000, 300)]),
    ],
)
def test_errors_are_at_most_twice_eagers(function, sizes, mean, dtype):
    inputs = [(normal_numbers(*size) + mean).to(dtype) for size in sizes]
    assert assert_errors_at_most_twice_eagers(function, *inputs)["cpu_kernel_calls"] == 1
