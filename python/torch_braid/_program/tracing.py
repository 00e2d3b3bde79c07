"""Runs a function once under a capture, and keeps what it did."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_braid._program.closure import Closure
from torch_braid._program.leaf_access import LeafAccess
from torch_braid._program.pytrees import check_leaves, flatten_call, tensors_in, with_tensors, without_tensors
from torch_braid._program.side_effects import SideEffects
from torch_braid._program.watch import Watch


@dataclass(frozen=True)
class Recording:
    """What one run of a function did."""

    # A Capsule of the C++ ProgramHandle, whose inputs and outputs are the tensors among the leaves of the pytrees.
    handle: Any
    # The pytree of the result. A leaf is `TensorSlot` or the value that was traced.
    output_leaves: list[Any]
    output_spec: pytree.TreeSpec
    watch: Watch
    side_effects: SideEffects


def _check_arguments_unchanged(
    args: tuple[Any, ...], kwargs: dict[str, Any], leaves_before: list[Any], spec_before: pytree.TreeSpec
) -> None:
    leaves, spec = flatten_call(args, kwargs)
    if spec != spec_before or any(old is not new for old, new in zip(leaves_before, leaves, strict=True)):
        raise RuntimeError(
            "braid: this function cannot be traced, because it changes a list or dict among its arguments. "
            "Return the new values instead"
        )


def record(
    fn: Callable[..., Any], roots: dict[str, object], leaves: list[Any], spec: pytree.TreeSpec
) -> tuple[Recording, Any]:
    """Call `fn` with the pytree of `(args, kwargs)`. Return the recording and the result."""
    closure = Closure(roots)
    known = [tensor for tensor in closure.tensors if type(tensor) in (torch.Tensor, torch.nn.Parameter)]
    # A function mode turns off the fast paths of attention, so a function that only infers gets none.
    sees_leaves = "backward" in closure.names
    side_effects = SideEffects(closure)
    with torch.no_grad():
        capture, stand_ins = torch.ops.braid._begin_capture(tensors_in(leaves), True)
        given = with_tensors(without_tensors(leaves), stand_ins)
        try:
            torch.ops.braid._watch_leaves(capture, [tensor for tensor in known if tensor.requires_grad], sees_leaves)
            args, kwargs = spec.unflatten(given)
            with LeafAccess(capture) if sees_leaves else contextlib.nullcontext():
                result = fn(*args, **kwargs)
        finally:
            torch.ops.braid._stop_capture(capture)
        _check_arguments_unchanged(args, kwargs, given, spec)
        outputs, output_spec = pytree.tree_flatten(result)
        check_leaves(outputs, "return")
        handle, used, followed, without_gradient = torch.ops.braid._finish_capture(capture, tensors_in(outputs), known)

    later = Closure(roots)
    side_effects.find(later)
    watch = Watch(closure, later, used, followed, without_gradient, runs_backward=sees_leaves or bool(followed))
    # The function got aliases of its inputs, and the caller expects its own tensors back.
    originals = {id(alias): tensor for alias, tensor in zip(stand_ins, tensors_in(leaves), strict=True)}
    result = output_spec.unflatten([originals.get(id(leaf), leaf) for leaf in outputs])
    return Recording(handle, without_tensors(outputs), output_spec, watch, side_effects), result
