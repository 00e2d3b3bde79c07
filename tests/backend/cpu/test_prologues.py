"""Products that compute a dequantized weight where they read it. They must give the stored weight's bits."""

import random

import pytest
import torch
import torch.nn.functional as F
from benchmark.weight_formats import FORMATS, random_bytes
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE, use_codegen
from support.own_kernels import BFLOAT16, NEEDS_OWN_KERNELS, normal_numbers
from support.random_formats import random_format

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

WITH_AMX = torch.cpu._is_amx_tile_supported()
# With AMX, oneDNN takes bfloat16 products of many rows.
DTYPE_FOR_MANY_ROWS = torch.float32 if WITH_AMX else torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_bits(ours, expected):
    torch.testing.assert_close(to_host(ours), to_host(expected), rtol=0, atol=0, equal_nan=True)


def counts_of_use(packed, use):
    """Checks `use` of the weight against the same use of the weight that eager has dequantized."""
    tensors, weight_of = packed
    expected = use(weight_of(*tensors).to(DEVICE))
    on_device = [tensor.to(DEVICE) for tensor in tensors]
    assert_same_bits(use(weight_of(*on_device)), expected)
    with counting() as counts:
        result = use(weight_of(*on_device))
        to_host(result)
    assert_same_bits(result, expected)
    return counts


def counts_of_linear(packed, rows, inputs, dtype=torch.bfloat16):
    x = normal_numbers(rows, inputs).to(DEVICE, dtype)
    return counts_of_use(packed, lambda weight: F.linear(x, weight))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("rows", [1, 4, 6, 12, 37])
def test_formats(name, rows):
    dtype = DTYPE_FOR_MANY_ROWS if rows > 4 else torch.bfloat16
    counts = counts_of_linear(FORMATS[name](264, 2304, 64, dtype), rows, 2304, dtype)
    assert (counts["prologues_applied"], counts["graphs_run"]) == (1, 1)


@pytest.mark.parametrize("name", FORMATS)
def test_formats_with_no_compiler(name):
    use_codegen("cpu-tiles")
    for rows, dtype in [(2, torch.bfloat16), (9, torch.float32)]:
        assert counts_of_linear(FORMATS[name](264, 256, 32, dtype), rows, 256, dtype)["prologues_applied"] == 1


@pytest.mark.parametrize("seed", [*range(60), 92, 132, 217])
def test_random_formats(seed):
    choices = random.Random(seed)
    rows = choices.choice([1, 2, 3, 4, 5, 50])
    dtype = choices.choice([torch.float32, DTYPE_FOR_MANY_ROWS] if rows > 4 else [torch.bfloat16])
    packed, (outputs, inputs) = random_format(choices, dtype)
    x, other = normal_numbers(rows, inputs).to(DEVICE, dtype), normal_numbers(rows, outputs).to(DEVICE, dtype)
    use = choices.choice(
        [lambda w: F.linear(x, w), lambda w: F.linear(x, w, other[0]).relu(), lambda w: other @ w, lambda w: w @ x.T]
    )
    assert counts_of_use(packed, use)["prologues_applied"] == 1


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("sizes", [(700, 256, 256), (100, 40, 8192), (6, 3000, 64)], ids=str)
def test_each_way_to_cut_a_product(sizes, dtype, threads):
    rows, outputs, inputs = sizes
    for name in ["nibbles_in_halves", "words_down_columns"]:
        counts_of_linear(FORMATS[name](outputs, inputs, 32, dtype), rows, inputs, dtype)


@pytest.mark.parametrize("name", ["nibbles_in_halves", "nibbles_with_zeros", "int8_in_groups", "codebook"])
def test_hostile_scales(name):
    """Each row of the weight has one of the 65,536 values of bfloat16 for its scale, and one-hot rows read it back."""
    tensors, weight_of = FORMATS[name](1 << 16, 32, 32, torch.bfloat16)
    scales = next(tensor for tensor in tensors if tensor.numel() == 1 << 16)
    scales.view(-1).copy_(torch.arange(1 << 16).short().view(torch.bfloat16))
    picks = torch.eye(32)[[0, 17, 31]].to(DEVICE, torch.bfloat16)
    assert counts_of_use((tensors, weight_of), lambda weight: F.linear(picks, weight))["prologues_applied"] == 1


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_float8(dtype):
    codes = torch.zeros(512, 256, dtype=torch.uint8)
    codes[:256, 5] = torch.arange(256)
    assert counts_of_linear(([codes.view(dtype)], torch.Tensor.bfloat16), 1, 256)["prologues_applied"] == 1


@pytest.mark.parametrize("length", [4352, 4351])
def test_expressions_of_places_and_flipped_sources(length):
    codes, other = random_bytes(300, length), normal_numbers(2, 300).to(DEVICE, torch.bfloat16)
    for weight_of in [lambda codes: codes.bfloat16().triu(length - 400), lambda codes: codes.flip(0, 1).bfloat16()]:
        assert counts_of_linear(([codes], weight_of), 2, length)["prologues_applied"] == 1
        assert counts_of_use(([codes], weight_of), lambda weight: other @ weight)["prologues_applied"] == 1


def test_huge_constants_and_a_codebook_with_nan():
    codes, values = random_bytes(512, 256), normal_numbers(16)
    codes[256:] &= 3
    values.view(torch.int32)[5] = 0x7FC0FFFF
    for weight_of in [
        lambda codes, values: (values[(codes & 15).long()] * 0.5).bfloat16(),
        lambda codes, values: codes.bfloat16().masked_fill(codes > 254, -torch.inf),
        lambda codes, values: (codes & 15).bfloat16() * 1e35,
    ]:
        assert counts_of_linear(([codes, values], weight_of), 1, 256)["prologues_applied"] == 1


@pytest.mark.skipif(WITH_AMX, reason="oneDNN takes more than 4 rows")
@pytest.mark.parametrize("name", ["int8_in_groups", "nibbles_in_halves", "codebook"])
def test_several_passes_over_a_weight(name, threads):
    """A subnormal number in the last row makes only the last pass give up its quick rounding."""
    packed = FORMATS[name](301, 512, 32, torch.bfloat16)
    for rows in [5, 9, 11, 13]:
        x = normal_numbers(rows, 512).bfloat16()
        x[-1, 7] = 1e-39
        x = x.to(DEVICE)
        for use in [lambda weight, x=x: F.linear(x, weight), lambda weight, x=x: weight @ x.T]:
            assert counts_of_use(packed, use)["prologues_applied"] == 1


def test_one_row_of_float32():
    packed = FORMATS["nibbles_in_halves"](600, 512, 32, torch.float32)
    assert counts_of_linear(packed, 1, 512, torch.float32)["prologues_applied"] == 1


@pytest.mark.parametrize("batch", [1, 3])
def test_an_input_that_is_not_contiguous(batch):
    x = normal_numbers(batch, 9, 256).to(DEVICE, torch.bfloat16)[:, 1::4]
    packed = FORMATS["nibbles_in_halves"](512, 256, 32, torch.bfloat16)
    assert counts_of_use(packed, lambda weight: (x @ weight.T).relu())["prologues_applied"] == 1


def test_other_masks_and_offsets_in_the_same_graph():
    codes = random_bytes(512, 256)
    for mask, offset in [(15, 8), (3, 2), (255, 300.5), (15, 8)]:
        packed = [codes], lambda codes, mask=mask, offset=offset: ((codes & mask).bfloat16() - offset) * 0.37
        assert counts_of_linear(packed, 1, 256)["prologues_applied"] == 1


def test_layers_of_other_sizes_in_the_same_graph():
    for outputs, inputs, rows in [(256, 256, 2), (515, 256, 2), (300, 512, 3), (1001, 512, 2), (256, 256, 4)]:
        packed = FORMATS["nibbles_in_halves"](outputs, inputs, 32, torch.bfloat16)
        assert counts_of_linear(packed, rows, inputs)["prologues_applied"] == 1


def test_subnormal_weights_follow_the_flag():
    tensors, weight_of = FORMATS["nibbles_in_halves"](512, 256, 32, torch.bfloat16)
    tensors[1].fill_(2e-39)
    tensors = [tensor.to(DEVICE) for tensor in tensors]  # eager would flush on one of its threads only
    x = torch.full((1, 256), 1e30).to(DEVICE, torch.bfloat16)
    try:
        for flushes in [False, True, False]:
            torch.set_flush_denormal(flushes)
            counts_of_use((tensors, weight_of), lambda weight: F.linear(x, weight))
    finally:
        torch.set_flush_denormal(False)


def test_a_weight_that_is_kept_is_stored():
    kept = []
    x = normal_numbers(1, 256).to(DEVICE, torch.bfloat16)
    packed = FORMATS["int8_in_groups"](512, 256, 32, torch.bfloat16)
    assert counts_of_use(packed, lambda weight: kept.append(weight) or F.linear(x, weight))["prologues_applied"] == 0
    assert_same_bits(kept[-1], kept[0])


def test_codes_that_change_before_the_product_are_not_read():
    def weight_of(codes):
        weight = codes.bfloat16()
        codes.neg_()
        codes.neg_()
        return weight

    codes = random_bytes(512, 256).view(torch.int8)
    assert counts_of_linear(([codes], weight_of), 1, 256)["prologues_applied"] == 0


def test_backward_through_a_frozen_weight():
    x = normal_numbers(24, 256).to(DEVICE, DTYPE_FOR_MANY_ROWS).requires_grad_()
    packed = FORMATS["codebook"](320, 256, 64, x.dtype)
    counts = counts_of_use(packed, lambda weight: torch.autograd.grad(F.linear(x, weight).square().sum(), x)[0])
    assert counts["prologues_applied"] == 2


def test_no_cut_of_a_long_trace_stores_a_weight():
    layers, (tensors, weight_of) = 700, FORMATS["nibbles_in_halves"](512, 256, 32, torch.bfloat16)
    tensors = [tensor.to(DEVICE) for tensor in tensors]
    x = normal_numbers(1, 256).to(DEVICE, torch.bfloat16)
    to_host(F.linear(x, weight_of(*tensors))[:, :256].tanh())
    with counting() as counts:
        for layer in range(layers):
            x = F.linear(x, weight_of(tensors[0], tensors[1] + layer * 1e-5))[:, :256].tanh()
        to_host(x)
    assert counts["graphs_run"] > 2
    assert counts["prologues_applied"] == layers
