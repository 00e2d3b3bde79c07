"""Layers whose implementation PyTorch chooses by device."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.data import noise, seeded_module
from support.device import DEVICE
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

LAYERS = {
    "conv1d": (lambda: nn.Conv1d(3, 4, 3, padding="same", dilation=2), (2, 3, 9)),
    "conv2d": (lambda: nn.Conv2d(4, 6, 3, stride=2, groups=2), (2, 4, 7, 7)),
    "conv2d_channels_last": (lambda: nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last), (2, 4, 7, 7)),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2, bias=False), (1, 2, 4, 4, 4)),
    "conv_transpose2d": (lambda: nn.ConvTranspose2d(3, 2, 3, stride=2), (2, 3, 4, 4)),
    "pooling": (lambda: nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)), (2, 3, 8, 8)),
    "instance_norm": (lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True), (2, 3, 9)),
    "group_norm_channels_last": (
        lambda: nn.Sequential(nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last), nn.GroupNorm(2, 6)),
        (2, 4, 7, 7),
    ),
    "lstm": (lambda: nn.LSTM(4, 5, num_layers=2, bidirectional=True), (3, 2, 4)),
    "gru": (lambda: nn.GRU(4, 5, batch_first=True), (2, 3, 4)),
    "lstm_cell": (lambda: nn.LSTMCell(4, 5), (2, 4)),
    "gru_cell": (lambda: nn.GRUCell(4, 5, bias=False), (2, 4)),
    "encoder_layer": (lambda: nn.TransformerEncoderLayer(16, 2, 24, dropout=0, batch_first=True), (2, 5, 16)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_forward_and_backward_match_eager(name):
    build, shape = LAYERS[name]

    def scenario(device):
        layer, x = seeded_module(device, build), noise(device, *shape).requires_grad_()
        for _ in range(2):
            outputs = tree_leaves(layer(x * 2))
            sum((output * noise(device, *output.shape, seed=1)).sum() for output in outputs).backward()
        return outputs, x.grad, [parameter.grad for parameter in layer.parameters()], list(layer.buffers())

    assert_matches_eager(scenario, 1e-4, backward=True)


@pytest.mark.parametrize("form", ["plain", "causal", "bool_mask", "float_mask", "grouped"])
def test_attention_matches_eager(form):
    def scenario(device):
        heads = (4, 2, 2) if form == "grouped" else (4, 4, 4)
        inputs = [noise(device, 2, 6, n, 8, seed=seed).requires_grad_() for seed, n in enumerate(heads)]
        bias = noise(device, 6, 6)
        mask = {"bool_mask": bias > -1, "float_mask": bias}.get(form)
        output = F.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in inputs), mask, is_causal=form == "causal", enable_gqa=form == "grouped"
        )
        return output, torch.autograd.grad(output.square().sum(), inputs)

    assert_matches_eager(scenario, 1e-4, backward=True)
    assert_matches_eager(scenario, 1e-4, backward=True)


def test_attention_takes_a_fast_kernel():
    """The math path is made of ordinary ops, and so would leave another node in the autograd graph."""
    x = noise(DEVICE, 2, 2, 16, 16).requires_grad_()
    assert "ScaledDotProduct" in F.scaled_dot_product_attention(x, x, x, is_causal=True).grad_fn.name()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_encoder_in_eval_mode_with_a_padding_mask():
    """Eager takes a nested-tensor path here, which leaves zeros at the padded positions."""

    def scenario(device):
        encoder = seeded_module(
            device, lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True), 2)
        )
        padding = (torch.arange(6) >= torch.tensor([[6], [2], [4]])).to(device)
        with torch.no_grad():
            return [encoder.eval()(noise(device, 3, 6, 16) * scale, src_key_padding_mask=padding) for scale in (1, 2)]

    assert_matches_eager(scenario, 1e-4)


def test_lstm_on_packed_sequences():
    def scenario(device):
        lstm = seeded_module(device, lambda: nn.LSTM(3, 4))
        packed = nn.utils.rnn.pack_padded_sequence(noise(device, 5, 3, 3), [2, 5, 3], enforce_sorted=False)
        output, state = lstm(packed)
        return nn.utils.rnn.pad_packed_sequence(output)[0], state

    assert_matches_eager(scenario, 1e-4)
