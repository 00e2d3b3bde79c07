"""Ops defined through torch.library know nothing of Braid."""

import pytest
import torch
from support.compare import assert_holds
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
