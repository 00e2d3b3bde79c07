"""Backward adds the gradient of each slice to its own part of the total, with eager's bits."""

import pytest
import torch
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, synchronize

STEPS = 24
SLICES = {
    "select": lambda x, t: x[:, t],
    "from the end": lambda x, t: x[:, -1 - t],
    "windows that overlap": lambda x, t: x[:, t : t + 3],
    "steps": lambda x, t: x[:, t :: STEPS // 2],
    "one slice again and again": lambda x, t: x[:, 5],
    "two dimensions in turn": lambda x, t: x[t % 4] if t % 2 else x[:, t],
    "a slice of a slice": lambda x, t: x[1:, t, :100],
    "empty and past the end": lambda x, t: x[:, 2 * t : 2 * t + t % 3],
}


def gradient_of_loop(device, take, dtype=torch.float32, hook=None, **options):
    """Half of the weights are -0, which only whole additions would turn into +0 in the right places."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(4, STEPS, 256, generator=generator).to(device, dtype).requires_grad_()
    inner, loss = x.clone(), 0
    for t in range(STEPS):
        part = take(inner, t)
        weights = -torch.randint(-2, 3, part.shape, generator=generator).to(dtype).relu()
        if hook:
            part.grad_fn.register_hook(hook)
        loss = loss + (part * weights.to(device)).sum()
    (gradient,) = torch.autograd.grad(loss, x, **options)
    return gradient, gradient.signbit()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", SLICES)
def test_values_and_signs_of_zeros(name, dtype):
    gradient_of_loop(DEVICE, SLICES[name], dtype)  # the first call of some kinds runs at once
    assert_matches_eager(lambda device: gradient_of_loop(device, SLICES[name], dtype), backward=True)


def add_to_the_padding(padded, given):
    padded[0].add_(1)


def change_the_source_afterwards(padded, given):
    given[0].data.mul_(3)


@pytest.mark.parametrize("hook", [add_to_the_padding, change_the_source_afterwards])
def test_hooks_that_write(hook):
    assert_matches_eager(lambda device: gradient_of_loop(device, SLICES["select"], hook=hook), backward=True)


def test_gradients_that_are_differentiated_again():
    assert_matches_eager(lambda device: gradient_of_loop(device, SLICES["select"], create_graph=True), backward=True)


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_most_zeros_are_never_written():
    def backward():
        x = torch.ones(4, STEPS, 256, device=DEVICE, requires_grad=True)
        loss = sum(x[:, t].square().sum() for t in range(STEPS))
        synchronize()
        with counting() as counts:
            loss.backward()
            assert (to_host(x.grad) == 2).all()
        return counts

    backward()
    counts = backward()
    fills_and_copies_dropped = counts["ops_recorded"] - counts["ops_fused"] - counts["ops_builtin"]
    assert fills_and_copies_dropped >= 2 * (STEPS - 3)
