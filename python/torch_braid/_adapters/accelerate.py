"""Accelerate may choose from a fixed list of devices. Under a launcher each process would train alone, unannounced."""

import os
from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap


def adapt_state(state: ModuleType) -> None:
    kinds = state.DistributedType

    @wrap(state.PartialState, "_prepare_backend")
    def prepare_backend(prepare: AnyFunction, self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        backend, kind = prepare(self, *arguments, **keywords)
        is_launched = int(os.environ.get("LOCAL_RANK", -1)) != -1
        if self._cpu or kind != kinds.NO or not is_launched:
            return backend, kind
        return backend or torch.distributed.Backend.default_device_backend_map["braid"], kinds.MULTI_GPU

    @wrap(state.PartialState, "set_device")
    def set_device(set_device: AnyFunction, self: Any, /) -> None:
        if self.device is None and self.distributed_type == kinds.MULTI_GPU:
            self.device = torch.device("braid", self.local_process_index % torch.accelerator.device_count())
            torch.accelerator.set_device_index(self.device)
        elif self.device is None and self.distributed_type == kinds.NO and not self._cpu:
            self.device = torch.device("braid")
        set_device(self)

    @wrap(state.PartialState, "wait_for_everyone")
    def wait_for_everyone(wait: AnyFunction, self: Any, /) -> None:
        """Accelerate names the device by the local rank, but on the CPU target every rank has braid:0."""
        if self.distributed_type != kinds.NO and self.device.type == "braid":
            torch.distributed.barrier(device_ids=[torch.accelerator.current_device_index()])
        else:
            wait(self)
