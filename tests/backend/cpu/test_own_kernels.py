"""Braid's own float32 products and convolutions. Small integers sum exactly in any order, so results equal eager's."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE
from support.fresh_process import output_of, run_python

pytestmark = [
    pytest.mark.braid_only,
    pytest.mark.cpu_target,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="the kernels need AVX2"),
]


def whole_numbers(*sizes):
    return torch.randint(-4, 5, sizes, generator=torch.Generator().manual_seed(sum(sizes))).float()


def own_calls(function, *inputs):
    """Checks the function of these host tensors against eager, and counts the calls that the kernels took."""
    function(*(tensor.to(DEVICE) for tensor in inputs))  # the first call of a kind of convolution runs at once
    with counting() as counts:
        assert_matches_eager(lambda device: function(*(tensor.to(device) for tensor in inputs)))
    return counts["cpu_kernel_calls"]


def amid_nan(matrix):
    """The same values inside a larger tensor, whose other elements spoil any sum that reads them."""
    return F.pad(matrix, (3, 2, 1, 1), value=torch.nan)[..., 1:-1, 3:-2]


LAYOUTS = {
    "rows": amid_nan,
    "columns": lambda matrix: amid_nan(matrix.mT.contiguous()).mT,
    "gaps": lambda matrix: torch.stack([matrix, matrix * torch.nan], -1)[..., 0],
    "one row": lambda matrix: matrix[..., :1, :].expand_as(matrix),
    "one column": lambda matrix: matrix[..., :1].expand_as(matrix),
}


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_products_in_any_layout(left, right, native_codegen):
    for rows, depth, columns in [(5, 67, 301), (77, 401, 53), (130, 19, 9)]:
        factors = whole_numbers(rows, depth), whole_numbers(depth, columns)
        assert own_calls(lambda a, b: LAYOUTS[left](a) @ LAYOUTS[right](b), *factors) == 1


def test_products_of_random_sizes_cross_every_kind_of_block(threads):
    choose = random.Random(0)
    for _ in range(60):
        # One side is narrow enough for the kernels to take it on any processor.
        rows, columns = choose.sample([choose.randint(16, 128), choose.randint(32, choose.choice([130, 700]))], 2)
        depth = choose.randint(64, choose.choice([70, 500, 4500]))
        flips = [choose.random() < 0.5 for _ in range(2)]

        def product(a, b, bias, flips=flips):
            return torch.addmm(bias, *(x.mT if flip else x for x, flip in zip((a, b), flips, strict=True)))

        a = whole_numbers(depth, rows) if flips[0] else whole_numbers(rows, depth)
        b = whole_numbers(columns, depth) if flips[1] else whole_numbers(depth, columns)
        bias = whole_numbers(*choose.choice([(), (columns,), (rows, 1), (rows, columns)]))
        assert own_calls(product, a, b, bias) == 1, (rows, depth, columns)


@pytest.mark.parametrize("batch", [1, 2, 5, 31])
def test_batches(batch, threads):
    a, b, bias = whole_numbers(batch, 37, 50), whole_numbers(batch, 70, 50), whole_numbers(batch, 1, 70)
    assert own_calls(lambda a, b: torch.bmm(a, b.mT), a, b) == 1
    assert own_calls(lambda a, b, bias: torch.baddbmm(bias, a, b[:1].mT.expand(batch, -1, -1)), a, b, bias) == 1


def test_a_depth_of_one():
    assert own_calls(torch.mm, whole_numbers(120, 1), whole_numbers(1, 170)) == 1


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
        pytest.param(lambda a: a.double() @ a.double(), id="float64"),
        pytest.param(lambda a: a[:4, :4] @ a[:4, :4], id="small"),
        pytest.param(lambda a: a[:, :0] @ a[:0], id="empty"),
        pytest.param(lambda a: F.conv2d(a.view(1, 4, 32, 32), a[:9, :4].reshape(1, 4, 3, 3)), id="dense"),
        pytest.param(lambda a: F.conv_transpose1d(a[None], a[..., None]), id="transposed"),
        pytest.param(
            lambda a: F.conv2d(a.view(1, 8, 8, 64).permute(0, 3, 1, 2), a.view(64, 64, 1, 1)), id="channels last"
        ),
    ],
)
def test_aten_keeps_the_rest(function):
    assert own_calls(function, whole_numbers(64, 64)) == 0


@pytest.mark.parametrize("image", [(33,), (700,), (7, 7), (23, 31)])
def test_pointwise_convolutions(image, threads):
    convolve = getattr(F, f"conv{len(image)}d")
    for batch, channels, filters in [(1, 1, 5), (2, 450, 1), (3, 70, 200)]:
        inputs = whole_numbers(batch, channels, *image), whole_numbers(filters, channels, *[1] * len(image))
        assert own_calls(convolve, *inputs) == 1
        assert own_calls(convolve, *inputs, whole_numbers(filters)) == 1


def test_depthwise_convolutions(threads):
    choose = random.Random(0)
    most_taps = 5 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 3
    for _ in range(60):
        channels = choose.randint(2, 20)
        filters = channels * choose.randint(1, 3)
        taps, stride, dilation = ([choose.randint(1, most) for _ in range(2)] for most in (most_taps, 2, 3))
        padding = [choose.randint(0, size) for size in taps]
        image = [dilation[d] * (taps[d] - 1) + stride[d] * choose.randint(12, 70) for d in range(2)]
        inputs = [whole_numbers(choose.randint(1, 3), channels, *image), whole_numbers(filters, 1, *taps)]
        inputs += [whole_numbers(filters)] * choose.randint(0, 1)
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": channels}
        assert own_calls(partial(F.conv2d, **options), *inputs) == 1, options


@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 40)])
@pytest.mark.parametrize("size", [14, 33])
def test_a_nan_pixel_spreads_no_further_than_the_filter(taps, groups, size):
    images = whole_numbers(2, 40, size, size)
    images[0, 39, -1, -1] = images[1, 0, 3, 0] = torch.nan
    weight = whole_numbers(40, 40 // groups, taps, taps)
    assert own_calls(lambda x, w: F.conv2d(x, w, padding=taps // 2, groups=groups), images, weight) == 1


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (F.linear, [(32, 768), (768, 768)]),
        (F.linear, [(200, 20_000), (100, 20_000)]),
        (torch.mm, [(120, 3072), (3072, 300)]),
        (F.conv2d, [(1, 512, 9, 9), (64, 512, 1, 1)]),
    ],
)
def test_errors_are_at_most_twice_eagers(function, sizes, mean):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(size, generator=generator) + mean for size in sizes]
    exact = function(*(tensor.double() for tensor in inputs))
    function(*(tensor.to(DEVICE) for tensor in inputs))
    with counting() as counts:
        ours = to_host(function(*(tensor.to(DEVICE) for tensor in inputs)))
    assert counts["cpu_kernel_calls"] == 1
    assert (ours - exact).norm() <= 2 * (function(*inputs) - exact).norm()


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the other tests ran with AVX2")
def test_all_of_these_with_avx2():
    output_of(run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, ATEN_CPU_CAPABILITY="avx2"))
