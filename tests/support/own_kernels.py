"""For the tests of Braid's own CPU kernels. Small integers sum exactly in any order, so results equal eager's."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, synchronize

NEEDS_OWN_KERNELS = [
    pytest.mark.braid_only,
    pytest.mark.cpu_target,
    pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() == "DEFAULT", reason="the kernels need AVX2"),
]
BFLOAT16 = pytest.param(
    torch.bfloat16, marks=pytest.mark.skipif(torch.cpu._is_amx_tile_supported(), reason="oneDNN keeps it with AMX")
)


def whole_numbers(*sizes, most=4):
    return torch.randint(-most, most + 1, sizes, generator=torch.Generator().manual_seed(sum(sizes))).float()


def normal_numbers(*sizes):
    return torch.randn(sizes, generator=torch.Generator().manual_seed(sum(sizes)))


def amid_nan(matrix):
    """The same values inside a larger tensor, whose other elements spoil any sum that reads them."""
    return F.pad(matrix, (3, 2, 1, 1), value=torch.nan)[..., 1:-1, 3:-2]


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    return torch.load(file)


def counts_of(function, *inputs, tolerance=0):
    """Checks the function of these host tensors against eager, and returns the counters of that run."""

    def scenario(device):
        return function(*(tensor.to(device, copy=True) for tensor in inputs))

    scenario(DEVICE)  # the first call of some kinds runs at once
    with counting() as counts:
        assert_matches_eager(scenario, tolerance)
    return counts


def own_calls(function, *inputs, tolerance=0):
    return counts_of(function, *inputs, tolerance=tolerance)["cpu_kernel_calls"]


def with_gradients(function, incoming=whole_numbers):
    """Makes a function that returns the result and the gradient of each input."""

    def forward_and_backward(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*inputs)
        return result.detach(), torch.autograd.grad(result, inputs, incoming(*result.shape).to(result))

    return forward_and_backward


def assert_errors_at_most_twice_eagers(function, *inputs):
    """Measures against float64, and returns the counters."""
    exact = tree_leaves(function(*(tensor.double() for tensor in inputs)))
    function(*(tensor.to(DEVICE) for tensor in inputs))
    with counting() as counts:
        results = tree_leaves(function(*(tensor.to(DEVICE) for tensor in inputs)))
        synchronize()
    for ours, eagers, truth in zip(results, tree_leaves(function(*inputs)), exact, strict=True):
        assert (ours.dtype, ours.stride()) == (eagers.dtype, eagers.stride())
        assert (to_host(ours) - truth).norm() <= 2 * (eagers - truth).norm()
    return counts
