"""Softmax, the norms and cross-entropy, forward and backward."""

import math

import pytest
import torch
from support.accuracy import assert_as_accurate_as_eager, with_gradients
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import dtype_name, integers, noise
from support.device import DEVICE
from support.explaining import table
from torch.nn import functional as F


def cross_entropy(x, weight, bias):
    labels = integers("cpu", x.shape[1], x.shape[0], *x.shape[2:])
    labels[0] = -100
    return F.cross_entropy(x, labels.to(x.device))


def channels_last_batch_norm(x, weight, bias):
    return F.batch_norm(x.contiguous(memory_format=torch.channels_last), None, None, weight, bias, training=True)


# Name: the layer, whose weight and bias span dimension 1; how many inputs have gradients; an odd and a large shape.
LAYERS = {
    "softmax_rows": (lambda x, w, b: x.softmax(1), 1, (5, 37), (515, 1031)),
    "softmax_columns": (lambda x, w, b: x.softmax(0), 1, (21, 6), (1031, 259)),
    "log_softmax": (lambda x, w, b: x.log_softmax(1), 1, (5, 37), (3, 50_257)),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, w.shape, w, b), 3, (7, 45), (1027, 768)),
    "rms_norm": (lambda x, w, b: F.rms_norm(x, w.shape, w, 1e-5), 2, (7, 45), (1027, 768)),
    "batch_norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), 3, (3, 5, 3, 7), (16, 3, 101, 103)),
    "batch_norm_channels_last": (channels_last_batch_norm, 3, (3, 5, 3, 7), (8, 35, 41, 43)),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), 3, (3, 6, 7), (4, 32, 4099)),
    "cross_entropy": (cross_entropy, 1, (9, 23), (259, 2053)),
}


def forward_and_backward(name, shape):
    layer, differentiable, *_ = LAYERS[name]

    def scenario(device, cast):
        tensors = [noise("cpu", *shape) * 2 + 1, noise("cpu", shape[1], seed=1), noise("cpu", shape[1], seed=2)]
        inputs = [cast(tensor).to(device).requires_grad_() for tensor in tensors]
        return with_gradients(name, layer(*inputs), inputs[:differentiable])

    return scenario


@pytest.mark.parametrize("name", LAYERS)
def test_odd_sizes(codegen, name):
    assert_as_accurate_as_eager(forward_and_backward(name, LAYERS[name][2]), torch.float32, backward=True)


@pytest.mark.parametrize("name", LAYERS)
def test_large_sizes(native_codegen, name):
    assert_as_accurate_as_eager(forward_and_backward(name, LAYERS[name][3]), torch.float32, backward=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=dtype_name)
@pytest.mark.parametrize("name", LAYERS)
def test_other_dtypes(name, dtype):
    assert_as_accurate_as_eager(forward_and_backward(name, LAYERS[name][2]), dtype, backward=True)


def test_batch_norm_updates_and_then_uses_its_running_statistics(codegen):
    def scenario(device):
        norm = torch.nn.BatchNorm1d(5).to(device)
        with torch.no_grad():
            for step in range(3):
                norm(noise(device, 12, 5, seed=step) + step)  # The result is dead; the side effect is not.
            return norm.eval()(noise(device, 12, 5)), list(norm.buffers())

    assert_matches_eager(scenario, 1e-5)


def test_softmax_of_extreme_and_masked_scores(codegen):
    def scenario(device):
        scores = noise(device, 5, 23)
        visible = (torch.arange(23) < torch.tensor([[23], [0], [1], [9], [0]])).to(device)
        masked = torch.where(visible, scores / 3, -math.inf)
        # An FMA across the scaling and the subtraction of the maximum would overflow exp.
        scaled = [(scores * scale).softmax(1) for scale in (1.7e12, -9.1e20)]
        return scaled, masked.softmax(1), masked.log_softmax(1), masked.logsumexp(1)

    assert_matches_eager(scenario, 1e-5)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_nll_loss_looks_only_at_each_rows_class(codegen, reduction, is_weighted):
    def scenario(device):
        x = noise("cpu", 6, 19)
        x[0, 0], x[1, 1], x[2], x[5, 4] = math.nan, math.inf, math.nan, -math.inf
        x = x.to(device).requires_grad_()
        weight = noise(device, 19).abs() if is_weighted else None
        losses = [
            F.nll_loss(x, torch.tensor(labels).to(device), weight, ignore_index=7, reduction=reduction)
            for labels in ([3, 0, 7, 18, 7, 2], [7] * 6, [0, 0, 7, 0, 0, 0], [3, 0, 7, 18, 7, 4])
        ]
        return losses, torch.autograd.grad(losses[0].sum(), x)

    assert_matches_eager(scenario, 1e-5, backward=True)


@pytest.mark.braid_only
def test_cross_entropy_with_its_gradient_stores_no_log_probabilities():
    x, labels = noise(DEVICE, 64, 500).requires_grad_(), integers(DEVICE, 500, 64)
    for _ in range(2):
        x.grad = None
        with torch.braid.explain() as report:
            loss = F.cross_entropy(x, labels)
            loss.backward()
    (graph,) = table(report, "Graphs")
    kilobytes, unit = graph["moved"].split()
    assert (graph["builtins"], unit) == ("0", "kB")
    assert float(kilobytes) * 1000 < 3.2 * x.nbytes  # forward reads x; backward reads it and writes the gradient


@pytest.mark.parametrize("name", ["softmax_rows", "log_softmax", "layer_norm", "rms_norm"])
def test_row_layers_run_as_one_kernel(name):
    x, weight, bias = noise(DEVICE, 6, 40), noise(DEVICE, 40, seed=1), noise(DEVICE, 40, seed=2)
    layer = LAYERS[name][0]
    layer(x, weight, bias)  # CUDA's rms_norm has no shape rule, so its first call runs at once
    with counting() as counts:
        result = layer(x * 2, weight, bias) + 1
    torch.testing.assert_close(result.cpu(), layer(x.cpu() * 2, weight.cpu(), bias.cpu()) + 1)
    assert (counts["kernels_launched"], counts["ops_builtin"]) == (1, 0)
