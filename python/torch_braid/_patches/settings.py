"""Runs pending work before PyTorch's process-wide flags change.

An op obeys the flags of its call. Were it still pending when they changed, its flush would have to put the old ones
back while it ran, and every other thread would see them. PyTorch has no hook for a change, so its setters are wrapped.
"""

from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap

# Those of torch._C that set a flag in backend/target/settings.h.
_SETTERS = (
    "_set_default_dtype",
    "_set_default_tensor_type",
    "_set_deterministic_algorithms",
    "_set_float32_matmul_precision",
    "_set_fp32_precision_setter",
    "_set_cublas_allow_tf32",
    "_set_cublas_allow_fp16_accumulation",
    "_set_cublas_allow_fp16_reduced_precision_reduction",
    "_set_cublas_allow_bf16_reduced_precision_reduction",
    "_set_cudnn_enabled",
    "_set_cudnn_benchmark",
    "_set_cudnn_deterministic",
    "_set_cudnn_allow_tf32",
    "_set_mkldnn_enabled",
)


def _flush_and_set(setter: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
    torch.ops.braid._flush_for_settings()
    return setter(*arguments, **keywords)


def flush_before_settings_change() -> None:
    wrappers = {}
    for name in _SETTERS:
        setter = getattr(torch._C, name)
        wrappers[setter] = wrap(torch._C, name)(_flush_and_set)
    # The properties of these modules took their setters when torch was imported.
    for backend in (torch.backends.cudnn, torch.backends.mkldnn):
        for flag in vars(type(backend)).values():
            if isinstance(flag, torch.backends.ContextProp):
                flag.setter = wrappers.get(flag.setter, flag.setter)
