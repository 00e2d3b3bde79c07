"""A number that changes after an op's first call meets eager's checks and special cases, and so does a setting."""

import math

import pytest
import torch
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.data import dtype_name, noise
from support.device import DEVICE, TARGET
from torch.nn import functional as F


def gradient_through(activation):
    def call(x, number):
        return torch.autograd.grad(activation(x.requires_grad_() * 1, number, inplace=True).sum(), x)[0]

    return call


# Name: a call, a number that it takes, and one that eager refuses.
CHECKED = {
    "in-place leaky_relu": (gradient_through(F.leaky_relu), 0.2, -0.2),
    "in-place elu": (gradient_through(F.elu), 0.5, -0.5),
    "smooth_l1_loss": (lambda x, n: F.smooth_l1_loss(x, x * 2, beta=n), 1.0, -1.0),
    "huber_loss": (lambda x, n: F.huber_loss(x, x * 2, delta=n), 1.0, 0.0),
    "celu": (torch.celu, 1.5, 0.0),
    "softshrink": (F.softshrink, 0.5, -0.5),
    "normal_": (lambda x, n: x.normal_(0, n), 1.0, -1.0),
    "alpha beyond the promoted dtype": (lambda x, n: torch.add(x > 0, x.to(torch.int8), alpha=n), 3, 300),
    "alpha beyond float32": (lambda x, n: torch.add(x, x, alpha=n), 3.0, 1e39),
    "a bound beyond float16": (lambda x, n: x.half().masked_fill(x > 0, n), 3.0, 1e5),
    "a negative power of integers": (lambda x, n: x.long() ** n, 5, -5),
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_number_that_eager_refuses_raises_after_one_that_it_takes(codegen, name):
    call, good, bad = CHECKED[name]
    with pytest.raises((RuntimeError, ValueError)) as eager:
        call(noise("cpu", 4, 9), bad)
    for _ in range(2):
        to_host(call(noise(DEVICE, 4, 9), good))
    with pytest.raises(eager.type):
        to_host(call(noise(DEVICE, 4, 9), bad))


@pytest.mark.parametrize(("rows", "columns"), [(1, 24), (24, 1), (6, 24)])
def test_addmm_with_a_factor_of_zero_ignores_that_term(codegen, rows, columns):
    def scenario(device):
        bias, left, right = noise(device, columns), noise(device, rows, 10, seed=1), noise(device, 10, columns, seed=2)
        to_host(torch.addmm(bias, left, right, beta=0.5, alpha=2.0).relu())
        return [
            torch.addmm(bias * math.nan, left, right, beta=0.0, alpha=2.0).relu(),
            torch.addmm(bias, left * math.inf, right, beta=0.5, alpha=0.0).relu(),
        ]

    assert_matches_eager(scenario, tolerance=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=dtype_name)
def test_a_number_over_a_narrow_tensor_rounds_as_in_eager(native_codegen, dtype):
    assert_matches_eager(lambda device: [torch.div(n, noise(device, 300, dtype=dtype)) for n in (0.3, 0.1)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=dtype_name)
def test_moving_values_keeps_the_bits_of_a_nan(codegen, dtype):
    whole = torch.int32 if dtype == torch.float32 else torch.int16
    # All are NaNs, with many payloads.
    bits = (torch.tensor(math.inf, dtype=dtype).view(whole) + torch.arange(1, 100)).to(whole)

    def scenario(device):
        x = bits.view(dtype).to(device)
        return [moved.view(whole) for moved in (torch.cat([x, x[1:]]), x.flip(0), x.roll(3), x.clone())]

    for _ in range(2):
        assert_matches_eager(scenario)


@pytest.mark.cpu_target
def test_an_op_flushes_subnormals_if_that_was_asked_at_its_call(native_codegen):
    def scenario(device):
        x = torch.full((40,), 1e-10).to(device)
        before = x * 1e-30
        torch.set_flush_denormal(True)
        try:
            inside = x * 2e-30
        finally:
            torch.set_flush_denormal(False)
        return before, inside, x * 3e-30

    with counting() as counts:
        for _ in range(2):
            assert_matches_eager(scenario)
    assert counts["ops_fused"] > 0
    assert [bool(values.any()) for values in scenario(TARGET)] == [True, False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.bool], ids=dtype_name)
def test_deterministic_mode_fills_new_memory(codegen, dtype):
    def scenario(device):
        grown = torch.zeros(2, dtype=dtype).to(device).resize_(5)
        return torch.empty(4, dtype=dtype, device=device), torch.empty_like(grown), grown

    torch.use_deterministic_algorithms(True)
    try:
        assert_matches_eager(scenario)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=dtype_name)
def test_alpha_rounds_once_in_whole_vectors(native_codegen, dtype):
    def scenario(device):
        x, y = noise(device, 2, 1024, dtype=dtype)
        return [torch.add(x, y, alpha=5), torch.sub(x, y, alpha=3), torch.rsub(x, y, alpha=7)]

    for _ in range(2):
        assert_matches_eager(scenario)
