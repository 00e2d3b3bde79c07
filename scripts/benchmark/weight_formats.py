"""Formats of quantized weights, each written in plain PyTorch as its users would.

A format takes the sizes of a linear layer, a group size and a dtype. It returns random packed tensors, and the function
that makes the layer's weight from them.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Packed = tuple[list[Tensor], Callable[..., Tensor]]
Format = Callable[[int, int, int, torch.dtype], Packed]
FORMATS: dict[str, Format] = {}


def weight_format(function: Format) -> Format:
    FORMATS[function.__name__] = function
    return function


def random_bytes(*sizes: int) -> Tensor:
    return torch.randint(256, sizes, dtype=torch.uint8)


def random_words(*sizes: int) -> Tensor:
    return torch.randint(-(2**31), 2**31, sizes, dtype=torch.int32)


def random_scales(*sizes: int, dtype: torch.dtype) -> Tensor:
    return (0.005 + 0.01 * torch.rand(sizes)).to(dtype)


@weight_format
def int8(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    """Its scales would be applied to the product."""
    return [random_bytes(outputs, inputs).view(torch.int8)], lambda codes: codes.to(dtype)


@weight_format
def int8_in_groups(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    codes = random_bytes(outputs, inputs // group, group).view(torch.int8)
    scales = random_scales(outputs, inputs // group, 1, dtype=dtype)
    return [codes, scales], lambda codes, scales: (codes * scales).flatten(1)


@weight_format
def float8_by_row(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    codes = torch.randn(outputs, inputs).to(torch.float8_e4m3fn)
    return [codes, random_scales(outputs, 1, dtype=dtype)], lambda codes, scales: codes.to(dtype) * scales


@weight_format
def float8_e5m2(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    return [torch.randn(outputs, inputs).to(torch.float8_e5m2)], lambda codes: codes.to(dtype)


@weight_format
def nibbles_in_halves(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    def weight(pairs: Tensor, scales: Tensor) -> Tensor:
        return ((torch.cat([pairs & 15, pairs >> 4], -1).to(dtype) - 8) * scales).flatten(1)

    groups = inputs // group
    return [random_bytes(outputs, groups, group // 2), random_scales(outputs, groups, 1, dtype=dtype)], weight


@weight_format
def nibbles_with_zeros(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    def weight(pairs: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
        codes = torch.empty(outputs, inputs, dtype=dtype, device=pairs.device)
        codes[:, 0::2], codes[:, 1::2] = pairs // 16, pairs % 16
        return codes.view(outputs, -1, group).sub_(zeros).mul_(scales).view(outputs, inputs)

    scales = random_scales(outputs, inputs // group, 1, dtype=dtype)
    return [random_bytes(outputs, inputs // 2), scales, 7 + 100 * scales], weight


@weight_format
def codebook(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    def weight(pairs: Tensor, values: Tensor, scales: Tensor) -> Tensor:
        codes = torch.stack([pairs >> 4, pairs & 15], -1).view(-1, group)
        return (values[codes.long()] * scales).to(dtype).view(outputs, inputs)

    scales = random_scales(outputs * inputs // group, 1, dtype=torch.float32)
    return [random_bytes(outputs * inputs // 2), torch.randn(16), scales], weight


@weight_format
def words_of_eight(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    def weight(words: Tensor, scales: Tensor) -> Tensor:
        codes = words[..., None] >> torch.arange(0, 32, 4, device=words.device) & 15
        return ((codes.view(outputs, -1, group) - 8).to(dtype) * scales).flatten(1)

    return [random_words(outputs, inputs // 8), random_scales(outputs, inputs // group, 1, dtype=dtype)], weight


@weight_format
def words_down_columns(outputs: int, inputs: int, group: int, dtype: torch.dtype) -> Packed:
    """It is stored transposed, and its zeros are packed too."""

    def weight(words: Tensor, zeros: Tensor, scales: Tensor, shifts: Tensor) -> Tensor:
        codes = (words[:, None] >> shifts[:, None] & 15).view(-1, group, outputs)
        zeros = (zeros[..., None] >> shifts & 15).view(-1, 1, outputs)
        return ((codes - zeros) * scales).view(inputs, outputs).T

    groups, shifts = inputs // group, torch.arange(0, 32, 4, dtype=torch.int32)
    scales = random_scales(groups, 1, outputs, dtype=dtype)
    return [random_words(inputs // 8, outputs), random_words(groups, outputs // 8), scales, shifts], weight
