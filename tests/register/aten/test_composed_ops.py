"""Ops that Braid composes itself, or that ATen composes by device, over dtypes and under autocast."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager, assert_no_differences, largest_finite, to_host, value_difference
from support.data import dtype_name, noise
from support.device import DEVICE
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.filterwarnings("ignore")
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


class Packed(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        outputs, state = self.recurrent(nn.utils.rnn.pack_padded_sequence(x, [4, 3, 2, 1]))
        return outputs.data, state


MODULES = {
    "lstm": lambda: nn.LSTM(8, 8, bidirectional=True),
    "lstm with dropout": lambda: nn.LSTM(8, 8, 2, dropout=0.5),
    "projected lstm": lambda: nn.LSTM(8, 8, proj_size=4),
    "gru": lambda: nn.GRU(8, 8, 2, dropout=0.5),
    "rnn": lambda: nn.RNN(8, 8),
    "packed lstm": lambda: Packed(nn.LSTM(8, 8)),
    "packed gru": lambda: Packed(nn.GRU(8, 8)),
    "lstm cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTMCell(8, 8)),
    "gru cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(8, 8)),
    "rnn cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.RNNCell(8, 8)),
    "dropout": lambda: nn.Dropout(0.3),
    "alpha dropout": lambda: nn.AlphaDropout(0.3),
    "rrelu": nn.RReLU,
    "pad": lambda: nn.ConstantPad1d(1, 2.0),
    "roll": lambda: Function(lambda x: x.roll(1, 1)),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "instance norm": lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "rms norm": lambda: nn.RMSNorm(8),
    "attention": lambda: Function(lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.2)),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
    "max pool": lambda: nn.MaxPool1d(2),
    "cdist": lambda: Function(lambda x: torch.cdist(x, x + 1)),
    "widening softmax": lambda: Function(lambda x: x.log_softmax(-1, dtype=torch.float32)),
}


def results_of(name, device, weights, inputs, autocast):
    """The outputs and the gradients, or None if the call is refused."""
    torch.manual_seed(0)
    module, x = MODULES[name]().to(device, weights), noise(device, 4, 4, 8).to(inputs).requires_grad_()
    try:
        with torch.autocast(device, autocast, enabled=autocast is not None):
            outputs = tree_leaves(module(x))
    except (RuntimeError, ValueError):
        return None
    gradients = torch.autograd.grad(outputs[0].float().square().sum(), [x, *module.parameters()])
    return [to_host(tensor) for tensor in (*outputs, *gradients)]


def difference_of(name, weights, inputs, autocast):
    eagers, ours = (results_of(name, device, weights, inputs, autocast) for device in ("cpu", DEVICE))
    if eagers is None:
        return None
    if ours is None:
        return "only braid raises"
    for index, (actual, expected) in enumerate(zip(ours, eagers, strict=True)):
        if actual.dtype != expected.dtype:
            return f"result {index} is {actual.dtype}, eager has {expected.dtype}"
        tolerance = (6e-2 if autocast or inputs.itemsize == 2 else 1e-4) * max(1, largest_finite(expected))
        if difference := value_difference(actual, expected, atol=tolerance):
            return f"result {index}: {difference}"
    return None


@pytest.mark.cpu_target
@pytest.mark.parametrize("name", MODULES)
def test_dtypes_and_values_are_eagers(name):
    assert results_of(name, "cpu", torch.float32, torch.float32, None)
    cases = itertools.product(FLOATS, FLOATS, (None, torch.bfloat16, torch.float16))
    assert_no_differences(
        {str(case): difference_of(name, *case) for case in cases if case[0] in (case[1], torch.float32)}
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=dtype_name)
def test_ops_whose_composite_depends_on_the_device(dtype):
    def scenario(device):
        x = noise(device, 9).to(dtype)
        return torch.ldexp(*torch.frexp(x)), torch.kaiser_window(8, dtype=dtype, device=device)

    assert_matches_eager(scenario)


@pytest.mark.braid_only
def test_a_cell_refuses_a_row_that_is_not_made_of_its_gates():
    x = noise(DEVICE, 2, 2)
    with pytest.raises(RuntimeError, match="3 gates in each row"):
        torch.ops.aten._thnn_fused_gru_cell(x, x, x)
