"""The arguments and results of a traced function, as pytrees whose leaves are tensors and constants."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

# Values that cannot change, and that their type and repr identify.
_CONSTANTS = (
    *(type(None), type(...), numbers.Number, str, bytes, range, enum.Enum),
    *(torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format),
)


class TensorSlot:
    """Stands for a tensor among the leaves of a program's inputs or outputs."""


def flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], pytree.TreeSpec]:
    return pytree.tree_flatten((args, dict(sorted(kwargs.items()))))


def tensors_in(leaves: list[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def without_tensors(leaves: list[Any]) -> list[Any]:
    return [TensorSlot if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def with_tensors(leaves: list[Any], tensors: list[torch.Tensor]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if leaf is TensorSlot else leaf for leaf in leaves]


def check_leaves(leaves: list[Any], role: str, also: Callable[[Any], bool] = lambda leaf: False) -> None:
    for leaf in leaves:
        if not (isinstance(leaf, (torch.Tensor, *_CONSTANTS)) or also(leaf)):
            raise TypeError(
                f"braid: a traced function cannot {role} a {type(leaf).__name__}, whose contents a program would not "
                "follow. Use tensors and constants, in tuples, lists, dicts or types registered with "
                "torch.utils._pytree"
            )


def is_same_leaf(traced: Any, given: Any) -> bool:
    if traced is given:
        return True
    return type(traced) is type(given) and isinstance(traced, _CONSTANTS) and repr(traced) == repr(given)
