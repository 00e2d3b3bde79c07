"""Lets flex_attention, torch.cond and their kin take braid tensors. Python dispatches them, by lists of devices."""

from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap

_AUTOCAST = torch._C.DispatchKey.AutocastPrivateUse1  # type: ignore[attr-defined]


def _accept_braid(attention: ModuleType) -> None:
    @wrap(attention, "_validate_device")
    def validate(validate_device: AnyFunction, query: torch.Tensor, /, *others: Any) -> None:
        if query.device.type != "braid":
            validate_device(query, *others)


def _autocast_attention(operators: ModuleType) -> None:
    flex_attention = operators.flex_attention
    if _AUTOCAST in flex_attention.py_kernels:
        return  # Later releases of torch have a rule of their own.
    host_rule = flex_attention.py_kernels[torch._C.DispatchKey.AutocastCPU]

    # That rule casts for the query's device, but switches autocast off only for the CPU and CUDA.
    @flex_attention.py_impl(_AUTOCAST)
    def rule(*arguments: Any, **keywords: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
            return host_rule(*arguments, **keywords)


def admit_to_higher_order_ops() -> None:
    torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(_AUTOCAST)
    for operator in torch._ops._higher_order_ops.values():
        operator.fallthrough(_AUTOCAST)
    when_imported = torch.get_device_module("braid")._when_imported
    when_imported("torch.nn.attention.flex_attention", _accept_braid)
    when_imported("torch._higher_order_ops.flex_attention", _autocast_attention)
