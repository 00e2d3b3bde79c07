"""flex_attention and torch.cond, which PyTorch dispatches in Python."""

import pytest
import torch
from support.counters import counting
from support.data import noise
from support.device import DEVICE
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore:flex_attention called without")]
LENGTH = 48


def sloped(score, batch, head, query, key):
    return score + (key - query) * 0.1


def by_the_formula(query, key, value):
    positions = torch.arange(LENGTH)
    distance = positions - positions[:, None]
    scores = query @ key.mT / 4 + distance * 0.1
    return scores.masked_fill(distance > 0, -torch.inf).softmax(-1) @ value


def operands(device):
    return [noise(device, 2, 2, LENGTH, 16, seed=seed).requires_grad_() for seed in range(3)]


def with_gradients(result, inputs):
    return [tensor.cpu() for tensor in (result, *torch.autograd.grad(result.square().sum(), inputs))]


@pytest.mark.parametrize("attend", [flex_attention, torch.compile(flex_attention)], ids=["plain", "compiled"])
def test_flex_attention_fuses_and_has_gradients(attend, native_codegen):
    causal = create_block_mask(lambda batch, head, query, key: query >= key, None, None, LENGTH, LENGTH, DEVICE)
    ours, eagers = operands(DEVICE), operands("cpu")
    expected = with_gradients(by_the_formula(*eagers), eagers)
    with counting() as counts:
        for _ in range(3):
            actual = with_gradients(attend(*ours, sloped, causal), ours)
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert counts["ops_fused"] > counts["ops_builtin"]


def test_they_run_under_autocast():
    x = noise(DEVICE, 1, 2, LENGTH, 16)
    with torch.autocast(DEVICE, torch.bfloat16):
        attended = flex_attention(x, x, x)
        chosen = torch.ops.higher_order.cond(True, lambda x: x @ x.mT, lambda x: x, (x,))
    assert (attended.dtype, chosen.dtype) == (torch.bfloat16, torch.bfloat16)
    host = x.cpu()
    expected = torch.nn.functional.scaled_dot_product_attention(host, host, host)
    torch.testing.assert_close(attended.float().cpu(), expected, rtol=5e-2, atol=5e-2)
