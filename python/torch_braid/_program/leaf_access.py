"""Tells a capture what a traced function does with `.grad` and `requires_grad`, which no op shows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_GRAD, _REQUIRES_GRAD = (vars(torch._C.TensorBase)[name] for name in ("grad", "requires_grad"))
_ACCESSES = {
    _GRAD.__get__: "read",
    _GRAD.__set__: "clear",
    _GRAD.__delete__: "clear",
    _REQUIRES_GRAD.__set__: "requires_grad",
    torch.Tensor.requires_grad_: "requires_grad",
}


def _is_in_zero_grad() -> bool:
    """If `.grad` is None, zero_grad merely reads it, so only the Python stack shows that it was called."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name in ("_is_in_zero_grad", "__torch_function__", "handle_torch_function"):
        frame = frame.f_back
    return bool(frame.f_code.co_name == "zero_grad")


class LeafAccess(TorchFunctionMode):
    """While it is entered, each access to `.grad` or `requires_grad` is reported to the capture."""

    def __init__(self, capture: Any) -> None:
        super().__init__()
        self._capture = capture

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not torch.compiler.is_compiling() and (access := _ACCESSES.get(func)):
            torch.ops.braid._note_leaf(self._capture, args[0], "clear" if _is_in_zero_grad() else access)
        return func(*args, **(kwargs or {}))
