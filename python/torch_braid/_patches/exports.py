"""Gives NumPy and DLPack the memory behind a braid tensor. backend/record/exports.h keeps the two coherent."""

import ctypes
from typing import Any

import torch
import torch.utils.dlpack
from torch.utils.weak import WeakTensorKeyDictionary

from torch_braid._wrapping import AnyFunction, wrap

_TABLE_NAME = b"dlpack_exchange_api"
# For each braid tensor, the backing tensor that C code has borrowed a view of. This keeps it alive.
_borrowed = WeakTensorKeyDictionary()


def _backing(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor of the backing device that PyTorch exports, or refuses to, as it would this one."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.to(torch.ops.braid._target())
    # Inside a transform of torch.func, a tensor from outside it still has its memory.
    with torch._C._DisableFuncTorch():
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise RuntimeError("braid: a tensor inside one of torch.func's transforms has no memory to export")
        backing: torch.Tensor = torch.ops.braid._export(tensor.detach())
    backing.requires_grad = tensor.requires_grad
    return backing


def _borrowed_backing(tensor: torch.Tensor) -> torch.Tensor:
    _borrowed[tensor] = backing = _backing(tensor)
    return backing


def _is_plain_braid_tensor(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type == "braid"
        and not torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python)
    )


def _on_backing(export: AnyFunction, tensor: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return export(_backing(tensor) if _is_plain_braid_tensor(tensor) else tensor, *arguments, **keywords)


def _numpy(numpy: AnyFunction, tensor: torch.Tensor, /, **keywords: Any) -> Any:
    # Trying first costs the tensors of other devices nothing.
    try:
        return numpy(tensor, **keywords)
    except TypeError:
        if not _is_plain_braid_tensor(tensor):
            raise
    return numpy(_backing(tensor), **keywords)


def _dlpack_device(dlpack_device: AnyFunction, tensor: torch.Tensor, /) -> Any:
    if tensor.device.type != "braid":
        return dlpack_device(tensor)
    kinds = torch.utils.dlpack.DLDeviceType
    return kinds.kDLCUDA if torch.ops.braid._target() == "cuda" else kinds.kDLCPU, tensor.device.index


def _replace_exchange_table() -> None:
    """C code may take a tensor through this table of its type, and never call `__dlpack__`."""
    address, text = ctypes.c_void_p, ctypes.c_char_p
    open_capsule = ctypes.PYFUNCTYPE(address, ctypes.py_object, text)(("PyCapsule_GetPointer", ctypes.pythonapi))
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, address, text, address)(("PyCapsule_New", ctypes.pythonapi))
    original = open_capsule(torch.Tensor.__dlpack_c_exchange_api__, _TABLE_NAME)
    table = torch.ops.braid._dlpack_exchange_table(original, id(_backing), id(_borrowed_backing))
    torch.Tensor.__dlpack_c_exchange_api__ = new_capsule(table, _TABLE_NAME, None)


def _byteswap(byteswap: AnyFunction, storage: torch.UntypedStorage, /, element_size: int) -> None:
    if storage.device.type != "braid":
        byteswap(storage, element_size)
    else:
        byteswap(on_host := storage.cpu(), element_size)
        storage.copy_(on_host)


def export_backing_memory() -> None:
    _replace_exchange_table()
    wrap(torch.UntypedStorage, "_byteswap")(_byteswap)
    if torch.ops.braid._target() == "cpu":
        wrap(torch.Tensor, "numpy")(_numpy)
    wrap(torch.Tensor, "__dlpack__")(_on_backing)
    wrap(torch.Tensor, "__dlpack_device__")(_dlpack_device)
    torch.to_dlpack = wrap(torch.utils.dlpack, "to_dlpack")(_on_backing)
