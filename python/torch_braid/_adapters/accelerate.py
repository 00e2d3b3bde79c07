"""Accelerate picks braid by itself. But under a launcher it would let each process train alone, and say nothing."""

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
        set_device(self)
