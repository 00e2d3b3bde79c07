"""Autograd, its extension points and the function transforms."""

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.data import noise, seeded_module
from support.device import DEVICE
from torch import func, nn


def test_gradients_flow_through_views_and_in_place_writes():
    def scenario(device):
        x = noise(device, 4, 4).requires_grad_()
        for _ in range(2):
            y = x * 2
            y[1:, ::2].mul_(3)
            y.diagonal().zero_()
            (y.t() * x).sum().backward()
        return x.grad

    assert_matches_eager(scenario, 1e-6, backward=True)


def test_double_backward_of_a_gradient_penalty():
    def scenario(device):
        model = seeded_module(device, lambda: nn.Sequential(nn.Conv1d(2, 3, 2), nn.LayerNorm(4), nn.GELU()))
        x = noise(device, 2, 2, 5).requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    assert_matches_eager(scenario, 1e-4, backward=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[0].zero_(),
        lambda x: x.t().mul_(2),
        lambda x: torch._foreach_add_([x], 1),
        lambda x: x.copy_(x.cpu()),
    ],
    ids=["fill", "transposed", "foreach", "from_host"],
)
def test_a_write_to_a_saved_tensor_is_noticed_before_it_runs(write):
    saved = noise(DEVICE, 2, 2).requires_grad_().sigmoid()
    write(saved.detach())
    assert saved._version > 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()


def test_version_counts_match_eager():
    def versions(device):
        x = noise(device, 4)
        seen = [x.add_(1)._version, x[1:].fill_(2)._version, torch.neg(x, out=x)._version, x.cumsum_(0)._version]
        x.tolist()
        return [*seen, x._version, (x + 1)._version]

    assert versions(DEVICE) == versions("cpu")


@pytest.mark.needs_values
def test_hooks_may_read_and_replace_gradients():
    x, seen = torch.tensor([1.0, 2.0], device=DEVICE, requires_grad=True), []
    y = x * 3
    y.register_hook(lambda gradient: seen.append(gradient.tolist()))
    y.register_hook(lambda gradient: gradient * 10)
    x.register_post_accumulate_grad_hook(lambda leaf: seen.append(leaf.grad.tolist()))
    y.square().sum().backward()
    assert seen == [[6, 12], [180, 360]]


def test_saved_tensors_can_be_offloaded_to_the_host():
    x = torch.tensor([1.0, 2.0], device=DEVICE, requires_grad=True)
    with torch.autograd.graph.save_on_cpu():
        loss = (x + 1).square().sum()
    loss.backward()
    assert_holds(x.grad, [4, 6])


def test_custom_function():
    class RoundWithClippedGradient(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * (ctx.saved_tensors[0].abs() < 2)

    x = torch.tensor([0.3, 1.4], device=DEVICE, requires_grad=True)
    y = RoundWithClippedGradient.apply(x * 2)
    y.sum().backward()
    assert_holds(y, [1, 3])
    assert_holds(x.grad, [2, 0])


@pytest.mark.needs_values
def test_backward_crosses_devices():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    ((x * 2).to(DEVICE).square().cpu() * 3).sum().backward()
    assert x.grad.tolist() == [24, 48]


def test_work_recorded_in_inference_mode_runs_outside_it_and_the_reverse():
    outside = torch.ones(2, device=DEVICE) + 1
    with torch.inference_mode():
        assert_holds(outside, [2, 2])
        inside = (outside * 2).add_(1).cumsum(0)
    assert inside.is_inference() and not outside.is_inference()
    assert_holds(inside, [5, 10])
    assert_holds(outside.add_(1).cumsum_(0), [3, 6])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_function_transforms():
    def scenario(device):
        weight, batch = noise(device, 3, 3), noise(device, 5, 3, seed=1)

        def loss(weight, x):
            return (weight @ x).tanh().sum()

        return [
            func.vmap(func.grad(loss), (None, 0))(weight, batch),
            func.jacrev(torch.softmax)(batch[0], 0),
            func.jvp(torch.sin, (weight,), (weight * 2,)),
            func.hessian(loss, 1)(weight, batch[0]),
            func.functionalize(lambda x: x.clone().t().add_(1))(weight),
        ]

    assert_matches_eager(scenario, 1e-5, backward=True)
