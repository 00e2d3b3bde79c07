"""Applies CUDA's autocast and GradScaler to braid."""

from typing import Any

import torch

from torch_braid._redirect.devices import is_asked_by_pytorch, redirected_type
from torch_braid._wrapping import convert_arguments


def _redirect_query(name: str) -> None:
    query = getattr(torch, name)

    def ask(device_type: str = "cuda") -> Any:
        return query(device_type if is_asked_by_pytorch() else redirected_type(device_type))

    setattr(torch, name, ask)


def redirect_mixed_precision() -> None:
    # A script for CUDA expects float16 unless it asks for bfloat16, which NumPy could not take.
    torch.set_autocast_dtype("braid", torch.get_autocast_dtype("cuda"))
    convert_arguments(torch.amp.autocast, "__init__", device_type=redirected_type)
    convert_arguments(torch.amp.GradScaler, "__init__", device=redirected_type)
    convert_arguments(torch.amp, "custom_fwd", device_type=redirected_type)
    convert_arguments(torch.amp, "custom_bwd", device_type=redirected_type)
    _redirect_query("is_autocast_enabled")
    _redirect_query("get_autocast_dtype")
    torch.get_autocast_gpu_dtype = lambda: torch.get_autocast_dtype("braid")
