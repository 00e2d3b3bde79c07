"""Fits DataParallel and DistributedDataParallel to a process with one braid device."""

import itertools
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

from torch_braid._wrapping import AnyFunction, wrap


def _is_on_braid(module: nn.Module) -> bool:
    first = next(itertools.chain(module.parameters(), module.buffers()), None)
    return first is not None and first.device.type == "braid"


def _initialize(initialize: AnyFunction, self: Any, /, module: nn.Module, *arguments: Any, **keywords: Any) -> None:
    """PyTorch would move a host model to braid, or a braid one to "cuda", and then scatter with CUDA's own ops."""
    if torch._utils._get_available_device_type() != "braid" and not _is_on_braid(module):
        initialize(self, module, *arguments, **keywords)
        return
    # This is what it does on a machine with no accelerator.
    nn.Module.__init__(self)
    self.module, self.device_ids = module, []


def _forward(forward: AnyFunction, self: Any, /, *inputs: Any, **keywords: Any) -> Any:
    """Callers count on DataParallel to move their inputs."""
    if _is_on_braid(self.module):
        inputs, keywords = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to("braid"), (inputs, keywords))
    return forward(self, *inputs, **keywords)


def _initialize_distributed(
    initialize: AnyFunction,
    self: nn.Module,
    /,
    module: nn.Module,
    device_ids: Any = None,
    output_device: Any = None,
    *arguments: Any,
    **keywords: Any,
) -> None:
    """Callers name the device by their local rank, and on the CPU target every rank has braid:0."""
    if device_ids and len(device_ids) == 1 and _is_on_braid(module):
        output_device = next(module.parameters()).device
        device_ids = [output_device]
    initialize(self, module, device_ids, output_device, *arguments, **keywords)


def keep_replicas_on_one_device() -> None:
    wrap(nn.DataParallel, "__init__")(_initialize)
    wrap(nn.DataParallel, "forward")(_forward)
    wrap(nn.parallel.DistributedDataParallel, "__init__")(_initialize_distributed)
