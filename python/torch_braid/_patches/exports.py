"""Gives NumPy and DLPack the memory behind a braid tensor. backend/record/exports.h keeps the two coherent."""

from typing import Any

import torch
import torch.utils.dlpack

from torch_braid._wrapping import AnyFunction, wrap


def _backing(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor of the backing device that PyTorch exports, or refuses to, as it would this one."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return tensor.to(torch.ops.braid._target())
    backing: torch.Tensor = torch.ops.braid._export(tensor.detach())
    return backing.requires_grad_(tensor.requires_grad)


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


def export_backing_memory() -> None:
    if torch.ops.braid._target() == "cpu":
        wrap(torch.Tensor, "numpy")(_numpy)
    wrap(torch.Tensor, "__dlpack__")(_on_backing)
    wrap(torch.Tensor, "__dlpack_device__")(_dlpack_device)
    torch.to_dlpack = wrap(torch.utils.dlpack, "to_dlpack")(_on_backing)
