"""Makes process groups as if the backing device were the accelerator, and lets them serve the braid device too.

The collectives themselves are in register/device/distributed.cpp.
"""

import inspect
from typing import Any

import torch
import torch.distributed as dist

from torch_braid._wrapping import AnyFunction, wrap


def _backend_for(backend: str, target: str) -> str:
    if backend == dist.Backend.UNDEFINED:
        return dist.Backend.default_device_backend_map[target]
    if "braid:" not in backend:
        return backend
    names = dict(pair.split(":", 1) for pair in backend.split(","))
    names[target] = names.pop("braid")
    return ",".join(f"{device}:{name}" for device, name in names.items())


def _bind_to(device: torch.device, target: str) -> torch.device | None:
    torch.accelerator.set_device_index(device)
    return torch.device("cuda", device.index) if target == "cuda" else None


def _serve_braid(group: dist.ProcessGroup, backend: Any, target: str) -> None:
    """Batched point-to-point calls and coalescing ask the group for the backend of their tensors' device."""
    if torch.device(target) not in group._device_types:
        return
    name = dist.BackendConfig(backend).get_device_backend_map()[target]
    kind = dist.Backend.backend_type_map[name]
    group._register_backend(torch.device("braid"), kind, group._get_backend(torch.device(target)))


def extend_process_groups() -> None:
    target = torch.ops.braid._target()
    defaults = dist.Backend.default_device_backend_map
    defaults["braid"] = defaults[target]

    # PyTorch has no hook for a new group, and makes every one through this function.
    @wrap(dist.distributed_c10d, "_new_process_group_helper")
    def make_for_backing_device(make_group: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(make_group).bind(*arguments, **keywords)
        backend = call.arguments["backend"] = _backend_for(call.arguments["backend"], target)
        device = call.arguments.get("device_id")
        if device is not None and device.type == "braid":
            call.arguments["device_id"] = _bind_to(device, target)
        group, store = make_group(*call.args, **call.kwargs)
        if isinstance(group, dist.ProcessGroup):
            _serve_braid(group, backend, target)
        return group, store
