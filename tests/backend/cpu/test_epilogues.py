"""Kernels that products and convolutions apply to each part of their result."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.device import DEVICE
from support.own_kernels import BFLOAT16, NEEDS_OWN_KERNELS, counts_of, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

ENDINGS = {
    "activation": lambda y, other: y.relu(),
    "residual": lambda y, other: (y + other).clamp(-20, 30),
    "gate": lambda y, other: y * other.sign(),
    "by column": lambda y, other: y * other[0],
    "by row": lambda y, other: y - other[:, :1],
    "result kept too": lambda y, other: (y, y * 2),
    "two outputs": lambda y, other: (y + 1, y * other),
    "other dtypes": lambda y, other: (y > other, y.double()),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
def test_products(ending, dtype, threads):
    # Few rows and many, a narrow result, one wider than a kernel's tile, and sums that threads share.
    for rows, depth, columns in [(5, 64, 301), (700, 40, 99), (130, 19, 9), (3, 8, 9001), (20, 9000, 33)]:
        inputs = whole_numbers(rows, depth, most=1), whole_numbers(columns, depth, most=1), whole_numbers(rows, columns)
        inputs = [tensor.to(dtype) for tensor in inputs]
        counts = counts_of(lambda x, w, other: ENDINGS[ending](F.linear(x, w), other), *inputs)
        assert counts["epilogues_applied"] == 1, (rows, depth, columns)


def test_batched_products(threads):
    inputs = whole_numbers(5, 37, 50), whole_numbers(5, 50, 70), whole_numbers(5, 1, 70)
    assert counts_of(lambda a, b, mask: (a @ b) * 0.5 + mask, *inputs)["epilogues_applied"] == 1


def test_the_later_of_two_siblings_takes_the_gate():
    inputs = whole_numbers(40, 64), whole_numbers(96, 64), whole_numbers(96, 64).flip(0)
    counts = counts_of(lambda x, gate, up: F.linear(x, gate).relu() * F.linear(x, up), *inputs)
    assert (counts["cpu_kernel_calls"], counts["epilogues_applied"]) == (2, 1)


def test_a_product_does_not_wait_past_a_write_to_its_factor():
    def program(x, weight):
        y = x @ weight
        x.add_(1)
        return y + x

    assert counts_of(program, whole_numbers(64, 64), whole_numbers(64, 64).flip(0))["cpu_kernel_calls"] == 1


def test_an_update_in_place_runs_after_the_product():
    counts = counts_of(lambda x, weight: x.add_(x @ weight), whole_numbers(300, 64), whole_numbers(64, 64))
    assert (counts["cpu_kernel_calls"], counts["epilogues_applied"]) == (1, 0)


def test_it_still_runs_when_aten_takes_the_product():
    inputs = whole_numbers(64), whole_numbers(64, 64)
    counts = counts_of(lambda bias, x: torch.addmm(bias, x, x, alpha=2).relu(), *inputs)
    assert (counts["cpu_kernel_calls"], counts["epilogues_applied"], counts["kernels_launched"]) == (0, 0, 1)


def test_sizes_that_change_at_every_call():
    weight = whole_numbers(99, 64)
    applied = [
        counts_of(lambda x, w: F.linear(x, w).relu(), whole_numbers(2, rows, 64), weight)["epilogues_applied"]
        for rows in (17, 33, 8, 250, 5, 61)
    ]
    assert applied == [1] * 6


def test_a_bad_index_in_an_epilogue_is_raised():
    x, table = whole_numbers(40, 64).to(DEVICE), whole_numbers(64, 64).to(DEVICE)
    indices = torch.arange(40).to(DEVICE)
    to_host(x @ table + F.embedding(indices, table))
    with pytest.raises(IndexError):
        to_host(x @ table + F.embedding(indices + 30, table))


@pytest.mark.parametrize("groups", [1, 2, 24])
def test_convolutions(groups, threads):
    def network(x, weight, scale, last):
        hidden = (F.conv2d(x, weight, padding=1, groups=groups) * scale).clamp(0, 6)
        return F.conv2d(hidden, last)

    inputs = whole_numbers(2, 24, 19, 70), whole_numbers(24, 24 // groups, 3, 3), whole_numbers(24, 1, 1)
    assert counts_of(network, *inputs, whole_numbers(5, 24, 1, 1))["epilogues_applied"] == 1
