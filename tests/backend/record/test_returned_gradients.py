"""On the CPU a trace goes on past a backward that returns its gradients, up to the first write to an older tensor."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE, synchronize

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


def flushes_in(step):
    def scenario(device):
        weight = noise(device, 30).requires_grad_()
        synchronize()
        with counting() as counts:
            results = step(weight)
        flushes.append(counts["graphs_run"])
        return results, weight.detach()

    flushes = []
    assert_matches_eager(scenario, 1e-6)
    scenario(DEVICE)  # the first call of some kinds runs at once
    return flushes[-1]


def gradient_of(weight):
    return torch.autograd.grad((weight * weight).sum(), weight, create_graph=True)[0]


def test_what_is_computed_from_gradients_shares_their_graph():
    def step(weight):
        second = torch.autograd.grad(gradient_of(weight).square().sum(), weight)[0]
        return (second + 1).mul_(2)

    assert flushes_in(step) == 1


def test_an_update_of_a_weight_waits_for_the_backward():
    assert flushes_in(lambda weight: weight.detach().sub_(gradient_of(weight).detach() / 8)) == 2


def test_so_does_an_update_of_a_tensor_that_is_still_pending():
    def step(weight):
        total = weight.detach() * 3
        return total.add_(gradient_of(weight).detach() * 2)

    assert flushes_in(step) == 2


def test_a_backward_that_accumulates_ends_its_trace():
    def step(weight):
        (weight * weight).sum().backward()
        return weight.grad * 2

    assert flushes_in(step) == 2
