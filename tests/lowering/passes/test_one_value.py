"""An element has one value, however often and at whatever width kernels compute it."""

import pytest
import torch
from support.compare import assert_no_differences, to_host, value_difference
from support.counters import counting
from support.data import dtype_name, noise
from support.device import DEVICE
from torch.nn import functional as F

pytestmark = pytest.mark.braid_only

FUNCTIONS = {
    **{name: getattr(torch, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "rsqrt")},
    **{name: getattr(torch, name) for name in ("sin", "cos", "tan", "asin", "atan", "sinh", "cosh", "tanh")},
    **{name: getattr(torch, name) for name in ("erf", "erfc", "sigmoid")},
    **{"gelu": F.gelu, "pow": lambda x: x.abs() ** x, "atan2": lambda x: x.atan2(x + 1)},
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_name)
def test_a_function_has_the_same_bits_in_vectors_tails_and_beside_any_neighbour(codegen, dtype):
    # Among ordinary values are some that make a vector library take its slow path.
    x = noise("cpu", 1280, dtype=dtype) * torch.tensor([1, 1, 3, 1, 1, 1, 1, 300, 1, 1e-3]).repeat(128)
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    padded = torch.zeros(256, 7, dtype=dtype)
    padded[:, :5] = x.view(256, 5)
    # Each is an operand, and the way from its result to the order of x.
    forms = {
        "shuffled": (x[order].to(DEVICE), lambda y: y[order.argsort()]),
        "short rows": (padded.to(DEVICE)[:, :5], torch.flatten),
        "strided": (x.repeat_interleave(2).to(DEVICE)[::2], torch.flatten),
    }
    one = x[3].to(DEVICE)
    for _ in range(2):
        with counting() as counts:
            flat = {name: function(x.to(DEVICE)) for name, function in FUNCTIONS.items()}
            others = {(name, form): f(y) for name, f in FUNCTIONS.items() for form, (y, _) in forms.items()}
            alone = {name: function(one) for name, function in FUNCTIONS.items()}
    assert counts["ops_builtin"] == 0 < counts["ops_fused"]
    assert_no_differences(
        {
            f"{name}, {form}": value_difference(forms[form][1](to_host(result)), to_host(flat[name]))
            for (name, form), result in others.items()
        }
        | {f"{name}, alone": value_difference(to_host(y), to_host(flat[name])[3]) for name, y in alone.items()}
    )


@pytest.mark.needs_values
@pytest.mark.parametrize("name", ["tanh", "exp", "log1p", "sigmoid", "gelu"])
def test_the_index_of_an_extreme_points_at_it(codegen, name):
    x = noise(DEVICE, 10, 640)
    for _ in range(2):
        indices = [to_host(FUNCTIONS[name](x).argmax(dim)) for dim in (0, 1, None)]
        values = to_host(FUNCTIONS[name](x))
    for dim, index in zip((0, 1, None), indices, strict=True):
        assert torch.equal(index, values.argmax(dim))


@pytest.mark.needs_values
def test_the_gradient_of_an_extreme_finds_its_element(codegen):
    for _ in range(2):
        w = noise(DEVICE, 8, 30, 64).requires_grad_()
        w.tanh().amax(1).sum().backward()
        assert torch.equal((to_host(w.grad) > 0).sum(1), torch.ones(8, 64, dtype=torch.int64))
