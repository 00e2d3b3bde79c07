"""Gives autocast on braid the backing device's defaults. PyTorch starts each thread with float16 for the device."""

import threading
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap


class _Thread(threading.local):
    # A class attribute until the thread has been given its dtype.
    has_dtype = False


_thread = _Thread()
_default_dtype = torch.bfloat16


def set_default_autocast_dtype(dtype: torch.dtype) -> None:
    """For this thread, and for those that have yet to use autocast."""
    global _default_dtype
    _default_dtype = dtype
    _thread.has_dtype = True
    torch._C.set_autocast_dtype("braid", dtype)


def _with_default_dtype(function: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
    if not torch.compiler.is_compiling() and not _thread.has_dtype:
        _thread.has_dtype = True
        # If autocast is already on, autograd has copied another thread's state here, which must be kept.
        if not torch._C.is_autocast_enabled("braid"):
            torch._C.set_autocast_dtype("braid", _default_dtype)
    return function(*arguments, **keywords)


def _is_enabled_on_a_gpu(is_enabled: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
    """Called with no device, it asks about CUDA. Transformer layers do so before a fast path that ignores autocast."""
    return is_enabled(*arguments, **keywords) or (not arguments and not keywords and is_enabled("braid"))


def give_autocast_its_defaults() -> None:
    target = torch.ops.braid._target()
    set_default_autocast_dtype(torch.get_autocast_dtype(target))
    if target == "cuda":
        wrap(torch, "is_autocast_enabled")(_is_enabled_on_a_gpu)
    else:
        for name in ("get_autocast_dtype", "set_autocast_dtype", "set_autocast_enabled"):
            wrap(torch, name)(_with_default_dtype)
