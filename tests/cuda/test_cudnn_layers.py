"""Recurrent layers go to cuDNN, as in eager."""

import copy
import warnings

import pytest
import torch
from support import null_cuda
from support.compare import to_host
from support.counters import counting
from support.data import noise, seeded_module
from support.device import DEVICE, seed_generators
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


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("is_packed", [False, True])
def test_dropout_between_layers_draws_as_in_eager(kind, is_packed):
    """The generator gives one seed after each seeding, whatever the sizes. The double shows that much."""

    def scenario(device):
        layer, x = (
            seeded_module(device, lambda: kind(INPUTS, UNITS, 3, dropout=0.5)),
            noise(device, STEPS, BATCH, INPUTS),
        )
        x = nn.utils.rnn.pack_padded_sequence(x, [STEPS, 40, 7]) if is_packed else x
        results, states = [], []
        for seed in [1, 2, 1]:
            seed_generators(device, seed)
            for is_training in [False, True, True]:
                results.append(to_host(layer.train(is_training)(x)[0].data))
                states.append(torch.get_device_module(device).get_rng_state().tolist())
        return results, states

    (ours, our_states), (eagers, eagers_states) = scenario(DEVICE), scenario("cuda")
    assert our_states == eagers_states
    assert our_states[0] != our_states[1] == our_states[2]
    torch.testing.assert_close(ours, eagers)


@pytest.mark.needs_double
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("autocast", [None, torch.float16, torch.bfloat16])
def test_the_whole_stack_is_one_call_in_eagers_dtype(dtype, autocast):
    def forward(device):
        layer = seeded_module(device, lambda: nn.LSTM(INPUTS, UNITS, 3, dropout=0.5, batch_first=True)).to(dtype)
        x = noise(device, BATCH, STEPS, INPUTS, dtype=dtype)
        with null_cuda.counting() as counts, torch.autocast(device, autocast, enabled=autocast is not None):
            results = tree_leaves(layer(x))
        assert counts["cudnn_calls"] == 1
        return layer, results

    layer, ours = forward(DEVICE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # eager does not flatten bfloat16 parameters
        _, eagers = forward("cuda")
    assert [(each.dtype, each.stride()) for each in ours] == [(each.dtype, each.stride()) for each in eagers]
    gradients = torch.autograd.grad(ours[0].sum(), list(layer.parameters()))
    assert {to_host(gradient).dtype for gradient in gradients} == {dtype}


def test_without_cudnn_it_has_a_second_derivative():
    layer, x = seeded_module(DEVICE, LAYERS["GRU"]), noise(DEVICE, 4, BATCH, INPUTS).requires_grad_()
    with torch.backends.cudnn.flags(enabled=False):
        (gradient,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), x)[0].shape == x.shape
