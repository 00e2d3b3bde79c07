"""Sparse tensors in each layout, and attention over jagged ones."""

import copy
import io

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import integers, noise, seeded_module
from support.device import DEVICE
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc]
# Arithmetic on CSR tensors calls cuSPARSE, which the double lacks.
COO_AND_CSR = [torch.sparse_coo, pytest.param(torch.sparse_csr, marks=pytest.mark.needs_values)]


def sparse(device, layout=torch.sparse_coo, seed=0, size=6):
    """Made from values that are still pending."""
    blocks = (2, 2) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    return (noise(device, size, size, seed=seed) - 0.5).relu().to_sparse(layout=layout, blocksize=blocks)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_each_layout_is_made_moved_copied_and_saved(layout):
    def scenario(device):
        made = sparse(device, layout)
        torch.save(made, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()))
        forms = [made, made.cpu().to(device), made.clone(), made.double(), made.t(), made * 2, made.sin(), loaded]
        forms += [torch.zeros_like(made), made.clone().zero_(), made.to_sparse(), torch.empty_like(made).copy_(made)]
        assert (made.layout, loaded.layout, made.cpu().layout) == (layout, layout, layout)
        return [form.to_dense() for form in forms], made.values()

    assert_matches_eager(scenario)


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
def test_values_alias_the_tensor_in_both_directions(layout):
    def scenario(device):
        matrix = sparse(device, layout)
        values, before = matrix.values(), matrix.to_dense()
        values.mul_(3)
        tripled, read_earlier = matrix.to_dense(), values + 1
        matrix.neg_()
        return before, tripled, read_earlier, values

    assert_matches_eager(scenario)


@pytest.mark.parametrize("layout", COO_AND_CSR, ids=str)
def test_writes_that_change_the_number_of_elements(layout):
    def scenario(device):
        total, out, dense = sparse(device, layout), sparse(device, layout, 3), noise(device, 6, 6) * 2
        assert total.add_(sparse(device, layout, 1)) is total
        assert torch.add(total, sparse(device, layout, 2), out=out) is out
        dense.add_(total, alpha=2)
        return total.to_dense(), out.to_dense(), dense, total.mul_(total).to_dense()

    assert_matches_eager(scenario)


@pytest.mark.parametrize("layout", COO_AND_CSR, ids=str)
def test_products_have_gradients_for_both_factors(layout, native_codegen):
    def scenario(device):
        matrix, x = sparse(device, layout, size=200).requires_grad_(), noise(device, 200, 64).requires_grad_()
        result = torch.sparse.mm(matrix, x * 2 + 1).tanh() * 3
        result.square().sum().backward()
        assert matrix.grad.layout == layout
        return result, x.grad, matrix.grad.to_dense()

    with counting() as counts:
        assert_matches_eager(scenario, 1e-3, backward=True)
    assert counts["ops_fused"] > 0


@pytest.mark.cpu_target
@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin"])
@pytest.mark.parametrize("learned", [0, 1])
def test_aggregations_have_gradients(reduction, learned):
    def scenario(device):
        factors = [sparse(device, torch.sparse_csr), noise(device, 6, 4)]
        factors[learned].requires_grad_()
        result = torch.sparse.mm(*factors, reduction)
        result.square().sum().backward()
        return result, factors[learned].grad.to_dense()

    assert_matches_eager(scenario, 1e-6, backward=True)


@pytest.mark.braid_only
def test_a_program_does_not_hold_on_to_the_values():
    matrix = sparse(DEVICE)
    with pytest.raises(RuntimeError, match="uses a sparse tensor"):
        torch.braid.trace(lambda x: matrix.values() * x, torch.ones(1, device=DEVICE))


def test_gradients_reach_the_values_that_a_tensor_was_made_of():
    def scenario(device):
        values = noise(device, 9).requires_grad_()
        matrix = torch.sparse_coo_tensor(integers(device, 4, 2, 9), values.exp(), (4, 4))
        assert not matrix.is_coalesced()
        torch.sparse.softmax(matrix.coalesce(), 1).to_dense().square().sum().backward()
        return values.grad

    assert_matches_eager(scenario, 1e-6, backward=True)


@pytest.mark.parametrize("optimizer", [torch.optim.SparseAdam, torch.optim.SGD, torch.optim.Adagrad])
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_embeddings_train(layer, optimizer, native_codegen):
    def scenario(device):
        table = seeded_module(device, lambda: layer(50, 16, sparse=True))
        trainer = optimizer(table.parameters(), lr=0.1)
        for step in range(3):
            trainer.zero_grad()
            for half in range(2):
                table(integers(device, 50, 4, 3, seed=2 * step + half)).square().sum().backward()
            assert table.weight.grad.is_sparse
            trainer.step()
        return table.weight

    assert_matches_eager(scenario, 1e-5, backward=True)


def test_a_module_moves_its_sparse_parameters_and_buffers():
    module = nn.Module()
    module.weight, module.graph = nn.Parameter(sparse("cpu")), nn.Buffer(sparse("cpu", torch.sparse_csr, 1))
    moved = module.to(DEVICE).double()
    assert_holds(copy.deepcopy(moved.weight.detach()).to_dense(), sparse("cpu").to_dense().tolist(), torch.float64)
    assert_holds(moved.graph.to_dense(), sparse("cpu", seed=1).to_dense().tolist(), torch.float64)


@pytest.mark.needs_values
def test_bad_calls_raise_and_leave_the_tensor():
    matrix = sparse(DEVICE)
    with pytest.raises(RuntimeError, match=r"(?i)size"):
        matrix.add_(sparse(DEVICE, size=4))
    with pytest.raises(RuntimeError, match="size is inconsistent with indices"):
        torch.sparse_coo_tensor([[7]], [1.0], (3,), device=DEVICE, check_invariants=True)
    if DEVICE != "cpu":
        with pytest.raises(RuntimeError, match="same device"):
            matrix @ torch.ones(6, 2)
    assert_holds(matrix.to_dense(), sparse("cpu").to_dense().tolist())


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.needs_values
def test_attention_over_jagged_tensors():
    def scenario(device):
        tokens = noise(device, 12, 16).requires_grad_()
        layer = seeded_module(device, lambda: nn.Linear(16, 16))
        jagged = torch.nested.nested_tensor_from_jagged(tokens * 2, torch.tensor([0, 3, 4, 12], device=device))
        heads = layer(jagged).unflatten(-1, [2, 8]).transpose(1, 2)
        result = F.scaled_dot_product_attention(heads, heads, heads).values()
        result.square().sum().backward()
        return result, tokens.grad, layer.weight.grad

    assert_matches_eager(scenario, 1e-4, backward=True)
