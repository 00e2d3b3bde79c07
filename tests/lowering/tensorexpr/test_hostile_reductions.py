"""Every reduction and norm, with its gradient, is held to eager's own error against float64 on hostile values."""

import math

import pytest
import torch
from support.compare import assert_no_differences, to_host, value_difference
from support.counters import counting
from support.data import dtype_name, noise
from support.device import DEVICE, as_reference
from support.guided_eager import GuidedEager, Inaccurate, Witness
from support.hostile_values import KINDS, hostile
from torch.nn import functional as F

# The reference runs on the host.
pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


def channels_at(x, dim):
    """A view as (batch, channels, length), in which each channel is one line along `dim`."""
    return x.movedim(dim, -1)[None]


REDUCTIONS = {
    **{name: getattr(torch, name) for name in ("sum", "mean", "var", "std", "logsumexp", "softmax", "log_softmax")},
    **{name: getattr(torch, name) for name in ("amax", "amin", "argmax", "argmin")},
    "var_mean": lambda x, dim: torch.stack(torch.var_mean(x, dim, correction=0)),
    "vector_norm": lambda x, dim: torch.linalg.vector_norm(x, dim=dim),
    "vector_norm of order 1": lambda x, dim: torch.linalg.vector_norm(x, 1, dim),
    "layer_norm": lambda x, dim: F.layer_norm(x.movedim(dim, -1), [x.shape[dim]]),
    "rms_norm": lambda x, dim: F.rms_norm(x.movedim(dim, -1), [x.shape[dim]]),
    "group_norm": lambda x, dim: F.group_norm(channels_at(x, dim), x.shape[1 - dim]),
    "batch_norm": lambda x, dim: F.batch_norm(x.movedim(dim, 0), None, None, training=True),
    "mse_loss": lambda x, dim: F.mse_loss(x, x.flip(dim)),
}
LINES = {"rows": ((6, 384), 1), "columns": ((901, 6), 0), "long rows": ((2, 20_011), 1)}


def with_gradient(reduce, x, dim, weights):
    y = reduce(x.requires_grad_(), dim)
    return [y, *torch.autograd.grad(y, x, weights[: y.numel()].view(y.shape))] if y.requires_grad else [y]


def differences_on(kind, shape, dim, dtype):
    x, weights = hostile(kind, shape, dtype), noise("cpu", math.prod(shape), dtype=dtype)
    witnesses, results = {name: Witness() for name in REDUCTIONS}, {}
    ours, our_weights = x.to(DEVICE), weights.to(DEVICE)
    for name, reduce in REDUCTIONS.items():
        with witnesses[name]:
            results[name] = with_gradient(reduce, ours, dim, our_weights)
    for name, reduce in REDUCTIONS.items():
        try:
            with as_reference(), GuidedEager(witnesses[name]):
                expected = with_gradient(reduce, x, dim, weights)
            pairs = zip(results[name], expected, strict=True)
            yield name, next(filter(None, (value_difference(to_host(a), b.detach()) for a, b in pairs)), None)
        except Inaccurate as error:
            yield name, str(error)


@pytest.mark.parametrize(
    ("lines", "dtype"),
    [*((lines, torch.float32) for lines in LINES), ("columns", torch.float64), ("rows", torch.bfloat16)],
    ids=str,
)
def test_reductions_and_norms_are_as_accurate_as_eagers(codegen, lines, dtype):
    with counting() as counts:
        differences = {
            f"{name} of {kind}": found for kind in KINDS for name, found in differences_on(kind, *LINES[lines], dtype)
        }
    if codegen == "cuda-shim":  # There eager sums a batch in float32, and these squares overflow for it too.
        del differences["batch_norm of huge"]
    if dtype == torch.float64:  # Eager's plain sum, the reference here, misses the zero that these come to.
        del differences["batch_norm of constant"], differences["batch_norm of tenths"]
    assert_no_differences(differences)
    assert counts["ops_fused"] > 4 * counts["ops_builtin"]


@pytest.mark.parametrize(("width", "value"), [(768, 1e6 + 0.3), (384, 1234.567), (100, 5e37)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_a_flat_row_normalises_to_zero(codegen, width, value, dtype):
    x = torch.full((3, width), value, dtype=dtype).to(DEVICE)
    for _ in range(2):  # The first batch norm of a shape is eager's, which misses the zero.
        with counting() as counts:
            rows = [REDUCTIONS[name](x, 1) for name in ("layer_norm", "group_norm", "batch_norm")]
    assert counts["ops_builtin"] == counts["ops_immediate"] == 0
    assert not any(to_host(row).any() for row in rows)


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_a_spread_is_right_although_its_square_does_not_fit(codegen, scale):
    for _ in range(2):
        assert torch.tensor([scale, 3 * scale]).to(DEVICE).std().item() == pytest.approx(2**0.5 * scale, 1e-6, 0)


@pytest.mark.parametrize("shape", [(1 << 23,), (1 << 20, 8)])
def test_a_long_float64_sum_is_within_a_few_ulps(native_codegen, shape):
    x, exact = torch.full(shape, 0.1, dtype=torch.float64).to(DEVICE), math.fsum([0.1] * shape[0])
    for _ in range(2):
        assert (to_host(x.sum(0)) - exact).abs().max() <= 64 * math.ulp(exact)
