"""torch.braid.trace: runs a function once under a capture, and makes a program of what it did."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_braid._program.closure import Closure
from torch_braid._program.leaf_access import LeafAccess
from torch_braid._program.program import Program
from torch_braid._program.pytrees import check_leaves, flatten_call, tensors_in, with_tensors, without_tensors
from torch_braid._program.side_effects import random_states, state_changed_by_trace
from torch_braid._program.watch import Watch


def _is_function_or_generator(leaf: Any) -> bool:
    return callable(leaf) or isinstance(leaf, torch.Generator)


def _check_arguments_unchanged(
    args: tuple[Any, ...], kwargs: dict[str, Any], leaves_before: list[Any], spec_before: pytree.TreeSpec
) -> None:
    leaves, spec = flatten_call(args, kwargs)
    if spec != spec_before or any(old is not new for old, new in zip(leaves_before, leaves, strict=True)):
        raise RuntimeError(
            "braid: this function cannot be traced, because it changes a list or dict among its arguments. "
            "Return the new values instead"
        )


def trace(fn: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Program:
    """Run `fn(*inputs, **keywords)` once, without autograd, and return a program that repeats its ops.

    The program takes tensors with the same dtypes, sizes and strides, and the same other arguments. It sees later
    updates to parameters and to other braid tensors that `fn` used, and updates `.grad` if `fn` runs backward. Whatever
    it could not repeat, such as a read of a value, raises an error here.
    """
    leaves, spec = flatten_call(inputs, keywords)
    check_leaves(leaves, "take", also=_is_function_or_generator)
    input_leaves = without_tensors(leaves)
    fn_name = "self" if isinstance(fn, torch.nn.Module) else "fn"
    closure = Closure({fn_name: fn, "arguments": input_leaves})
    known = [tensor for tensor in closure.tensors if type(tensor) in (torch.Tensor, torch.nn.Parameter)]
    # A function mode turns off the fast paths of attention, so a function that only infers gets none.
    sees_leaves = "backward" in closure.names
    host_random = random_states()
    with torch.no_grad():
        capture, stand_ins = torch.ops.braid._begin_capture(tensors_in(leaves), True)
        try:
            torch.ops.braid._watch_leaves(capture, [tensor for tensor in known if tensor.requires_grad], sees_leaves)
            args, kwargs = spec.unflatten(with_tensors(input_leaves, stand_ins))
            with LeafAccess(capture) if sees_leaves else contextlib.nullcontext():
                result = fn(*args, **kwargs)
        finally:
            torch.ops.braid._stop_capture(capture)
        _check_arguments_unchanged(args, kwargs, with_tensors(input_leaves, stand_ins), spec)
        outputs, output_spec = pytree.tree_flatten(result)
        check_leaves(outputs, "return")
        handle, used, followed = torch.ops.braid._finish_capture(capture, tensors_in(outputs), known)
    later = Closure(closure.roots)
    watch = Watch(closure, later, used, followed, runs_backward=sees_leaves or bool(followed))
    changes = list(state_changed_by_trace(closure, later))
    if random_states()[: len(host_random)] != host_random:
        changes.append("drew random numbers in Python or NumPy, and its program will use the same ones at each call")
    for change in changes:
        warnings.warn(f"braid: the traced function {change}", stacklevel=2)
    return Program(handle, (input_leaves, spec), (without_tensors(outputs), output_spec), watch)
