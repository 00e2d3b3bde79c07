"""Braid's own scaled dot-product attention."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.own_kernels import (
    BFLOAT16,
    NEEDS_OWN_KERNELS,
    amid_nan,
    assert_errors_at_most_twice_eagers,
    normal_numbers,
    own_calls,
    with_gradients,
)

pytestmark = NEEDS_OWN_KERNELS

attend = partial(F.scaled_dot_product_attention, enable_gqa=True)

# The batch, the heads of queries and of keys, the queries, the keys and the width.
SHAPES = {
    "prefill": (2, 3, 3, 50, 50, 32),
    "several blocks": (1, 1, 1, 401, 401, 24),
    "grouped": (1, 6, 2, 130, 130, 16),
    "decoding": (2, 9, 3, 1, 777, 64),
    "more queries than keys": (1, 2, 1, 70, 9, 7),
}


def inputs_of(shape):
    batch, heads, key_heads, queries, keys, width = SHAPES[shape]
    # As a model's projections leave them, with the heads inside the positions.
    query = normal_numbers(batch, queries, heads, width).transpose(1, 2)
    return query, *normal_numbers(2, batch, keys, key_heads, width).transpose(2, 3)


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_errors_are_at_most_twice_eagers(shape, is_causal, dtype, threads):
    function = with_gradients(partial(attend, is_causal=is_causal), normal_numbers)
    counts = assert_errors_at_most_twice_eagers(function, *(tensor.to(dtype) for tensor in inputs_of(shape)))
    assert counts["cpu_kernel_calls"] == 2


MASKS = {
    "padding": lambda batch, heads, queries, keys: (torch.arange(keys) < keys - 3).expand(batch, 1, 1, keys),
    "bias by head": lambda batch, heads, queries, keys: normal_numbers(1, heads, queries, keys),
    "transposed": lambda batch, heads, queries, keys: normal_numbers(keys, queries).T,
    "whole rows": lambda batch, heads, queries, keys: (torch.arange(queries) % 3 > 0)[:, None].expand(queries, keys),
    "lowest float": lambda batch, heads, queries, keys: torch.full((queries, keys), torch.finfo().min).triu(2),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("shape", SHAPES)
def test_masks(shape, mask):
    batch, heads, _, queries, keys, _ = SHAPES[shape]
    values = MASKS[mask](batch, heads, queries, keys)
    function = with_gradients(lambda q, k, v: attend(q, k, v, values.to(q.device)), normal_numbers)
    assert own_calls(function, *inputs_of(shape), tolerance=2e-5) == 2


@pytest.mark.parametrize("scale", [0.0, -0.3, 30.0])
def test_scales(scale):
    assert own_calls(partial(attend, scale=scale), *inputs_of("prefill"), tolerance=3e-4) == 1


def test_it_reads_nothing_beside_its_tensors():
    function = with_gradients(lambda *tensors: attend(*map(amid_nan, tensors)), normal_numbers)
    assert own_calls(function, *inputs_of("more queries than keys"), tolerance=2e-5) == 2


def test_a_nan_spoils_the_rows_that_see_it():
    query, key, value = inputs_of("prefill")
    query[0, 1, 7, 0] = key[1, 2, 49, 3] = torch.nan
    assert own_calls(attend, query, key, value, tolerance=2e-5) == 1


@pytest.mark.parametrize("wanted", range(3))
def test_one_gradient_alone(wanted, threads):
    def gradient(*tensors):
        tensors[wanted].requires_grad_()
        return torch.autograd.grad(attend(*tensors, is_causal=True).square().sum(), tensors[wanted])

    assert own_calls(gradient, *inputs_of("grouped"), tolerance=1e-4) == 2


def test_rows_past_the_end_of_the_values_are_never_read():
    query, key, value = inputs_of("prefill")
    value = value.contiguous().index_fill(2, torch.arange(30, 50), torch.nan)
    for _ in range(2):
        assert own_calls(lambda q, k, v: attend(q, k, v[:, :, :30]), query, key, value) == 0


@pytest.mark.parametrize("hidden", [slice(0, 2500), slice(1000, None), slice(None)], ids=["first", "last", "all"])
def test_keys_that_come_in_several_parts(hidden, threads):
    query, (key, value) = normal_numbers(1, 1, 100, 16), normal_numbers(2, 1, 1, 3000, 16)
    # The largest score of a row grows from part to part.
    key = key * torch.linspace(0.1, 3, 3000)[:, None]
    mask = torch.zeros(100, 3000)
    mask[::2, hidden] = -torch.inf
    function = with_gradients(lambda q, k, v: attend(q, k, v, attn_mask=mask.to(q)), normal_numbers)
    assert assert_errors_at_most_twice_eagers(function, query, key, value)["cpu_kernel_calls"] == 2
