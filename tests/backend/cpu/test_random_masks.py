"""Dropout draws eager's numbers with a generator loop of Braid's own, and the rest of it fuses."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.device import DEVICE, seed_generators
from support.own_kernels import NEEDS_OWN_KERNELS, counts_of, normal_numbers, with_gradients

pytestmark = NEEDS_OWN_KERNELS


def seeded(function):
    def run(*inputs):
        seed_generators(inputs[0].device.type, 7)
        return function(*inputs)

    return run


# A state of the generator gives 312 coins, and 8 states are made at once.
@pytest.mark.parametrize("count", [1, 7, 311, 312, 313, 2496, 2497, 100_003])
@pytest.mark.parametrize("draws_before", [0, 1, 623, 624])
def test_the_generator_is_left_as_eager_leaves_it(count, draws_before):
    def program(x):
        before = torch.rand(draws_before, device=x.device)
        return before, torch.empty_like(x).bernoulli_(0.3), torch.empty_like(x).bernoulli_(0.9), torch.rand_like(x)

    assert counts_of(seeded(program), torch.zeros(count))["ops_fused"] == 2  # the masks become floats
    state = torch.get_device_module(DEVICE).get_rng_state()
    seeded(program)(torch.zeros(count))
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int8, torch.bool])
@pytest.mark.parametrize("probability", [0, 1e-3, 0.5, 1])
def test_dtypes_layouts_and_extremes(dtype, probability):
    def program(x):
        return torch.empty_like(x.permute(2, 0, 1)).bernoulli_(probability), x[:, 1:].bernoulli_(probability)

    counts = counts_of(seeded(program), torch.zeros(30, 20, 11, dtype=dtype))
    assert (counts["ops_immediate"], counts["ops_builtin"]) == (2, 0)


def test_a_probability_right_beside_a_draw():
    seed_generators("cpu", 7)
    draw = torch.rand(40, dtype=torch.float64)[33]
    for probability, is_heads in [(draw, False), (draw.nextafter(draw + 1), True)]:
        seed_generators(DEVICE, 7)
        coins = torch.empty(40, device=DEVICE).bernoulli_(probability.item())
        assert bool(to_host(coins)[33]) == is_heads


def test_dropout_and_its_gradient_are_one_kernel_after_the_draw(native_codegen):
    function = with_gradients(lambda x: F.dropout(x * 2, 0.1) + x)
    counts = counts_of(seeded(function), normal_numbers(300, 500))
    assert (counts["ops_immediate"], counts["ops_builtin"], counts["graphs_run"]) == (1, 0, 1)
    assert counts["kernels_launched"] <= 2
