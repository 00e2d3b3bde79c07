"""Work is divided by the number of threads, so its results are checked with many more than the machine has."""

from functools import partial

import pytest
import torch.nn.functional as F
from support.own_kernels import (
    NEEDS_OWN_KERNELS,
    assert_errors_at_most_twice_eagers,
    counts_of,
    normal_numbers,
    own_calls,
    whole_numbers,
    with_gradients,
)

pytestmark = [
    *NEEDS_OWN_KERNELS,
    pytest.mark.usefixtures("native_codegen", "threads"),
    pytest.mark.parametrize("threads", [7, 16], indirect=True),
]


@pytest.mark.parametrize("sizes", [(256, 4096, 256), (32, 768, 768), (49, 4608, 130), (3001, 40, 24), (96, 576, 200)])
def test_products_whose_weights_get_packed(sizes):
    rows, depth, columns = sizes

    def repeated(x, weight, bias):
        results = []
        for k in range(10):
            results.append(F.linear(x + k, weight, bias).relu())
            results[-1].cpu()  # a run for each use
        return results

    inputs = whole_numbers(rows, depth, most=1), whole_numbers(columns, depth, most=1), whole_numbers(columns)
    assert own_calls(repeated, *inputs) == 10


def test_a_convolution_with_few_pixels_and_its_gradients():
    inputs = whole_numbers(1, 256, 7, 7, most=1), whole_numbers(256, 256, 3, 3, most=1)
    assert own_calls(with_gradients(partial(F.conv2d, padding=1)), *inputs) == 2


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("heads", "queries", "keys"), [(1, 700, 700), (3, 96, 96), (2, 300, 40)])
def test_attention_with_fewer_heads_than_threads(heads, queries, keys, is_causal):
    function = with_gradients(partial(F.scaled_dot_product_attention, is_causal=is_causal), normal_numbers)
    inputs = normal_numbers(1, heads, queries, 32), *normal_numbers(2, 1, heads, keys, 32)
    assert assert_errors_at_most_twice_eagers(function, *inputs)["cpu_kernel_calls"] == 2


@pytest.mark.parametrize(("sizes", "dim"), [((48, 8192), 1), ((5, 70_001), 1), ((9000, 300), 0), ((3, 4000, 70), 1)])
def test_reductions_with_few_results(sizes, dim):
    assert counts_of(lambda x: ((x * 2).sum(dim), x.amax(dim)), whole_numbers(*sizes))["ops_fused"] == 3
