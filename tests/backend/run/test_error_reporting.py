"""Mistakes in metadata, and ops that check their values themselves, raise at the call."""

import pytest
import torch
from support.compare import assert_holds
from support.data import noise
from support.device import DEVICE, TARGET
from torch.nn import functional as F

MISTAKES = {
    "broadcast": lambda x: x + x.t(),
    "in_place_broadcast": lambda x: x[0].add_(x),
    "in_place_promotion": lambda x: x.long().mul_(0.5),
    "bool_subtraction": lambda x: (x > 0) - (x > 1),
    "bitwise_float": lambda x: x & x,
    "where_condition": lambda x: torch.where(x, x, x),
    "fill_overflow": lambda x: x.to(torch.int8).fill_(1000),
    "matmul_shapes": lambda x: x @ x,
    "matmul_dtypes": lambda x: x @ x.t().double(),
    "reduction_dim": lambda x: x.sum(2),
    "repeated_dim": lambda x: x.sum((0, 0)),
    "integer_mean": lambda x: x.long().mean(),
    "softmax_dim": lambda x: x.softmax(5),
    "cat_shapes": lambda x: torch.cat([x, x.t()]),
    "view_of_transposed": lambda x: x.t().view(-1),
    "view_past_storage": lambda x: x.as_strided((100,), (1,)),
    "layer_norm_shape": lambda x: F.layer_norm(x, (2,)),
    "conv_channels": lambda x: F.conv1d(x[None], x.t()[..., None].repeat(1, 2, 1)),
    "float_indices": lambda x: F.embedding(x, x),
    "item_of_many": lambda x: x.item(),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_wrong_metadata_raises_eagers_error_at_the_call(mistake):
    with pytest.raises((RuntimeError, IndexError)) as eager:
        MISTAKES[mistake](noise(TARGET, 2, 3))
    pending = torch.ones(2, 3, device=DEVICE) * 2
    for _ in range(2):
        with pytest.raises(eager.type) as ours:
            MISTAKES[mistake](pending)
        # Messages may go on to name the device's tensor type.
        assert str(ours.value)[:40] == str(eager.value)[:40]
    assert_holds(pending, [[2] * 3] * 2)


@pytest.mark.braid_only
@pytest.mark.parametrize("op", [torch.add, torch.mm, torch.maximum, lambda x, y: torch.cat([x, y])])
def test_mixing_devices_raises_at_the_call(op):
    with pytest.raises(RuntimeError, match="same device"):
        op(noise(DEVICE, 3, 3), noise("cpu", 3, 3))


@pytest.mark.cpu_target
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("pixels", [(), (2, 2)], ids=["fused", "builtin"])
def test_backward_never_runs_on_a_label_that_forward_refused(reduction, pixels):
    def gradient(label):
        x = noise(DEVICE, 2, 5, *pixels).requires_grad_()
        F.cross_entropy(x, torch.full((2, *pixels), label).to(DEVICE), reduction=reduction).sum().backward()
        return x.grad.cpu()

    expected = gradient(1)
    with pytest.raises(IndexError, match="10000000000"):
        gradient(10**10)
    torch.testing.assert_close(gradient(1), expected)


@pytest.mark.cpu_target
def test_checks_without_results_are_not_dropped():
    for _ in range(2):
        with pytest.raises(torch.linalg.LinAlgError):
            torch.linalg.cholesky(-torch.eye(3, device=DEVICE))
        with pytest.raises(RuntimeError, match="single nonzero value"):
            torch._assert_async(torch.ones((), device=DEVICE) - 1)


@pytest.mark.braid_only
@pytest.mark.filterwarnings("ignore")
def test_quantized_tensors_are_refused_in_plain_words():
    with pytest.raises(RuntimeError, match=r"(?i)braid.*quantized") as raised:
        torch.quantize_per_tensor(noise(DEVICE, 3), 0.1, 0, torch.quint8)
    assert "Could not run" not in str(raised.value)
