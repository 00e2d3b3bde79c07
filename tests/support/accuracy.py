"""Checks results whose sums may be reordered: they must be as close to a float64 result as eager's are."""

import torch

from support.compare import accuracy_difference, assert_no_differences, layout_difference, to_host
from support.device import DEVICE, TARGET


def assert_as_accurate_as_eager(scenario, dtype, backward=False):
    """scenario(device, cast) returns named tensors, having passed its floating inputs through `cast`."""
    reference = "cpu" if backward else TARGET
    exact = scenario("cpu", lambda tensor: tensor.to(dtype).double())
    expected = scenario(reference, lambda tensor: tensor.to(dtype))
    actual = scenario(DEVICE, lambda tensor: tensor.to(dtype))
    assert_no_differences(
        {
            name: layout_difference(actual[name], eager, strides=reference == TARGET)
            or accuracy_difference(to_host(actual[name]), to_host(eager), to_host(exact[name]))
            for name, eager in expected.items()
        }
    )


def with_gradients(name, output, inputs):
    """Names an output and its gradients. The weights vary, or a softmax's or a norm's gradient would be zero."""
    weights = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(1)) / 8
    gradients = torch.autograd.grad(output, inputs, weights.to(output.dtype).to(output.device))
    return {name: output, **{f"{name}, gradient {index}": gradient for index, gradient in enumerate(gradients)}}
