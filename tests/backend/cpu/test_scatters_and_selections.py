"""Braid's own row scatters and top-k give eager's bits, and break ties as it does."""

import pytest
import torch
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, own_calls, whole_numbers
from torch.nn import functional as F

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

SCATTERS = {
    "index_add": lambda x, index, rows: x.index_add(0, index, rows),
    "index_add_": lambda x, index, rows: x.index_add_(0, index, rows),
    "scatter_add": lambda x, index, rows: x.scatter_add(0, index[:, None].expand_as(rows), rows),
    "embedding_gradient": lambda x, index, rows: torch.ops.aten.embedding_dense_backward(rows, index, len(x), 3, False),
}


def places(count, rows):
    return torch.randint(rows, (count,), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("width", [2, 17, 64])
@pytest.mark.parametrize("name", SCATTERS)
def test_rows_are_added_in_eagers_order(threads, name, width):
    assert own_calls(SCATTERS[name], normal_numbers(50, width), places(5000, 50), normal_numbers(5000, width)) == 1


def test_an_accumulating_put_takes_negative_indices_too():
    def put(x, index, rows):
        return x.index_put((index,), rows, accumulate=True)

    x, rows = whole_numbers(50, 20), whole_numbers(500, 20)
    assert own_calls(put, x, places(500, 50), rows) == 1
    assert own_calls(put, x, places(500, 50) - 25, rows) == 0


def test_other_scatters_are_left_to_aten():
    x, index, rows = whole_numbers(9, 9), places(9, 9), whole_numbers(9, 9) + 1
    assert own_calls(lambda x, index, rows: x.index_add(1, index, rows), x, index, rows) == 0
    assert own_calls(lambda x, index, rows: x.index_add(0, index, rows, alpha=2), x, index, rows) == 0
    assert own_calls(lambda x, index, rows: x.scatter_add(0, index.expand(9, 9), rows), x, index, rows) == 0


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("count", [1, 7])
def test_the_best_of_long_rows_are_eagers_among_ties_and_nan(threads, count, largest):
    x = whole_numbers(2, 40, 1003, most=300)
    x[0, :20, ::97], x[1, :10, 500], x[1, 10], x[1, 11] = torch.nan, torch.inf, torch.nan, torch.arange(1003)
    x = F.pad(x, (0, 0, 0, 1))
    assert own_calls(lambda x: tuple(x.topk(count, largest=largest)), x) == 1
