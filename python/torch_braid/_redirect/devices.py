"""What a device that a CUDA script names stands for."""

import sys
from typing import Any

import torch

_IS_CUDA_TARGET = torch.ops.braid._target() == "cuda"
_BRAID = torch.device("braid")
_ACCELERATORS = ("cuda", "braid")


def _is_on_backing_tensors() -> bool:
    """On the CUDA target a custom op is given plain "cuda" tensors, and must be able to make more."""
    return _IS_CUDA_TARGET and not torch.compiler.is_compiling() and torch.ops.braid._is_inside_custom_op()


def redirected(device: Any) -> Any:
    """Return braid for a GPU's name or index, and anything else as it is. An index chooses the process's GPU."""
    if isinstance(device, str) and device.startswith(_ACCELERATORS):
        device = torch.device(device)
    if type(device) is int:
        index = device
    elif isinstance(device, torch.device) and device.type in _ACCELERATORS:
        index = device.index
    else:
        return device
    if _is_on_backing_tensors():
        return device
    if _IS_CUDA_TARGET and index is not None and index != torch.accelerator.current_device_index():
        torch.accelerator.set_device_index(index)
    return _BRAID


def redirected_with_index(device: Any) -> Any:
    """The same, but braid comes with the index of the process's device."""
    if getattr(redirected(device), "type", None) != "braid":
        return device
    return torch.device("braid", torch.accelerator.current_device_index())


def redirected_type(device_type: Any) -> Any:
    return "braid" if device_type == "cuda" and not _is_on_backing_tensors() else device_type


def is_asked_by_pytorch() -> bool:
    """Whether the code that has reached a replacement is PyTorch's or Braid's.

    Such code goes on to call CUDA itself, so it needs the real answer. Dynamo's graphs count as the script's code.
    """
    frame: Any = sys._getframe(1).f_back
    while frame is not None and frame.f_globals.get("__name__") == "torch_braid._wrapping":
        frame = frame.f_back
    if frame is None or frame.f_code.co_name == "_enter_autocast":
        return False
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "torch_braid")
