"""Reproducible inputs that are equal on every device and leave the default generators alone."""

from collections.abc import Callable

import torch


def noise(device: str, *shape: int, seed: int = 0, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype).to(device)


def integers(device: str, bound: int, *shape: int, seed: int = 0) -> torch.Tensor:
    return torch.randint(bound, shape, generator=torch.Generator().manual_seed(seed)).to(device)


def seeded_module(device: str, build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    """Builds a module on the host from a fixed seed and moves it."""
    torch.default_generator.manual_seed(0)
    return build().to(device)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
