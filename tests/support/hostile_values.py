"""Kinds of data on which a careless formula goes wrong, each made from normal noise in float64."""

import math
from collections.abc import Callable

import torch


def with_some(noise: torch.Tensor, value: float, beyond: float) -> torch.Tensor:
    return noise.masked_fill(noise.flip(-1) > beyond, value)


KINDS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "ordinary": lambda noise: noise,
    "saturating": lambda noise: noise * 60,
    "offset": lambda noise: noise + 1e4,
    "constant": lambda noise: torch.full_like(noise, 1234.567),
    "tenths": lambda noise: torch.full_like(noise, 0.1),
    # Their squares do not fit float32.
    "huge": lambda noise: (noise + 3) * 1e20,
    "tiny": lambda noise: (noise + 3) * 1e-25,
    "tied": lambda noise: noise.round(),
    "outliers": lambda noise: with_some(noise, 1e6, beyond=3),
    "masked": lambda noise: with_some(noise, -math.inf, beyond=0),
    "infinite": lambda noise: with_some(with_some(noise, -math.inf, beyond=3), math.inf, beyond=3.3),
    "nan": lambda noise: with_some(noise, math.nan, beyond=3.3),
}


def hostile(kind: str, shape: tuple[int, ...], dtype: torch.dtype, seed: int = 0) -> torch.Tensor:
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).double()
    return KINDS[kind](noise).to(dtype)
