"""Replaces torch.cuda's functions with torch.braid's, for every caller but PyTorch itself."""

import functools
import sys
from types import ModuleType
from typing import Any, NoReturn

import torch

from torch_braid._redirect.devices import is_asked_by_pytorch, redirected
from torch_braid._wrapping import class_like

_braid = torch.get_device_module("braid")

_AS_THEY_ARE = (
    "current_device", "current_stream", "default_stream", "device", "device_count", "empty_cache", "get_rng_state",
    "get_rng_state_all", "initial_seed", "is_available", "is_bf16_supported", "is_initialized", "manual_seed",
    "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_rng_state_all", "set_stream", "stream", "synchronize",
    "get_device_capability", "get_device_name", "get_device_properties", "mem_get_info",
)  # fmt: skip
# torch.braid's own would refuse a device named "cuda".
_OF_MEMORY = (
    "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved", "memory_stats",
    "reset_accumulated_memory_stats", "reset_peak_memory_stats",
)  # fmt: skip
_OLD_NAMES = {
    "max_memory_cached": "max_memory_reserved",
    "memory_cached": "memory_reserved",
    "reset_max_memory_allocated": "reset_peak_memory_stats",
    "reset_max_memory_cached": "reset_peak_memory_stats",
}
_LEGACY_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


def _for_any_device(name: str, device: Any = None) -> Any:
    return getattr(_braid, name)()


def _set_device(device: Any) -> None:
    redirected(device)


def _new_stream(device: Any = None, priority: int = 0) -> torch.Stream:
    return torch.Stream("braid", priority=priority)


def _new_event(enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> torch.Event:
    return torch.Event("braid", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)


def _legacy_type(name: str) -> type:
    """Return what stands for a type such as torch.cuda.FloatTensor."""
    host_type = getattr(torch, name)

    def construct(*arguments: Any, device: Any = None) -> Any:
        return host_type(*arguments).to("braid")

    def is_braid_tensor_of_dtype(value: Any) -> bool:
        is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
        return is_dense and value.device.type == "braid" and value.dtype == host_type.dtype

    return class_like(f"torch.cuda.{name}", getattr(torch.cuda, name), construct, is_braid_tensor_of_dtype)


def _memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name}: {getattr(_braid, name)()} bytes" for name in _OF_MEMORY if name.endswith("ed"))


def _refuse_graphs(*arguments: Any, **keywords: Any) -> NoReturn:
    raise NotImplementedError(
        "braid: a CUDA graph of your own would miss the ops that Braid defers. Call the code directly: on a GPU, Braid "
        "captures and replays it by itself"
    )


def _replacements() -> dict[str, Any]:
    names = {name: getattr(_braid, name) for name in _AS_THEY_ARE}
    names |= {name: functools.partial(_for_any_device, name) for name in _OF_MEMORY}
    names |= {old: names[new] for old, new in _OLD_NAMES.items()}
    names |= {f"{kind}Tensor": _legacy_type(f"{kind}Tensor") for kind in _LEGACY_TYPES}
    if _braid.target() == "cpu":
        names["set_per_process_memory_fraction"] = lambda fraction, device=None: None
    return names | {
        "default_generators": (_braid._generator(),) * _braid.device_count(),
        "init": _braid._lazy_init,
        "ipc_collect": lambda: None,
        "is_current_stream_capturing": lambda: False,
        "memory_summary": _memory_summary,
        "set_device": _set_device,
        "Stream": class_like("torch.cuda.Stream", torch.Stream, _new_stream),
        "Event": class_like("torch.cuda.Event", torch.Event, _new_event),
        "CUDAGraph": class_like("torch.cuda.CUDAGraph", torch.cuda.CUDAGraph, _refuse_graphs),
        "make_graphed_callables": _refuse_graphs,
    }


class _ByCaller:
    """An attribute of a module that PyTorch sees as it was, and others as its replacement.

    Any other value that is assigned, as a mock is, shows to everyone. Assigning either of the two undoes that.
    """

    def __init__(self, name: str, original: Any, replacement: Any) -> None:
        self._name, self._original, self._replacement = name, original, replacement

    def __get__(self, module: ModuleType, owner: type) -> Any:
        if self._name not in vars(module):
            raise AttributeError(self._name)
        value = vars(module)[self._name]
        return self._replacement if value is self._original and not is_asked_by_pytorch() else value

    def __set__(self, module: ModuleType, value: Any) -> None:
        if self._name == "default_generators" and is_asked_by_pytorch():
            self._original = value  # CUDA fills it in when it starts
        vars(module)[self._name] = self._original if value is self._replacement else value

    def __delete__(self, module: ModuleType) -> None:
        del vars(module)[self._name]


def redirect_cuda_module() -> None:
    replacements = _replacements()
    for module in map(sys.modules.__getitem__, ("torch.cuda", "torch.cuda.memory", "torch.cuda.random")):
        names = replacements.keys() & vars(module).keys()
        attributes = {name: _ByCaller(name, vars(module)[name], replacements[name]) for name in names}
        module.__class__ = type("RedirectedModule", (ModuleType,), attributes)
