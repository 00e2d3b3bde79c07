"""On the CPU target, makes torch.autocast("cpu") cast braid tensors too, as it did before the model was moved.

An enclosing torch.autocast("braid") decides alone. Code that restores the state of both devices, as activation
checkpointing does, enters the device's context first, and so gets back exactly what it saved.
"""

import threading
from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap


class _Thread(threading.local):
    # Class attributes until the thread changes them.
    open_braid_contexts = 0
    follows_host = False


_thread = _Thread()
_is_extended = True


def keep_host_autocast_to_the_host() -> None:
    """For a script whose braid tensors stand for CUDA's, which autocast("cpu") would not have cast."""
    global _is_extended
    _is_extended = False


def _braid_decides() -> bool:
    is_switched_on_by_name = torch.is_autocast_enabled("braid") and not _thread.follows_host
    return _thread.open_braid_contexts > 0 or is_switched_on_by_name


def _set_braid_state(follows_host: bool, enabled: bool, dtype: torch.dtype) -> None:
    _thread.follows_host = follows_host
    torch.set_autocast_enabled("braid", enabled)
    torch.set_autocast_dtype("braid", dtype)


def _enter(enter: AnyFunction, context: Any, /) -> Any:
    context._braid_state_before = None
    if context.device == "braid":
        _thread.open_braid_contexts += 1
    elif context.device == "cpu" and _is_extended and not _braid_decides():
        before = _thread.follows_host, torch.is_autocast_enabled("braid"), torch.get_autocast_dtype("braid")
        context._braid_state_before = before
        _set_braid_state(True, context._enabled, context.fast_dtype)
    return enter(context)


def _leave(leave: AnyFunction, context: Any, /, *exception: Any) -> Any:
    if context.device == "braid":
        _thread.open_braid_contexts -= 1
    elif getattr(context, "_braid_state_before", None) is not None:  # it may have begun before Braid was imported
        _set_braid_state(*context._braid_state_before)
    return leave(context, *exception)


def _cast_inputs(cast: AnyFunction, value: Any, device_type: str, dtype: torch.dtype) -> Any:
    """custom_fwd casts the inputs of its own device, and then switches autocast off."""
    if device_type == "cpu" and isinstance(value, torch.Tensor) and value.device.type == "braid":
        device_type = "braid" if _thread.follows_host and _thread.open_braid_contexts == 0 else "cpu"
    return cast(value, device_type, dtype)


def _hide_from_dynamo(_: ModuleType) -> None:
    """After a graph break Dynamo would compile the wrappers, which unlike PyTorch's own methods it does not skip."""
    for name in ("__enter__", "__exit__"):
        setattr(torch.amp.autocast, name, torch.compiler.disable(getattr(torch.amp.autocast, name)))


def extend_host_autocast() -> None:
    if torch.ops.braid._target() == "cpu":
        wrap(torch.amp.autocast, "__enter__")(_enter)
        wrap(torch.amp.autocast, "__exit__")(_leave)
        wrap(torch.amp.autocast_mode, "_cast")(_cast_inputs)
        torch.get_device_module("braid")._when_imported("torch._dynamo", _hide_from_dynamo)
