"""Makes up formats of quantized weights, from the ways in which real ones unpack, decode and scale."""

import torch
import torch.nn.functional as F

FEWEST_ELEMENTS = 1 << 16


def random_unpacking(choices, lines, length, group):
    """Returns packed integers, a function that gives the codes, and the number of codes."""
    bits = choices.choice([2, 4, 4, 4, 8])
    dtype = choices.choice([torch.uint8, torch.uint8, torch.int8, torch.int16, torch.int32])
    parts = 8 * dtype.itemsize // bits
    span = choices.choice([parts, group, length])
    # No loop nest describes groups that straddle the seams of the parts.
    is_nested = all(size % group == 0 or group % size == 0 for size in (span, max(span // parts, 1)))
    if span % parts or length % span or parts > 8 or not is_nested:
        dtype, bits, parts, span = torch.uint8, 8, 1, length
    packed = torch.randint(256, (lines, length * bits // 8), dtype=torch.uint8).view(dtype)
    shifts = list(range(0, bits * parts, bits))
    choices.shuffle(shifts)
    by_tensor, mask = choices.random() < 0.3, (1 << bits) - 1

    def unpack(words):
        words = words.view(lines, -1, 1, span // parts)
        if by_tensor:
            return (words >> torch.arange(0, bits * parts, bits, device=words.device)[:, None] & mask).flatten(1)
        return torch.cat([(words >> shift).int() & mask for shift in shifts], 2).flatten(1)

    return packed, unpack, 1 << bits


def random_decoding(choices, count, dtype):
    """Returns a table, and a function of the codes and the table."""
    half = count // 2
    ways = [
        lambda codes, table: codes.to(dtype) - half,
        lambda codes, table: ((codes.int() ^ half) - half).to(dtype),
        lambda codes, table: (codes.float() - (half - 0.5)).square().to(dtype),
        lambda codes, table: table[codes.long()].to(dtype),
        lambda codes, table: F.embedding(codes.int(), table[:, None]).squeeze(-1).to(dtype),
        lambda codes, table: torch.where(codes < half, codes * 2.0, -codes.float()).to(dtype),
        lambda codes, table: (codes.short() + 0x4300).view(torch.bfloat16).to(dtype),
    ]
    return torch.randn(count).to(choices.choice([dtype, torch.float32, torch.float16])), choices.choice(ways)


def random_format(choices, dtype):
    """Returns what a format of scripts/benchmark/weight_formats.py does, and the sizes of the weight."""
    group = choices.choice([7, 16, 24, 32, 32, 32, 64, 96, 128])
    length = group * choices.randint(5, 23)
    lines = max(FEWEST_ELEMENTS // length, 256) + choices.randint(1, 40)
    packed, unpack, count = random_unpacking(choices, lines, length, group)
    table, decode = random_decoding(choices, count, dtype)
    shape = choices.choice([(lines, length // group, 1)] * 3 + [(lines, 1, 1), (1, length // group, group), ()])
    scales = torch.rand(shape).to(choices.choice([dtype, dtype, torch.float32, torch.float16]))
    has_zeros, is_transposed = choices.random() < 0.3, choices.random() < 0.3

    def weight_of(packed, table, scales):
        values = decode(unpack(packed), table).view(lines, -1, group)
        weight = ((values - scales if has_zeros else values) * scales).to(dtype).flatten(1)
        return weight.T if is_transposed else weight

    return ([packed, table, scales], weight_of), (length, lines) if is_transposed else (lines, length)
