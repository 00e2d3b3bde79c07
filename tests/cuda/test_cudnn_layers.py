"""Recurrent layers go to cuDNN, as in eager."""

import copy

import pytest
import torch
from support.compare import to_host
from support.counters import counting
from support.data import noise, seeded_module
from support.device import DEVICE
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target, pytest.mark.filterwarnings("error:RNN module weights")]

STEPS, BATCH, INPUTS, UNITS = 60, 3, 5, 8
LAYERS = {
    "LSTM": lambda: nn.LSTM(INPUTS, UNITS, 2, bidirectional=True),
    "projected LSTM": lambda: nn.LSTM(INPUTS, UNITS, 2, proj_size=4, bias=False),
    "GRU": lambda: nn.GRU(INPUTS, UNITS, bidirectional=True),
    "tanh": lambda: nn.RNN(INPUTS, UNITS, 2),
    "relu": lambda: nn.RNN(INPUTS, UNITS, nonlinearity="relu", bias=False),
}


def results_and_gradients(layer, x, is_packed):
    x = x.clone().requires_grad_()
    output, states = layer(nn.utils.rnn.pack_padded_sequence(x, [STEPS, 40, 7]) if is_packed else x)
    results = [output.data if is_packed else output, *tree_leaves(states)]
    gradients = torch.autograd.grad(sum(result.square().mean() for result in results), [x, *layer.parameters()])
    return [to_host(tensor) for tensor in (*results, *gradients)]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_layer_is_one_call(name, is_packed):
    layer, x = seeded_module("cpu", LAYERS[name]), noise("cpu", STEPS, BATCH, INPUTS)
    on_device = copy.deepcopy(layer).to(DEVICE)
    with counting() as counts:
        ours = results_and_gradients(on_device, x.to(DEVICE), is_packed)
    torch.testing.assert_close(ours, results_and_gradients(layer, x, is_packed), rtol=1e-4, atol=1e-5)
    assert counts["ops_recorded"] < 3 * STEPS
    torch.testing.assert_close([to_host(each) for each in on_device.parameters()], list(layer.parameters()))


def test_without_cudnn_it_has_a_second_derivative():
    layer, x = seeded_module(DEVICE, LAYERS["GRU"]), noise(DEVICE, 4, BATCH, INPUTS).requires_grad_()
    with torch.backends.cudnn.flags(enabled=False):
        (gradient,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), x)[0].shape == x.shape
