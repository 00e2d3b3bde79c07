"""Gives process groups, meshes and DataParallel the braid device where they name GPUs."""

import torch
import torch.distributed as dist
from torch import nn

from torch_braid._redirect.devices import redirected_type, redirected_with_index
from torch_braid._wrapping import convert_arguments


def _backend(backend: str | None) -> str | None:
    """NCCL cannot serve the CPU target."""
    return "gloo" if backend and "nccl" in backend.lower() and torch.ops.braid._target() == "cpu" else backend


def _indices(device_ids: list[int] | None) -> list[int] | None:
    return device_ids and [redirected_with_index(index).index for index in device_ids]


def _on_braid(module: nn.Module) -> nn.Module:
    """DataParallel moves its module to the GPU, if there is just one."""
    return module.to("braid")


def redirect_distributed() -> None:
    convert_arguments(dist, "init_process_group", backend=_backend, device_id=redirected_with_index)
    convert_arguments(dist, "new_group", backend=_backend, device_id=redirected_with_index)
    convert_arguments(dist, "barrier", device_ids=_indices)
    convert_arguments(dist.DeviceMesh, "__init__", device_type=redirected_type)
    convert_arguments(nn.DataParallel, "__init__", module=_on_braid)
