"""Applies CUDA's autocast and GradScaler to braid."""

import functools
from typing import Any

import torch

from torch_braid._patches.autocast import set_default_autocast_dtype
from torch_braid._patches.host_autocast import keep_host_autocast_to_the_host
from torch_braid._redirect.devices import is_asked_by_pytorch, redirected_type
from torch_braid._wrapping import AnyFunction, convert_arguments, wrap


def _ask(query: AnyFunction, /, device_type: str | None = None) -> Any:
    if is_asked_by_pytorch():
        return query() if device_type is None else query(device_type)
    return query(redirected_type(device_type or "cuda"))


def _set(setter: AnyFunction, /, *arguments: Any, **keywords: Any) -> None:
    """The device comes first, and may be left out."""
    *named, value = *arguments, *(keywords[key] for key in ("device_type", "enabled", "dtype") if key in keywords)
    device_type = named[0] if named else "cuda"
    setter(device_type if is_asked_by_pytorch() else redirected_type(device_type), value)


def _leave_autocast_by_either_name() -> None:
    """A script that finds its tensor's device is not "cuda" may disable autocast for "cpu" instead."""

    @wrap(torch.amp.autocast, "__init__")
    def initialize(initialize: AnyFunction, self: Any, /, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        if self.device == "cpu" and not self._enabled and not is_asked_by_pytorch():
            self._braid_states = []

    @wrap(torch.amp.autocast, "__enter__")
    def enter(enter: AnyFunction, self: Any, /) -> Any:
        if hasattr(self, "_braid_states"):
            self._braid_states.append(torch.is_autocast_enabled("braid"))
            torch.set_autocast_enabled("braid", False)
        return enter(self)

    @wrap(torch.amp.autocast, "__exit__")
    def leave(leave: AnyFunction, self: Any, /, *exception: Any) -> Any:
        if hasattr(self, "_braid_states"):
            torch.set_autocast_enabled("braid", self._braid_states.pop())
        return leave(self, *exception)


def redirect_mixed_precision() -> None:
    # A script for CUDA expects float16 unless it asks for bfloat16, which NumPy could not take.
    set_default_autocast_dtype(torch.get_autocast_dtype("cuda"))
    convert_arguments(torch.amp.autocast, "__init__", device_type=redirected_type)
    keep_host_autocast_to_the_host()
    _leave_autocast_by_either_name()
    convert_arguments(torch.amp.GradScaler, "__init__", device=redirected_type)
    convert_arguments(torch.amp, "custom_fwd", device_type=redirected_type)
    convert_arguments(torch.amp, "custom_bwd", device_type=redirected_type)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        wrap(torch, name)(_ask)
    for name in ("set_autocast_enabled", "set_autocast_dtype"):
        wrap(torch, name)(_set)
    torch.get_autocast_gpu_dtype = functools.partial(torch.get_autocast_dtype, "braid")
    torch.set_autocast_gpu_dtype = functools.partial(torch.set_autocast_dtype, "braid")  # type: ignore[attr-defined]
