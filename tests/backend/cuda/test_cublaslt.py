"""Planned matrix products on a GPU go to cuBLASLt, unless their layout or the settings are for ATen alone."""

import itertools

import pytest
import torch
from support.counters import counting
from support.device import BUILT_WITH_CUDA, DEVICE, TARGET, on_a_gpu

pytestmark = pytest.mark.skipif(not BUILT_WITH_CUDA, reason="needs a Braid built with CUDA")

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.contiguous().mT,
    "padded and unaligned": lambda x: torch.nn.functional.pad(x, (1, 2))[..., 1:-2],
}


@pytest.fixture(autouse=True)
def gpu():
    with on_a_gpu("cuda-shim"):
        yield


def small_integers(device, dtype, *sizes):
    """Their products are exact in every dtype."""
    return torch.randint(-2, 3, sizes, generator=torch.Generator().manual_seed(sum(sizes))).to(dtype).to(device)


def library_calls(function, make_operands):
    """Compares with eager, and counts once the op's sizes are known."""
    operands = make_operands(DEVICE)
    function(*operands)
    with counting() as counts:
        result = function(*operands)
    torch.testing.assert_close(result.cpu(), function(*make_operands(TARGET)).cpu(), rtol=0, atol=0, equal_nan=True)
    return counts["cublaslt_calls"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("op", ["mm", "addmm", "bmm"])
def test_every_layout_gives_eagers_product(op, dtype):
    batch = (3,) if op == "bmm" else ()
    for (left, right), (m, k, n) in itertools.product(
        itertools.product(LAYOUTS.values(), repeat=2), [(5, 8, 16), (7, 1, 3), (2, 6, 2)]
    ):

        def operands(device, left=left, right=right, m=m, k=k, n=n):
            bias = [small_integers(device, dtype, n)] if op == "addmm" else []
            pair = [small_integers(device, dtype, *batch, *sizes) for sizes in ((m, k), (k, n))]
            return [*bias, left(pair[0]), right(pair[1])]

        assert library_calls(getattr(torch, op), operands) == 1


@pytest.mark.parametrize(
    ("product", "calls"),
    [
        pytest.param(lambda x: x[:1] @ x, 1, id="one row"),
        pytest.param(lambda x: x @ x[:, :1], 1, id="one column"),
        pytest.param(lambda x: x.expand(2, -1, -1).bmm(x.view(2, 16, 8)), 1, id="one matrix for a batch"),
        pytest.param(lambda x: x[::2, ::2] @ x[:8], 0, id="no adjacent axis"),
        pytest.param(lambda x: x[0].expand(16, 16) @ x, 0, id="repeated rows"),
        pytest.param(lambda x: x[:, :0] @ x[:0], 0, id="empty"),
        pytest.param(lambda x: torch.addmm(x, x, x), 0, id="a matrix for a bias"),
        pytest.param(lambda x: torch.addmm(x[:, 0], x, x), 0, id="a strided bias"),
        pytest.param(lambda x: torch.addmm(x[0], x, x, alpha=2), 0, id="alpha"),
        pytest.param(lambda x: torch.addmm(x[0], x, x, beta=0), 0, id="beta"),
        pytest.param(lambda x: torch.addmm(x, x, x).relu(), 0, id="a ReLU without the library"),
    ],
)
def test_corners_take_the_path_that_suits_them(product, calls):
    assert library_calls(product, lambda device: [small_integers(device, torch.float64, 16, 16)]) == calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_relu_keeps_nan_whether_or_not_the_epilogue_does(dtype):
    def operands(device):
        x = small_integers(device, dtype, 16, 16)
        x[3, 2] = torch.nan
        return x[0], x, small_integers(device, dtype, 16, 16)

    assert library_calls(lambda *xs: torch.addmm(*xs).relu(), operands) == 1


@pytest.mark.parametrize(("left", "right"), [("rows", "rows"), ("rows", "columns"), ("columns", "rows")])
def test_a_large_product_of_odd_sizes_is_padded_with_zeros(left, right):
    """The stand-in has no algorithm for 1,501 columns, so only the padded product reaches it."""

    def operands(device, dtype=torch.bfloat16):
        sparse = small_integers("cpu", dtype, 1499, 1503) * (torch.arange(1503) % 50 == 2)
        pair = [sparse.to(device), small_integers(device, dtype, 1503, 1501)]
        return small_integers(device, dtype, 1501), LAYOUTS[left](pair[0]), LAYOUTS[right](pair[1])

    ours = operands(DEVICE)
    with counting() as counts:
        result = torch.addmm(*ours)
    torch.testing.assert_close(result.cpu().float(), torch.addmm(*operands("cpu", torch.float32)), rtol=0, atol=0)
    assert counts["cublaslt_calls"] == 1


def test_stricter_reductions_are_left_to_aten():
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    try:
        assert library_calls(lambda x: x @ x, lambda device: [small_integers(device, torch.bfloat16, 8, 8)]) == 0
    finally:
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True


@pytest.mark.cpu_target
def test_a_product_with_no_algorithm_is_left_to_aten():
    assert library_calls(lambda x: x @ x, lambda device: [small_integers(device, torch.float32, 13, 13)]) == 0
