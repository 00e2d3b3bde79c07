"""The speed of each product in an explanation, and what computed it."""

import pytest
import torch
import torch.nn.functional as F
from support.device import DEVICE, TARGET
from support.explaining import seconds, table
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, with_gradients

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("native_codegen")]


def explained(function, *sizes, runs=1):
    inputs = [normal_numbers(*size).to(DEVICE) for size in sizes]
    function(*inputs)  # the first call of some kinds runs at once
    with torch.braid.explain() as report:
        for _ in range(runs):
            results = function(*inputs)
            torch.braid.synchronize()
            del results
    return report


def multiplications(report):
    plans = report._findings().plans
    return sum(work.operations for plan in plans for step in plan.steps for work in step.work) / 2


@pytest.mark.parametrize(
    ("function", "sizes", "expected"),
    [
        (F.linear, [(40, 64), (96, 64), (96,)], 40 * 64 * 96),
        (F.linear, [(1, 64), (96, 64), (96,)], 64 * 96),
        (torch.mv, [(96, 64), (64,)], 64 * 96),
        (torch.bmm, [(3, 40, 64), (3, 64, 20)], 3 * 40 * 64 * 20),
        (lambda x, w: F.conv2d(x, w, groups=2), [(2, 8, 12, 12), (6, 4, 3, 3)], 2 * 6 * 100 * 4 * 9),
        (lambda x, w: F.conv_transpose1d(x, w, stride=2), [(2, 8, 30), (8, 5, 4)], 2 * 8 * 30 * 5 * 4),
        (with_gradients(F.conv1d), [(2, 8, 32), (6, 8, 3)], 3 * (2 * 6 * 30 * 8 * 3)),
        (F.scaled_dot_product_attention, [(2, 3, 10, 16), (2, 3, 24, 16), (2, 3, 24, 16)], 2 * (6 * 10 * 24 * 16)),
        (torch.add, [(40, 64), (40, 64)], 0),
    ],
)
def test_the_work_is_the_textbooks(function, sizes, expected):
    assert multiplications(explained(function, *sizes, runs=2)) == 2 * expected


def test_products_of_one_size_share_a_row():
    report = explained(lambda x, w: x @ w @ w, (512, 512), (512, 512), runs=3)
    (row,) = table(report, "Products")
    assert (row["op"], row["calls"]) == ("mm", "6")
    assert row["sizes"] == "(float32[512, 512], float32[512, 512]) -> float32[512, 512]"
    if TARGET == "cpu":
        assert float(row["GFLOP/s"]) == pytest.approx(6 * 2 * 512**3 / seconds(row["time"]) / 1e9, rel=0.05)


@pytest.mark.parametrize(
    ("function", "rows", "expected"),
    [
        pytest.param(torch.mm, 40, "Braid's AVX kernels", marks=NEEDS_OWN_KERNELS),
        pytest.param(lambda x, w: (x @ w).relu(), 40, "Braid's AVX kernels, with an epilogue", marks=NEEDS_OWN_KERNELS),
        pytest.param(lambda x, w: torch.addmm(x, x, w, alpha=2).relu(), 40, "ATen", marks=pytest.mark.cpu_target),
        pytest.param(torch.mm, 1, "a generated kernel", marks=pytest.mark.cpu_target),
        pytest.param(torch.mm, 40, "cuBLASLt", marks=pytest.mark.cuda_target),
    ],
)
def test_it_names_what_computed_each(function, rows, expected):
    (row,) = table(explained(function, (rows, 64), (64, 64)), "Products")
    assert row["computed by"].replace("AVX2", "AVX").replace("AVX-512", "AVX") == expected
