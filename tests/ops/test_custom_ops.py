"""Ops defined through torch.library know nothing of Braid."""

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE, TARGET


@torch.library.custom_op("braid_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x * x * x


cube.register_autograd(
    lambda context, gradient: 3 * gradient * context.saved_tensors[0].square(),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("braid_tests::positives", mutates_args=(), device_types=TARGET)
def positives(x: torch.Tensor) -> torch.Tensor:
    assert x.device.type == TARGET
    return x[x > 0]


@torch.library.custom_op("braid_tests::increment_", mutates_args=("x",), device_types=TARGET)
def increment_(x: torch.Tensor, amount: float) -> None:
    x.add_(amount)


def test_op_for_all_devices_with_a_gradient():
    x = torch.tensor([1.0, 2.0], device=DEVICE, requires_grad=True)
    y = cube(x + 1)
    y.sum().backward()
    assert_holds(y, [8, 27])
    assert_holds(x.grad, [12, 27])


@pytest.mark.needs_values
def test_op_for_the_backing_device_may_size_its_result_by_data():
    x = torch.arange(4.0, device=DEVICE)
    assert_holds(positives(x - 1) * 2, [2, 4])
    assert_holds(positives(x - 2) * 2, [2])


def test_mutating_op_writes_through_a_view_in_order():
    x = torch.arange(4.0, device=DEVICE) * 2
    before = x + 0
    increment_(x[::2], 10)
    increment_(x[::2], 10)
    assert_holds(x + 1, [21, 3, 25, 7])
    assert_holds(before, [0, 2, 4, 6])


@pytest.mark.needs_values
def test_torchvisions_ops_take_pending_tensors_and_have_gradients(native_codegen):
    ops = pytest.importorskip("torchvision.ops")

    def scenario(device):
        corners = noise(device, 12, 2).abs() * 3
        boxes = torch.cat([corners, corners + 2], 1)
        shapes = (1, 2, 12, 12), (1, 18, 10, 10), (3, 2, 3, 3)
        image, offsets, weight = inputs = [noise(device, *shape).requires_grad_() for shape in shapes]
        pooled, deformed = ops.roi_align(image * 2, [boxes], 3), ops.deform_conv2d(image + 1, offsets, weight)
        gradients = torch.autograd.grad(pooled.square().mean() + deformed.square().mean(), inputs)
        return ops.nms(boxes * 2, noise(device, 12), 0.3), pooled, deformed, gradients

    with counting() as counts:
        assert_matches_eager(scenario, 1e-4, backward=True)
    assert counts["ops_fused"] > 0
