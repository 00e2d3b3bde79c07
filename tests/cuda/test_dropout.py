"""Dropout on the CUDA target: Braid's kernel draws eager's mask, and applying it fuses."""

import struct

import pytest
import torch
from support import null_cuda
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE, seed_generators

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target]

# The fields of MaskKernelArguments, up to the generator's offset.
MASK_ARGUMENTS = struct.Struct("PqIIPdQQ")

INPUTS = {
    "whole": lambda x: x,
    "groups of 4": lambda x: x[:, :1028].contiguous()[:1001],
    "groups of 2": lambda x: x[:, :1026].contiguous()[:1001],
    "odd": lambda x: x[:, :1027].contiguous()[:1001],
    "at an offset": lambda x: x.flatten()[2:-6],
    "transposed": lambda x: x.T,
    "with gaps": lambda x: x[:, ::2],
    "expanded": lambda x: x[0].expand(8, -1),
}
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def masks_drawn_like_eagers(make_input, draw):
    """Checks the results and the generator's state against eager's. Returns how many masks Braid's kernel drew."""
    states = {}

    def program(device):
        x = make_input(device)
        seed_generators(device, 5)
        results = draw(x)
        states[device] = torch.get_device_module(device).get_rng_state().tolist()
        return results

    program(DEVICE)  # an op's first call on each layout runs immediately
    with counting() as counts:
        assert_matches_eager(program)
    assert states[DEVICE] == states["cuda"]
    return counts["dropout_masks_drawn"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", INPUTS)
def test_the_mask_and_the_generators_state_are_eagers(view, dtype):
    def draw(x):
        return torch.native_dropout(x, 0.3, True), torch.native_dropout(x, 0.1, True)[0] + x

    assert masks_drawn_like_eagers(lambda device: INPUTS[view](noise(device, 1200, 2048, dtype=dtype)), draw) == 2


@pytest.mark.parametrize(("side", "probability"), [(16, 1.0), (15, 0.5)])
def test_aten_draws_what_the_kernel_cannot(side, probability):
    def draw(x):
        return torch.native_dropout(x.T, probability, True)

    assert masks_drawn_like_eagers(lambda device: noise(device, side, side), draw) == 0


@pytest.mark.needs_double
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", INPUTS)
def test_threads_take_as_many_elements_at_a_time_as_atens(view, dtype):
    def is_launched(kernel):
        with null_cuda.peeking(4, 4, kernel) as share_kept:
            torch.native_dropout(INPUTS[view](torch.empty(1200, 2048, dtype=dtype, device="cuda")), 0.3, True)
        return any(share_kept.raw)

    # The width is the last number among the template's arguments. Single elements have another kernel.
    eagers = next((width for width in (2, 4, 8) if is_launched(f"Li1ELi{width}EbE")), 1)
    assert first_draw_of(INPUTS[view](torch.empty(1200, 2048, dtype=dtype, device=DEVICE)), 0.3)[2] == eagers


def first_draw_of(x, probability):
    for _ in range(2):  # the first call of each kind also makes a trial
        torch.braid.synchronize()
        _mask = torch.native_dropout(x, probability, True)[1]
        with null_cuda.peeking(0, MASK_ARGUMENTS.size, "braid_") as arguments:
            torch.braid.synchronize()
    return MASK_ARGUMENTS.unpack(arguments)


@pytest.mark.needs_double
def test_one_plan_serves_every_probability():
    x = torch.empty(64, 64, device=DEVICE)
    first_draw_of(x, 0.1)
    with counting() as counts:
        for probability, scale in [(0.5, 2), (0.75, 4)]:
            _, _, _, threshold, _, given_scale, _, _ = first_draw_of(x, probability)
            assert (round(threshold / 2**32, 6), given_scale) == (1 - probability, scale)
    assert counts["graphs_lowered"] == 0


def test_it_fuses_with_a_residual_and_a_norm_and_replays_with_new_numbers():
    def block(x, weight):
        return torch.nn.functional.layer_norm(x + torch.nn.functional.dropout(x @ weight), x.shape[1:]) @ weight

    def last_of_several(device):
        x, weight = noise(device, 256, 256), noise(device, 256, 256) / 16
        seed_generators(device, 5)
        for _ in range(12):
            result = block(x, weight).cpu()
        return result.to(device), torch.rand(4, device=device)

    with counting() as counts:
        assert_matches_eager(last_of_several, tolerance=1e-4)
    assert counts["cuda_graphs_replayed"] > 0
    x = noise(DEVICE, 256, 256)
    with torch.braid.explain() as report:
        _result = block(x, x)
    assert [plan.launches for plan in report._findings().plans] == [1]
