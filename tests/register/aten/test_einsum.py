"""An einsum that Braid has seen before skips ATen's views, and must give all that those would."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.device import DEVICE
from support.own_kernels import whole_numbers
from torch.utils._python_dispatch import TorchDispatchMode

SIZES = {"b": 3, "i": 4, "j": 5, "k": 6, "o": 1}
EQUATIONS = [
    *("bij,bj->bi", "bij,bjk->bik", "bij,bkj->kib", "i,j->ij", "bi,bi->b", "i,i->", "ij,ij->ji"),
    *("bio,ok->bik", "iij,j->i", "bij,k->bk", "ibj,jk->bik", "ij,jk"),
]


def operands_for(equation, device, shift):
    """Each call has other values, at another offset."""
    shapes = [[SIZES[letter] for letter in letters] for letters in equation.split("->")[0].split(",")]
    return [whole_numbers(4, *shape).to(device)[shift] for shape in shapes]


@pytest.mark.parametrize("equation", EQUATIONS)
def test_repeated_calls_have_eagers_values_and_strides(equation):
    def scenario(device):
        results = [torch.einsum(equation, *operands_for(equation, device, shift)) for shift in (1, 3, 0, 2)]
        left, right = operands_for(equation, device, 1)
        transposed = left.transpose(0, -1).contiguous().transpose(0, -1)
        return results, torch.einsum(equation, transposed, right), torch.einsum(equation, left.double(), right.double())

    assert_matches_eager(scenario)


def test_operands_that_share_a_storage_at_first_and_then_do_not():
    def scenario(device):
        both, other = whole_numbers(2, 5, 5).to(device), whole_numbers(5, 5).to(device)
        pairs = [(both[0], both[1]), (both[0], both[1]), (both[1], other), (other, both[0]), (other, other)]
        return [torch.einsum("ij,kj->ik", *pair) for pair in pairs]

    assert_matches_eager(scenario)


def test_gradients_and_tangents_flow_after_calls_without_them():
    def scenario(device):
        x, y = operands_for("bij,bj", device, 0)
        function = lambda x: torch.einsum("bij,bj->bi", x, y)  # noqa: E731
        plain = function(x), function(x)
        leaf = x.clone().requires_grad_()
        function(leaf).sum().backward()
        with torch.autograd.forward_ad.dual_level():
            dual = function(torch.autograd.forward_ad.make_dual(x, x * 2))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        return plain, leaf.grad, tangent, torch.vmap(function)(torch.stack([x, x + 1]))

    assert_matches_eager(scenario, backward=True)


def test_a_dispatch_mode_sees_the_same_ops_each_time():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen[-1].append(function.__name__)
            return function(*args, **(kwargs or {}))

    seen, operands = [], operands_for("bij,bj", DEVICE, 0)
    for _ in range(2):
        seen.append([])
        with Names():
            torch.einsum("bij,bj->bi", *operands)
        torch.einsum("bij,bj->bi", *operands)
    assert seen[0] == seen[1]
    assert "permute.default" in seen[1]
