"""The functions that the CPU codegen computes itself, against float64 over their whole range."""

import math

import pytest
import torch
from support.compare import to_host, value_difference
from support.counters import counting
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target, pytest.mark.usefixtures("native_codegen")]

COUNT = 200_003


def fused(function, *operands):
    moved = [operand.to(DEVICE) for operand in operands]
    with counting() as counts:
        result = function(*moved)
    assert counts["ops_builtin"] == 0 < counts["ops_fused"]
    return to_host(result)


def uniform(low, high, seed):
    return torch.empty(COUNT, dtype=torch.float64).uniform_(low, high, generator=torch.Generator().manual_seed(seed))


def worst_ulps(actual, exact):
    """The largest error, in units of the spacing of floats at each exact value."""
    rounded = exact.float()
    assert torch.equal(actual.isinf(), rounded.isinf())
    spacing = torch.ldexp(torch.ones_like(exact), (exact.frexp().exponent - 24).clamp(min=-149))
    spacing[exact == 0] = 2.0**-149
    return ((actual - exact).abs() / spacing)[rounded.isfinite()].max().item()


@pytest.mark.parametrize("function", [torch.exp, torch.exp2], ids=["exp", "exp2"])
def test_exponentials_are_within_an_ulp_from_underflow_to_overflow(function):
    x = uniform(-155, 135, seed=0).float()
    assert worst_ulps(fused(function, x), function(x.double())) < 1


@pytest.mark.parametrize("octaves", [1e-3, 1, 127], ids=["bases near 1", "ordinary bases", "any base"])
def test_powers_are_almost_correctly_rounded_from_underflow_to_overflow(octaves):
    base = uniform(-octaves, octaves, seed=1).exp2().float()
    exponent = (uniform(-155, 135, seed=2) / base.double().log2()).float()
    assert worst_ulps(fused(torch.pow, base, exponent), base.double() ** exponent.double()) < 0.6


def test_whole_powers_that_are_floats_are_exact():
    pairs = [(base, power) for base in range(-300, 301) for power in range(25) if abs(base) ** power <= 2**24]
    base, power = torch.tensor(pairs, dtype=torch.float32).unbind(1)
    assert fused(torch.pow, base, power).tolist() == [base**power for base, power in pairs]


def test_powers_at_the_edges_of_their_domain():
    bases = torch.tensor([0, 2.0**-148, 0.25, 1, 4, 2.0**100, float("inf"), float("nan")])
    exponents = torch.tensor([0, 0.5, 1, 2, 3, 2.0**25, float("inf"), float("nan")])
    base, exponent = torch.cartesian_prod(torch.cat([bases, -bases]), torch.cat([exponents, -exponents])).unbind(1)
    expected = (base.double() ** exponent.double()).float()
    assert value_difference(fused(torch.pow, base, exponent), expected) is None


def test_erf_is_within_two_ulps():
    x = torch.cat([uniform(-5, 5, seed=3), uniform(-140, 127, seed=4).exp2()]).float()
    assert worst_ulps(fused(torch.erf, x), x.double().erf()) < 2


@pytest.mark.parametrize("function", [torch.sin, torch.cos], ids=["sin", "cos"])
def test_large_angles_beside_small_ones(function):
    near_zeros = uniform(1, 30, seed=5).exp2().round() * (torch.pi / 2)
    x = torch.cat([uniform(0, 45, seed=6).exp2() * uniform(-1, 1, seed=7), near_zeros]).float()
    assert worst_ulps(fused(function, x), function(x.double())) < 3


@pytest.mark.parametrize("function", [torch.sinh, torch.cosh, torch.expm1], ids=["sinh", "cosh", "expm1"])
def test_functions_that_grow_like_exp_overflow_where_they_should(function):
    x = uniform(-95, 95, seed=8).float()
    assert worst_ulps(fused(function, x), function(x.double())) < 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_remainders_are_exact_for_any_two_magnitudes(dtype):
    limits = torch.finfo(dtype)
    octaves = math.log2(limits.tiny * limits.eps), math.log2(limits.max) - 1e-3
    a, b = ((uniform(*octaves, seed).exp2() * uniform(-1, 1, seed + 2).sign()).to(dtype) for seed in (9, 10))
    a[::3] = (b[::3].clamp(-1e30, 1e30) * uniform(0, 50, seed=13)[::3].round()).to(dtype)  # whole multiples, or almost
    exact = torch.tensor([math.fmod(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)], dtype=dtype)
    assert value_difference(fused(torch.fmod, a, b), exact) is None
