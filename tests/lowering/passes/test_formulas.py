"""Readers that take a dequantized weight as a formula, on both targets."""

import pytest
import torch
import torch.nn.functional as F
from benchmark.weight_formats import FORMATS
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE, TARGET, on_a_gpu

pytestmark = pytest.mark.braid_only

OUTPUTS, INPUTS = 264, 256
BY_ROWS = [name for name in FORMATS if name != "words_down_columns"]


def result_and_bytes_moved(packed, use):
    tensors, weight_of = packed
    tensors = [tensor.to(DEVICE) for tensor in tensors]
    for _ in range(2):
        with torch.braid.explain() as report:
            result = to_host(use(weight_of(*tensors)))
    return result, sum(step.bytes for plan in report._findings().plans for step in plan.steps)


@pytest.mark.parametrize("name", BY_ROWS)
def test_an_embedding_computes_only_its_rows(name, codegen):
    torch.manual_seed(0)
    tensors, weight_of = packed = FORMATS[name](OUTPUTS, INPUTS, 32, torch.bfloat16)
    tokens = torch.tensor([[0, OUTPUTS - 1, 5], [5, 100, 7]])
    on_device = tokens.to(DEVICE)
    result, moved = result_and_bytes_moved(packed, lambda table: F.embedding(on_device, table))
    torch.testing.assert_close(result, F.embedding(tokens, weight_of(*tensors)), rtol=0, atol=0)
    assert moved < OUTPUTS * INPUTS // 2


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("rows", "is_left"), [(1, False), (3, False), (2, True)])
def test_on_a_gpu_few_rows_read_the_packed_weight(name, rows, is_left):
    torch.manual_seed(0)
    tensors, weight_of = packed = FORMATS[name](OUTPUTS, INPUTS, 32, torch.bfloat16)
    x, bias = torch.randn(rows, INPUTS).bfloat16(), torch.randn(OUTPUTS).bfloat16()
    x_there, bias_there = x.to(DEVICE), bias.to(DEVICE)

    def layer(weight):
        return (
            torch.addmm(bias_there[:, None], weight, x_there.T).T if is_left else F.linear(x_there, weight, bias_there)
        )

    with on_a_gpu("cuda" if TARGET == "cuda" else "cuda-shim"):
        result, moved = result_and_bytes_moved(packed, layer)
    exact = F.linear(x.double(), weight_of(*tensors).double(), bias.double())
    torch.testing.assert_close(result, exact.bfloat16())
    assert moved < 2 * OUTPUTS * INPUTS


@pytest.mark.parametrize("name", ["int8", "nibbles_in_halves"])
@pytest.mark.parametrize("is_left", [False, True])
def test_on_a_gpu_one_thread_sums_all_the_few_rows(name, is_left):
    tensors, weight_of = FORMATS[name](OUTPUTS, INPUTS, 32, torch.bfloat16)
    tensors = [tensor.to(DEVICE) for tensor in tensors]
    with on_a_gpu("cuda" if TARGET == "cuda" else "cuda-shim"):
        for rows in [2, 2, 3, 4]:
            x = torch.ones(rows, INPUTS, dtype=torch.bfloat16).to(DEVICE)
            with torch.braid.explain() as report:
                to_host(weight_of(*tensors) @ x.T if is_left else F.linear(x, weight_of(*tensors)))
    (source,) = [step.source for plan in report._findings().plans for step in plan.steps]
    assert source.count("Accumulator<") == 4
    assert source.count("load_adjacent<Int>") == 1


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("wider", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_float8_converts_in_a_kernel(dtype, wider, codegen):
    numbers = torch.arange(256, dtype=torch.uint8).view(dtype)
    on_device = numbers.to(DEVICE)
    for _ in range(2):
        with counting() as counts:
            result = to_host(on_device.to(wider))
    torch.testing.assert_close(result, numbers.to(wider), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(result[[0, 128]].signbit(), torch.tensor([False, True]))
    assert counts["ops_fused"] == 1
