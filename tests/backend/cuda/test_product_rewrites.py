"""The ReLU epilogue is a pattern on the graph, and the padding of odd products a pass over the steps."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import integers
from support.device import BUILT_WITH_CUDA, DEVICE, TARGET, checking, on_a_gpu

pytestmark = [pytest.mark.braid_only, pytest.mark.skipif(not BUILT_WITH_CUDA, reason="needs a Braid built with CUDA")]


@pytest.fixture(autouse=True)
def gpu():
    with on_a_gpu("cpu"):
        yield


def kernels_of(program, *batch):
    """Checks program(linear, x) against eager, and counts its kernels."""

    def operands(device):
        x = integers("cpu", 9, *batch, 16, 8).float() - 4
        x[..., 3, 2] = torch.nan
        weight, bias = (integers("cpu", 5, 8, 8).float() - 2).to(device), integers("cpu", 3, 8).float().to(device)
        return lambda x: F.linear(x, weight, bias), x.to(device)

    assert_matches_eager(lambda device: program(*operands(device)))
    ours = operands(DEVICE)
    with counting() as counts:
        result = program(*ours)
    assert result is not None
    assert counts["cublaslt_calls"] > 0
    return counts["kernels_launched"]


@pytest.mark.parametrize("batch", [(), (3,)], ids=["matrix", "through a view"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_relu_after_addmm_is_its_epilogue_and_keeps_nan(in_place, batch):
    assert kernels_of(lambda linear, x: linear(F.relu(linear(x), inplace=in_place)), *batch) == 0


def test_the_product_sees_its_operand_as_it_was_before_the_relu_came():
    def program(linear, x):
        product = linear(x)
        x.zero_()
        return product.relu()

    assert kernels_of(program) == 1


def read_then_updated(linear, x):
    product = linear(x)
    return product + 1, product.relu_()


def updated_in_part(linear, x):
    product = linear(x)
    product[:4].relu_()
    return product


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda linear, x: (product := linear(x)).relu() + product, id="read again"),
        pytest.param(lambda linear, x: (product := linear(x), product.relu()), id="held"),
        pytest.param(lambda linear, x: linear(x)[:4].relu(), id="a part"),
        pytest.param(lambda linear, x: linear(x).view(torch.int32).relu().clamp(max=1) * 0, id="another dtype"),
        read_then_updated,
        updated_in_part,
    ],
)
def test_a_relu_that_is_not_all_that_becomes_of_the_product_stays_a_kernel(program):
    assert kernels_of(program) >= 1


def sparse_factors(device, rows, dtype=torch.bfloat16):
    """Their product is exact in bfloat16. The stand-in has no algorithm for its 1,501 columns."""
    left = (integers("cpu", 5, rows, 1503) - 2) * (torch.arange(1503) % 50 == 2)
    return left.to(dtype).to(device), (integers("cpu", 5, 1503, 1501) - 2).to(dtype).to(device)


def test_padding_fuses_with_what_makes_a_factor_and_what_reads_the_result():
    def program(left, right):
        return (left.neg() @ right).abs()

    ours = sparse_factors(DEVICE, 1499)
    with checking(), counting() as counts:
        result = program(*ours)
    assert counts["checks_failed"] == 0
    with counting() as counts:
        result = program(*ours)
    torch.testing.assert_close(
        result.cpu().float(), program(*sparse_factors("cpu", 1499, torch.float32)), rtol=0, atol=0
    )
    assert (counts["cublaslt_calls"], counts["ops_fused"], counts["ops_builtin"]) == (1, 2, 1)
    # The left factor and its border, the right one and its two, and the result.
    assert counts["kernels_launched"] <= 6


def test_products_share_a_padded_copy_until_its_source_changes():
    def program(left, right):
        other = right.flip(0)
        shared = left @ right, right.T @ left.T, left @ other
        left.neg_()
        return *shared, left @ right

    with torch.braid.explain() as report:
        results = program(*sparse_factors(DEVICE, 1504))
    expected = program(*sparse_factors("cpu", 1504, torch.float32))
    torch.testing.assert_close([result.cpu().float() for result in results], list(expected), rtol=0, atol=0)
    steps = [step for plan in report._findings().plans for step in plan.steps if not step.is_kernel]
    assert len(steps) == 4
    assert len({buffer for step in steps for buffer in step.reads}) == 4


def test_a_padded_plan_serves_other_sizes_and_gives_way_to_a_small_one():
    def multiply(rows):
        ours = sparse_factors(DEVICE, rows)
        with counting() as counts:
            result = torch.mm(*ours)
        expected = torch.mm(*sparse_factors("cpu", rows, torch.float32))
        torch.testing.assert_close(result.cpu().float(), expected, rtol=0, atol=0)
        return counts

    multiply(1499)
    multiply(1600)
    large, small = multiply(1555), multiply(9)
    assert (large["graphs_lowered"], large["cublaslt_calls"]) == (0, 1)
    assert large["kernels_launched"] > 0
    assert (small["kernels_launched"], small["cublaslt_calls"]) == (0, 0 if TARGET == "cpu" else 1)


@pytest.mark.parametrize(("precision", "is_padded"), [("highest", False), ("high", True)])
def test_float32_is_padded_only_for_tensor_cores(precision, is_padded):
    ours = torch.ones(3000, 1504).to(DEVICE), torch.ones(1504, 1501).to(DEVICE)
    torch.set_float32_matmul_precision(precision)
    try:
        with counting() as counts:
            result = torch.mm(*ours)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert result is not None
    assert (counts["kernels_launched"] > 0) == is_padded
