"""Attention and batched products that dequantize a KV cache where they read it. They must give the stored bits."""

import random

import pytest
import torch
import torch.nn.functional as F
from benchmark.cache_formats import FORMATS, READERS
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE, use_codegen
from support.own_kernels import BFLOAT16, NEEDS_OWN_KERNELS, normal_numbers
from support.random_formats import random_format

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

BATCH, HEADS, WIDTH = 2, 2, 64
# With AMX, oneDNN takes more than 4 in bfloat16.
DTYPE_FOR_MANY_QUERIES = torch.float32 if torch.cpu._is_amx_tile_supported() else torch.bfloat16


@pytest.fixture(autouse=True)
def fresh_plans():
    """A length that an earlier test has changed would be a symbol."""
    torch.manual_seed(0)
    use_codegen("cpu")


def cache_of(name, length, dtype=torch.bfloat16, batch=BATCH, heads=HEADS, width=WIDTH):
    quantize, dequantize = FORMATS[name]
    return quantize(torch.randn(batch, heads, length, width).to(dtype)), dequantize


def queries_of(sharing, count=1, dtype=torch.bfloat16, batch=BATCH, heads=HEADS, width=WIDTH):
    return normal_numbers(batch, heads * sharing, count, width).to(DEVICE, dtype)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(to_host(ours), to_host(expected), rtol=0, atol=0)


def prologues_of(read, *caches):
    """Checks `read` of the caches against the same of those that eager has dequantized."""
    expected = read(*(dequantize(*tensors).to(DEVICE) for tensors, dequantize in caches))
    caches = [([tensor.to(DEVICE) for tensor in tensors], dequantize) for tensors, dequantize in caches]
    for _ in range(2):
        with counting() as counts:
            result = read(*(dequantize(*tensors) for tensors, dequantize in caches))
            to_host(result)
        assert_same_bits(result, expected)
    return counts["prologues_applied"]


def attention_of(queries, **options):
    return lambda keys, values: F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True, **options)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("reader", READERS)
def test_formats(name, reader):
    queries = queries_of(sharing=3)
    assert prologues_of(lambda *cache: READERS[reader](queries, *cache), cache_of(name, 301), cache_of(name, 301)) == 2


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize(("sharing", "count"), [(1, 1), (7, 1), (2, 3), (2, 150)])
@pytest.mark.parametrize("length", [259, 4500])
def test_keys_and_values_in_different_formats(dtype, sharing, count, length, threads):
    queries, caches = queries_of(sharing, count, dtype), [cache_of(name, length, dtype) for name in ["int8", "nibbles"]]
    mask = normal_numbers(count, length).to(DEVICE) < 1
    assert prologues_of(attention_of(queries, attn_mask=mask), *caches) == 2
    assert prologues_of(lambda *cache: READERS["matmul"](queries, *cache), *caches) == 2


@pytest.mark.parametrize("seed", range(24))
def test_random_formats(seed):
    """The lines of a random weight are the tokens of some heads."""
    choices = random.Random(seed)
    dtype = choices.choice([torch.float32, DTYPE_FOR_MANY_QUERIES])
    (tensors, weight_of), _ = random_format(choices, dtype)

    def lines_of(*tensors):
        weight = weight_of(*tensors)
        return weight if weight.is_contiguous() else weight.T

    tokens, width = lines_of(*tensors).shape
    heads = next(count for count in (5, 4, 3, 2, 1) if tokens % count == 0)
    cache = tensors, lambda *tensors: lines_of(*tensors).view(1, heads, -1, width)
    queries = queries_of(choices.choice([1, 3, 6]), choices.choice([1, 1, 5]), dtype, 1, heads, width) / 100
    assert prologues_of(attention_of(queries), cache, cache) == 2


@pytest.mark.parametrize("count", [193, 385])
def test_a_causal_prompt(count):
    caches = [cache_of("int8", count, torch.float32, width=128) for _ in range(2)]
    assert prologues_of(attention_of(queries_of(2, count, torch.float32, width=128), is_causal=True), *caches) == 2


@pytest.mark.parametrize(("batch", "heads", "width"), [(1, 1, 256), (3, 1, 80), (1, 5, 8)])
@pytest.mark.parametrize("codegen_name", ["cpu", "cpu-tiles"])
def test_other_sizes(batch, heads, width, codegen_name):
    use_codegen(codegen_name)
    sizes = {"batch": batch, "heads": heads, "width": width}
    assert prologues_of(attention_of(queries_of(5, **sizes)), *(cache_of("int8", 2049, **sizes) for _ in range(2))) == 2


def test_keys_with_a_scale_for_each_channel_and_group_of_tokens():
    codes = torch.randint(-128, 128, (BATCH, HEADS, 10, 32, WIDTH), dtype=torch.int8)
    scales = (torch.rand(BATCH, HEADS, 10, 1, WIDTH) / 64).bfloat16()
    keys = [codes, scales], lambda codes, scales: (codes * scales).flatten(2, 3)
    assert prologues_of(attention_of(queries_of(2)), keys, cache_of("nibbles", 320)) == 2


def test_a_codebook_for_each_head_and_tokens_outermost():
    codes, books = (
        torch.randint(16, (BATCH, 300, HEADS, WIDTH), dtype=torch.uint8),
        normal_numbers(HEADS, 16).bfloat16(),
    )

    def dequantize(codes, books):
        return books.expand(BATCH, 300, HEADS, 16).gather(3, codes.long()).transpose(1, 2)

    cache = [codes, books], dequantize
    assert prologues_of(attention_of(queries_of(2)), cache, cache) == 2


def test_only_one_of_them_is_quantized():
    plain = [torch.randn(BATCH, HEADS, 300, WIDTH).bfloat16()], lambda cache: cache
    assert prologues_of(attention_of(queries_of(2)), cache_of("int8", 300), plain) == 1
    assert prologues_of(attention_of(queries_of(2)), plain, cache_of("int8", 300)) == 1


def test_keys_and_values_in_one_tensor():
    attend = attention_of(queries_of(2))
    assert prologues_of(lambda both: attend(*both.chunk(2, 1)), cache_of("int8", 300, heads=2 * HEADS)) == 2
    assert prologues_of(lambda both: attend(both, both), cache_of("int8", 300)) == 2


def test_a_formula_that_counts_the_heads_is_stored():
    def dequantize(codes):
        return codes.flatten(1).bfloat16().triu(20000).view(codes.shape) / 64

    cache = [cache_of("int8", 300)[0][0]], dequantize
    assert prologues_of(attention_of(queries_of(1)), cache, cache) == 0


def test_backward_keeps_the_stored_cache():
    queries = queries_of(1, 3, torch.float32).requires_grad_()

    def gradient(*cache):
        return torch.autograd.grad(attention_of(queries)(*cache).square().sum(), queries)[0]

    assert prologues_of(gradient, *(cache_of("int8", 300, torch.float32) for _ in range(2))) == 0


def decode(read, dequantize, wholes, lengths, is_preallocated):
    """Yields the result for each length, of a cache that gets one more token of `wholes` each time."""
    caches = [
        [(part if is_preallocated else part[:, :, : lengths[0] - 1]).clone() for part in whole] for whole in wholes
    ]
    for length in lengths:
        for cache, whole in zip(caches, wholes, strict=True):
            for k, part in enumerate(whole):
                if is_preallocated:
                    cache[k][:, :, length - 1] = part[:, :, length - 1]
                else:
                    cache[k] = torch.cat([cache[k], part[:, :, length - 1 : length]], 2)
        yield to_host(read(*(dequantize(*(part[:, :, :length] for part in cache)) for cache in caches)))


@pytest.mark.parametrize("name", ["int8", "nibbles", "float8"])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("is_preallocated", [False, True])
def test_a_growing_cache_needs_no_new_plans(name, reader, is_preallocated):
    """It starts too short for a prologue to pay."""
    wholes, dequantize, queries = [cache_of(name, 310)[0] for _ in range(2)], FORMATS[name][1], queries_of(2)
    stored = [dequantize(*whole) for whole in wholes]
    lengths = range(245, 300)
    expected = [
        to_host(READERS[reader](queries, *(each[:, :, :n].to(DEVICE, copy=True) for each in stored))) for n in lengths
    ]
    wholes = [[part.to(DEVICE) for part in whole] for whole in wholes]
    tokens = decode(lambda *cache: READERS[reader](queries, *cache), dequantize, wholes, lengths, is_preallocated)
    results = [next(tokens) for _ in range(15)]
    with counting() as counts:
        results += tokens
    assert_same_bits(torch.stack(results), torch.stack(expected))
    assert (counts["prologues_applied"], counts["graphs_compiled"], counts["kernels_compiled"]) == (2 * 40, 0, 0)


def test_a_cache_that_grows_along_its_lines_is_stored_and_needs_no_new_plans():
    codes = torch.randint(-128, 128, (4, WIDTH, 400), dtype=torch.int8)
    queries, on_device = normal_numbers(4, 1, WIDTH).to(DEVICE, torch.bfloat16), codes.to(DEVICE)
    for lengths in [range(300, 305), range(305, 315)]:
        expected = [to_host(queries @ codes[..., :length].bfloat16().to(DEVICE)) for length in lengths]
        with counting() as counts:
            results = [to_host(queries @ on_device[..., :length].bfloat16()) for length in lengths]
        assert_same_bits(torch.cat(results, 2), torch.cat(expected, 2))
    assert (counts["prologues_applied"], counts["graphs_compiled"]) == (0, 0)


@pytest.mark.parametrize("rows", [1, 6, 300])
def test_a_batch_of_experts(rows):
    experts = cache_of("nibbles", 264, torch.float32, batch=1, heads=3, width=256)
    x = normal_numbers(3, rows, 256).to(DEVICE)
    assert prologues_of(lambda weights: (x @ weights[0].mT).relu(), experts) == 1
    assert prologues_of(lambda weights: weights[0] @ x.mT, experts) == 1
