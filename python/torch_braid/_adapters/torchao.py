"""torchao's packed int4 format asserts that its tensors are on "cpu". Its ops run on Braid's CPU target too."""

from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap


def _int4_linear(x: torch.Tensor, weight: Any, bias: torch.Tensor | None = None) -> torch.Tensor:
    scaled = x if weight.act_pre_scale is None else x * weight.act_pre_scale
    rows = scaled.reshape(-1, x.shape[-1]).contiguous()
    product = torch.ops.aten._weight_int4pack_mm_for_cpu(
        rows, weight.qdata, weight.block_size[1], weight.scale_and_zero
    )
    result = product.view(*x.shape[:-1], weight.shape[0])
    return (result if bias is None else result.add_(bias)).to(x.dtype)


def _with_int4_linear_on_braid(handle: AnyFunction) -> AnyFunction:
    def handler(function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        x, weight = arguments[:2]
        if x.device.type != "braid" or getattr(weight, "act_mapping_type", "no such weight") is not None:
            return handle(function, types, arguments, keywords)
        return _int4_linear(*arguments, **(keywords or {}))

    return handler


def adapt_packed_int4(formats: ModuleType) -> None:
    if torch.ops.braid._target() != "cpu":
        return
    packed = formats.Int4OpaqueTensor

    @wrap(packed, "from_hp")
    def quantize(quantize: AnyFunction, /, w: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
        if w.device.type != "braid":
            return quantize(w, *arguments, **keywords)
        return quantize(w.cpu(), *arguments, **keywords).to(w.device)

    for table, linear in [
        (packed._ATEN_OP_TABLE[packed], torch.ops.aten.linear.default),
        (packed._TORCH_FN_TABLE[packed], torch.nn.functional.linear),
    ]:
        table[linear] = _with_int4_linear_on_braid(table[linear])
