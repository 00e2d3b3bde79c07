"""Running totals and extremes fuse with the ops around them, and on the CPU they have eager's bits."""

import math
import random

import pytest
import torch
from support.device import DEVICE
from support.own_kernels import counts_of, normal_numbers, whole_numbers, with_gradients

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_values]

FLOATS = [torch.float32, torch.float64]
ODD_VALUES = torch.tensor([torch.nan, -torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 1e-42, -1e-42])
SMALL = [((50, 16), 0), ((3, 40, 5, 7), 1), ((7, 30), 1), ((5, 133), -1), ((300,), 0), ((40, 3), 1)]
LARGE = [((70, 2100), 0), ((9, 1500, 3), -2), ((131, 1100), -1), ((3, 9000), 1), ((700, 100), 0)]
each_small_shape = pytest.mark.parametrize(("sizes", "dim"), SMALL)


def fused(function, *inputs, tolerance=0):
    """Checks against eager, and returns how many kernels it took."""
    counts = counts_of(function, *inputs, tolerance=tolerance)
    assert (counts["ops_builtin"], counts["ops_immediate"]) == (0, 0)
    return counts["kernels_launched"]


def with_a_few_odd_values(dtype, *sizes):
    x = normal_numbers(*sizes).to(dtype)
    x.view(-1)[:: x.numel() // 8][:8] = ODD_VALUES
    return x


def extremes_along(dim):
    def program(*inputs):
        extremes = [extreme for x in inputs for extreme in (x.cummax(dim), x.cummin(dim))]
        return [(values, 1 / values, positions) for values, positions in extremes]  # which tells 0 from -0

    return program


@pytest.mark.cpu_target
@pytest.mark.parametrize("dtype", [*FLOATS, torch.bfloat16, torch.float16])
@each_small_shape
def test_running_totals_have_eagers_bits(dtype, sizes, dim, cpu_rounding_codegen):
    def program(*inputs):
        return [(x.cumsum(dim), x.cumprod(dim)) for x in inputs]

    # Terms of very different sizes make even a sum in double round.
    uneven = (normal_numbers(*sizes) * 12).exp() * whole_numbers(*sizes)
    fused(program, with_a_few_odd_values(dtype, *sizes), uneven.to(dtype))


@pytest.mark.cpu_target
@pytest.mark.parametrize(("sizes", "dim"), LARGE)
def test_lines_that_span_tiles_and_threads(sizes, dim, threads, native_codegen):
    def program(x, uneven):
        return x.cumsum(dim), uneven.cumsum(dim), (1 + x.double() / 64).cumprod(dim), extremes_along(dim)(x)

    fused(program, normal_numbers(*sizes), (normal_numbers(*sizes) * 12).exp())


@pytest.mark.parametrize(
    ("sizes", "dim"), [*SMALL, ((1030, 36), 1), ((1100, 37), 1), ((40, 1028), 0), ((1024, 1100), 1)]
)
def test_the_kernels_of_a_gpu(sizes, dim, cuda_codegen):
    def program(x, signs):
        totals = x.cumsum(dim)
        return totals, (totals * signs).sum(dim), signs.cumprod(dim), extremes_along(dim)(x), x.long().cumsum(dim)

    x = whole_numbers(*sizes)
    fused(program, x, (x > 0) * 2.0 - 1)


@pytest.mark.cpu_target
def test_a_gpu_leaves_a_few_long_lines_to_its_library(cuda_codegen):
    assert counts_of(lambda x: x.cumsum(1), whole_numbers(3, 5000))["ops_builtin"] == 1


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integers_wrap_as_in_eager(dtype, codegen):
    def program(x):
        return x.cumsum(0), x.cumsum(1), x.cumprod(1), x.cumsum(1, dtype=torch.int8), x.cumsum(1, dtype=torch.float32)

    fused(program, whole_numbers(9, 45, most=100).long().to(dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64])
@each_small_shape
def test_running_extremes_give_eagers_positions(dtype, sizes, dim, codegen):
    ties = (whole_numbers(*sizes).clamp(max=0) * whole_numbers(*sizes, most=1).flip(0)).to(dtype)
    if dtype.is_floating_point:
        odd = with_a_few_odd_values(dtype, *sizes)
    else:
        odd = torch.where(ties < -1, torch.iinfo(dtype).max, torch.where(ties == 0, torch.iinfo(dtype).min, ties))
    fused(extremes_along(dim), odd, ties)


def test_running_extremes_written_over_their_input_or_with_gaps():
    def program(x):
        positions, spaced = torch.empty_like(x, dtype=torch.long), x.new_zeros(20, 60)
        torch.cummin(x, 0, out=(spaced[:, ::2], positions))
        return spaced, positions.clone(), torch.cummax(x, 1, out=(x, positions))

    counts_of(program, normal_numbers(20, 30))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-7), (torch.float64, 1e-14)])
@each_small_shape
def test_logcumsumexp(dtype, tolerance, sizes, dim, codegen):
    def program(ordinary, odd):
        wide, transposed = ordinary * 1000, ordinary.transpose(0, -1)
        return [x.logcumsumexp(dim) for x in (ordinary, odd, wide, transposed)]

    in_floats = dtype == torch.float32 and "cuda" in codegen
    inputs = normal_numbers(*sizes).to(dtype), with_a_few_odd_values(dtype, *sizes)
    fused(program, *inputs, tolerance=2e-6 if in_floats else tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
def test_logcumsumexp_of_every_three_extremes(dtype, codegen):
    largest = torch.finfo(dtype).max
    extremes = torch.cat([ODD_VALUES.to(dtype), torch.tensor([largest, -largest, 1], dtype=dtype)])
    lines = torch.cartesian_prod(extremes, extremes, extremes)
    ours = lines.to(DEVICE).logcumsumexp(1).cpu()
    torch.testing.assert_close(ours, lines.logcumsumexp(1), rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_logcumsumexp_keeps_small_terms_beside_a_zero(dtype, codegen):
    totals = torch.tensor([[0, -50, -50], [-50, -50, 0]], dtype=dtype, device=DEVICE).logcumsumexp(1)[:, -1]
    assert totals.tolist() == pytest.approx([2 * math.exp(-50)] * 2, rel=4 * torch.finfo(dtype).eps, abs=0)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_scan_shares_one_kernel_with_its_producer_and_its_readers(dim, codegen):
    assert fused(lambda x: ((x * 2 + 1).cumsum(dim).abs() - 3).amax(dim), whole_numbers(40, 50)) == 1


def test_a_scan_in_a_kernel_of_several_sweeps(codegen):
    def program(x):
        totals = (x - x.amin(1, keepdim=True)).cumsum(1)
        return totals - totals.sum(1, keepdim=True)

    assert fused(program, whole_numbers(20, 45)) == 1


def test_scans_of_constants_broadcasts_and_indices(codegen):
    def program(x):
        hot = torch.arange(21, device=x.device) == 7
        spread = x[:, :1].expand(-1, 21)
        return torch.ones_like(x).cumsum(1), spread.cumsum(0), spread.cumsum(1), (x.cumsum(1) * hot).sum(1)

    counts_of(program, whole_numbers(19, 21))


def test_in_place_and_on_lines_of_one(codegen):
    counts_of(lambda x: (x.cumsum_(1)[1:].cumsum_(0), x[:, :1].cumsum(1), x[0, 0].cummax(0)), whole_numbers(9, 37))


def test_one_long_line_leaves_its_neighbours_to_all_threads(native_codegen):
    counts = counts_of(lambda x: (x.exp() > 1).float().cumsum(0), whole_numbers(100_000))
    assert counts["kernels_launched"] + counts["ops_builtin"] == 2


@pytest.mark.cpu_target
@pytest.mark.parametrize("scan", [torch.cumsum, torch.logcumsumexp])
def test_gradients_fuse(scan, codegen):
    fused(with_gradients(lambda x: scan(x, 1)), normal_numbers(6, 37).double(), tolerance=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_around_scans(seed, codegen):
    links = [
        lambda x, d: x.cumsum(d),
        lambda x, d: x.cummax(d).values,
        lambda x, d: x.cummin(d).indices.float(),
        lambda x, d: x.flip(d),
        lambda x, d: x.transpose(d, 0),
        lambda x, d: x - x.amax(d, keepdim=True),
        lambda x, d: x.remainder(7),
        lambda x, d: x.roll(2, d),
        lambda x, d: x.flatten(0, 1).cumsum(0).remainder(5).view(x.shape),
    ]
    chance = random.Random(seed)
    for _ in range(4):
        chain = [(chance.choice(links), chance.randrange(3)) for _ in range(5)]

        def program(x, chain=chain):
            for link, dim in chain:
                x = link(x, dim).clamp(-99, 99)
            return x

        counts_of(program, whole_numbers(*(chance.choice([2, 3, 5, 8, 17]) for _ in range(3))))
