"""Fused reductions over rows, columns and whole tensors."""

import math

import pytest
import torch
from support.accuracy import assert_as_accurate_as_eager, with_gradients
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import dtype_name, integers, noise
from support.device import DEVICE

SMALL = {
    "rows": ((6, 64), (1,)),
    "odd_rows": ((7, 37), (1,)),
    "columns": ((35, 19), (0,)),
    "middle": ((3, 11, 5), (1,)),
    "outer_and_inner": ((4, 3, 9), (0, 2)),
    "full": ((13, 21), (0, 1)),
    "single_element_rows": ((5, 1), (1,)),
}
# Enough work for threads, and too few outputs to share out without splitting the reduced dimension.
LARGE = {
    "many_rows": ((2051, 257), (1,)),
    "few_long_rows": ((3, 200_003), (1,)),
    "few_long_columns": ((100_003, 5), (0,)),
    "many_columns": ((301, 2053), (0,)),
    "full": ((1_000_003,), (0,)),
}


def reductions(shape, dims):
    def scenario(device, cast):
        x = cast(noise("cpu", *shape) + 0.25).to(device)
        dim = dims[0] if len(dims) == 1 else None
        return {
            "sum": x.sum(dims),
            "mean": x.mean(dims, keepdim=True),
            "sum of squares": (x * x).sum(dims),
            "amax": x.amax(dims),
            "amin": x.amin(dims),
            "var": x.var(dims, correction=0),
            "norm": torch.linalg.vector_norm(x, dim=dims),
            "argmax": x.argmax(dim),
            "count": (x > 0).sum(dims),
            "any": (x > 2).any(dims),
            "all": (x > -2).all(dims),
        }

    return scenario


@pytest.mark.parametrize("case", SMALL)
def test_small_reductions(codegen, case):
    assert_as_accurate_as_eager(reductions(*SMALL[case]), torch.float32)


@pytest.mark.parametrize("case", LARGE)
def test_large_reductions(native_codegen, case):
    assert_as_accurate_as_eager(reductions(*LARGE[case]), torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=dtype_name)
def test_reductions_in_other_dtypes(codegen, dtype):
    assert_as_accurate_as_eager(reductions((5, 301), (1,)), dtype)


@pytest.mark.parametrize("case", ["odd_rows", "columns", "full"])
def test_gradients_of_reductions(codegen, case):
    shape, dims = SMALL[case]

    def scenario(device, cast):
        x = cast(noise("cpu", *shape)).to(device).requires_grad_()
        outputs = {"mean": x.tanh().mean(dims), "amax": x.amax(dims), "std": x.std(dims), "lse": x.logsumexp(dims)}
        return {key: value for name, y in outputs.items() for key, value in with_gradients(name, y, [x]).items()}

    assert_as_accurate_as_eager(scenario, torch.float32, backward=True)


def test_integer_reductions_are_exact_and_widen(codegen):
    def scenario(device):
        small = integers(device, 256, 9, 70).to(torch.uint8)
        huge = integers(device, 1000, 9, 70) + 2**55
        return small.sum(1), small.amax(1), small.sum(1, dtype=torch.int8), huge.sum(1), huge.amin(1)

    assert_matches_eager(scenario)


def test_ties_go_to_the_first_index(codegen):
    def scenario(device):
        x = integers(device, 3, 6, 90).float()
        return x.argmax(1), x.argmin(1), x.argmax(0), *x.max(1)

    assert_matches_eager(scenario)


def test_nan_and_infinity_pass_through_reductions(codegen):
    def scenario(device):
        x = torch.ones(4, 45)
        x[0, 44], x[1, 3], x[2, 0], x[2, 20], x[3] = math.nan, math.inf, math.inf, -math.inf, -math.inf
        x = x.to(device) * 2
        return x.sum(1), x.amax(1), x.amin(1), x.argmax(1), x.max()

    assert_matches_eager(scenario)


def test_reductions_read_strided_and_broadcast_inputs(codegen):
    def scenario(device):
        x = integers(device, 50, 12, 18).float()
        return x.t().sum(1), x[1::2, 3::3].sum(0), x[:, :1].expand(12, 7).sum(1), x.unfold(1, 4, 2).amax(2)

    assert_matches_eager(scenario)


def test_half_precision_sums_accumulate_in_float(codegen):
    assert_holds(torch.ones(3000, dtype=torch.float16, device=DEVICE).sum(), 3000, torch.float16)
    assert_holds(torch.full((1024,), 512.0, dtype=torch.float16, device=DEVICE).mean(), 512, torch.float16)
    assert_holds(torch.ones(1024, dtype=torch.bfloat16, device=DEVICE).sum(), 1024, torch.bfloat16)


def test_variance_survives_a_large_mean(codegen):
    def scenario(device, cast):
        return {"var": cast(noise("cpu", 4, 200) + 3000).to(device).var(1)}

    assert_as_accurate_as_eager(scenario, torch.float32)


@pytest.mark.needs_values
def test_long_float_sum_does_not_drift(native_codegen):
    """A single running float32 total would be off by several percent here."""
    total = torch.full((8_000_000,), 0.1).to(DEVICE).sum()
    assert total.item() == pytest.approx(800_000, rel=1e-5)


def test_reducing_nothing_gives_the_identity(codegen):
    def scenario(device):
        (noise(device, 5) + 7).cpu()  # Leaves a freed buffer that holds something else.
        empty = torch.ones(5, 0, device=device) * noise(device, 5, 1)
        return empty, empty.sum(1) - 1, empty.prod(1), empty.mean(1), (empty > 0).all(), empty.sum(0), empty.sum()

    assert_matches_eager(scenario)
    with pytest.raises(IndexError, match="non-zero size"):
        torch.ones(5, 0, device=DEVICE).amax(1)


def test_producers_fuse_into_their_reduction(codegen):
    x, y = noise(DEVICE, 8, 40), noise(DEVICE, 8, 40, seed=1)
    with counting() as counts:
        distance = (x - y).abs().sum(1)
    torch.testing.assert_close(distance.cpu(), (x.cpu() - y.cpu()).abs().sum(1))
    assert (counts["kernels_launched"], counts["ops_builtin"]) == (1, 0)


@pytest.mark.parametrize(
    ("dtype", "columns"), [(torch.bfloat16, 136), (torch.float32, 3), (torch.float64, 24), (torch.int64, 37)], ids=str
)
def test_tall_columns_with_several_reductions(codegen, dtype, columns):
    """On CUDA, blocks share such columns and exchange packed partial results of each type."""

    def scenario(device):
        x = (noise("cpu", 2100, columns) * 3).round().to(dtype).to(device)
        return x.sum(0, dtype=torch.float64), x.amax(0), x.amin(0), (x > 11).any(0), x * 3

    assert_matches_eager(scenario)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.float32, torch.bfloat16], ids=dtype_name)
@pytest.mark.parametrize(
    ("candidates", "fuses"),
    [
        (3, True),
        ([3], True),
        ([0, 5, 5], True),
        (range(9), True),
        ([], False),
        ([[1, 2]], False),
        pytest.param(range(4, 99), False, marks=pytest.mark.needs_values),
    ],
)
def test_isin_compares_with_a_few_candidates(codegen, dtype, candidates, fuses):
    values = torch.arange(5 * 37).remainder(13).view(5, 37).t().to(dtype)
    if dtype.is_floating_point:
        values[0] = torch.tensor([math.nan, -0.0, math.inf, 3.5, 3])

    def scenario(device):
        elements, wanted = values.to(device), torch.tensor(candidates, dtype=dtype).to(device)
        return [
            torch.isin(elements, wanted),
            torch.isin(elements, wanted, invert=True),
            torch.isin(elements, wanted, assume_unique=True),
            torch.isin(elements[3, 0], wanted),
        ]

    scenario(DEVICE)
    with counting() as counts:
        assert_matches_eager(scenario)
    assert counts["ops_fused"] == (4 if fuses else 0)
