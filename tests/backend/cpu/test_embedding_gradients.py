"""The gradient of a large embedding is summed for the rows in use, and spread by the kernel that reads it."""

import pytest
import torch
import torch.nn.functional as F
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, counts_of, normal_numbers, whole_numbers

pytestmark = NEEDS_OWN_KERNELS


def tied_gradient(**options):
    def program(table, indices, incoming):
        table.requires_grad_()
        uses = F.embedding(indices.T, table, **options), table.view_as(table)
        return torch.autograd.grad(uses, table, (incoming, table.detach()))[0]

    return program


def inputs_of(rows, tokens, dtype=torch.float32, index_dtype=torch.int64):
    indices = (whole_numbers(tokens, 2, most=9) * 11 % rows).to(index_dtype)
    return normal_numbers(rows, 37).to(dtype), indices, normal_numbers(2, tokens, 37).to(dtype)


@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 11}, {"padding_idx": -11}, {"scale_grad_by_freq": True}], ids=str
)
@pytest.mark.parametrize("dtypes", [(torch.float32, torch.int64), (torch.bfloat16, torch.int32)], ids=str)
def test_it_equals_eagers(options, dtypes, native_codegen):
    assert counts_of(tied_gradient(**options), *inputs_of(1000, 30, *dtypes))["kernels_launched"] == 1


def test_sizes_that_change_until_there_are_more_indices_than_rows(native_codegen):
    for tokens in (30, 17, 50, 2, 900):
        assert counts_of(tied_gradient(), *inputs_of(1000, tokens))["kernels_launched"] == 1


def test_the_kernel_that_adds_it_looks_the_rows_up(native_codegen):
    inputs = [tensor.to(DEVICE) for tensor in inputs_of(1000, 30)]
    tied_gradient()(*inputs)
    with torch.braid.explain() as report:
        tied_gradient()(*inputs).cpu()
    assert "embedding_dense_backward, add" in str(report)
