"""Formats of quantized KV caches, and ways to attend to them, each written in plain PyTorch as its users would.

A format is two functions. The first packs keys or values of the sizes (batch, heads, tokens, width) into tensors with
the same first three sizes, and the second unpacks those.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

NIBBLES_IN_A_GROUP = 32


def scales_for(numbers: Tensor, largest_code: float) -> Tensor:
    return numbers.abs().amax(-1, keepdim=True) / largest_code


def to_int8(numbers: Tensor) -> list[Tensor]:
    scales = scales_for(numbers, 126)
    return [(numbers / scales).round().to(torch.int8), scales]


def to_float8(numbers: Tensor) -> list[Tensor]:
    scales = scales_for(numbers, 440)
    return [(numbers / scales).to(torch.float8_e4m3fn), scales]


def from_bytes(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.to(scales.dtype) * scales


def to_nibbles(numbers: Tensor) -> list[Tensor]:
    groups = numbers.unflatten(-1, (-1, NIBBLES_IN_A_GROUP))
    scales = scales_for(groups, 7)
    low, high = ((groups / scales).round() + 8).to(torch.uint8).chunk(2, -1)
    return [low | high << 4, scales]


def from_nibbles(pairs: Tensor, scales: Tensor) -> Tensor:
    return ((torch.cat([pairs & 15, pairs >> 4], -1).to(scales.dtype) - 8) * scales).flatten(-2)


FORMATS: dict[str, tuple[Callable[[Tensor], list[Tensor]], Callable[..., Tensor]]] = {
    "int8": (to_int8, from_bytes),
    "float8": (to_float8, from_bytes),
    "nibbles": (to_nibbles, from_nibbles),
}


def with_grouped_heads(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True)


def repeated(cache: Tensor, queries: Tensor) -> Tensor:
    return cache.repeat_interleave(queries.shape[1] // cache.shape[1], 1)


def with_repeated_heads(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(queries, repeated(keys, queries), repeated(values, queries))


def by_matmul(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores = queries @ repeated(keys, queries).mT * queries.shape[-1] ** -0.5
    weights: Tensor = scores.softmax(-1)
    return weights @ repeated(values, queries)


READERS = {"grouped": with_grouped_heads, "repeated": with_repeated_heads, "matmul": by_matmul}
