"""torch.braid.trace and the programs that it returns."""

from __future__ import annotations

import contextlib
import enum
import importlib
import numbers
import os
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils import _pytree as pytree

from torch_braid._closure import Closure
from torch_braid._leaf_access import LeafAccess
from torch_braid._watch import Watch, random_states, state_changed_by_trace

# Values that cannot change, and that their type and repr identify.
_CONSTANTS = (
    *(type(None), type(...), numbers.Number, str, bytes, range, enum.Enum),
    *(torch.Size, torch.dtype, torch.device, torch.layout, torch.memory_format),
)

_call_program = torch.ops.braid._call_program.default


class _Tensor:
    """Stands for a tensor among the leaves of a program's inputs or outputs."""


def _flatten_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], pytree.TreeSpec]:
    return pytree.tree_flatten((args, dict(sorted(kwargs.items()))))


def _tensors_in(leaves: list[Any]) -> list[torch.Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _without_tensors(leaves: list[Any]) -> list[Any]:
    return [_Tensor if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def _with_tensors(leaves: list[Any], tensors: list[torch.Tensor]) -> list[Any]:
    remaining = iter(tensors)
    return [next(remaining) if leaf is _Tensor else leaf for leaf in leaves]


def _check_leaves(leaves: list[Any], role: str, also: Callable[[Any], bool] = lambda leaf: False) -> None:
    for leaf in leaves:
        if not (isinstance(leaf, (torch.Tensor, *_CONSTANTS)) or also(leaf)):
            raise TypeError(
                f"braid: a traced function cannot {role} a {type(leaf).__name__}, whose contents a program would not "
                "follow. Use tensors and constants, in tuples, lists, dicts or types registered with "
                "torch.utils._pytree"
            )


def _is_same(traced: Any, given: Any) -> bool:
    if traced is given:
        return True
    return type(traced) is type(given) and isinstance(traced, _CONSTANTS) and repr(traced) == repr(given)


def _shown(leaf: Any) -> str:
    return "a tensor" if leaf is _Tensor else repr(leaf)


class Program:
    """What one run of a function did on the braid device. Calling it does the same to new inputs, without Python.

    torch.braid.trace makes one.
    """

    def __init__(self, handle: Any, inputs: tuple[list[Any], Any], outputs: tuple[list[Any], Any], watch: Watch):
        # A Capsule of the C++ ProgramHandle, whose inputs and outputs are the tensors among the leaves below.
        self._handle = handle
        # The pytree of `(args, kwargs)`, with the keywords sorted. A leaf is `_Tensor` or the value that was traced.
        self._input_leaves, self._input_spec = inputs
        # The same for the result.
        self._output_leaves, self._output_spec = outputs
        self._watch = watch
        plain_call = _flatten_call((_Tensor,) * len(self._input_leaves), {})
        self._takes_only_tensors = self._input_spec == plain_call[1] and all(
            leaf is _Tensor for leaf in self._input_leaves
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._watch.check()
        is_plain = self._takes_only_tensors and not kwargs and all(isinstance(arg, torch.Tensor) for arg in args)
        outputs, messages = _call_program(self._handle, args if is_plain else self._tensors_of(args, kwargs))
        for message in messages or ():
            warnings.warn(message, stacklevel=2)
        leaves = _with_tensors(self._output_leaves, outputs)
        return leaves[0] if self._output_spec.is_leaf() else self._output_spec.unflatten(leaves)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a TorchScript archive with the present weights, which torch.jit.load runs without Braid."""
        self._watch.check()
        importlib.import_module("torch_braid._archive").save(self, path)

    def __reduce__(self) -> NoReturn:
        raise TypeError("braid: a program cannot be pickled or copied. Use its save method, or trace again")

    def _tensors_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        leaves, spec = _flatten_call(args, kwargs)
        if spec != self._input_spec:
            traced, given = (tree.unflatten([...] * tree.num_leaves) for tree in (self._input_spec, spec))
            raise RuntimeError(f"braid: this program was traced for arguments nested as {traced}, and got {given}")
        for traced, given in zip(self._input_leaves, _without_tensors(leaves), strict=True):
            if not _is_same(traced, given):
                raise RuntimeError(
                    f"braid: this program was traced with {_shown(traced)} for an argument, and got {_shown(given)}. "
                    "Pass a value that changes as a braid tensor, or trace it again"
                )
        return _tensors_in(leaves)


def trace(fn: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Program:
    """Run `fn(*inputs, **keywords)` once, without autograd, and return a program that repeats its ops.

    The program takes tensors with the same dtypes, sizes and strides, and the same other arguments. It sees later
    updates to parameters and to other braid tensors that `fn` used, and updates `.grad` if `fn` runs backward. Whatever
    it could not repeat, such as a read of a value, raises an error here.
    """
    leaves, spec = _flatten_call(inputs, keywords)
    _check_leaves(leaves, "take", lambda leaf: callable(leaf) or isinstance(leaf, torch.Generator))
    input_leaves = _without_tensors(leaves)
    closure = Closure({"self" if isinstance(fn, torch.nn.Module) else "fn": fn, "arguments": input_leaves})
    known = [tensor for tensor in closure.tensors if type(tensor) in (torch.Tensor, torch.nn.Parameter)]
    # A function mode turns off the fast paths of attention, so a function that only infers gets none.
    sees_leaves = "backward" in closure.names
    host_random = random_states()
    with torch.no_grad():
        capture, stand_ins = torch.ops.braid._begin_capture(_tensors_in(leaves), True)
        try:
            torch.ops.braid._watch_leaves(capture, [tensor for tensor in known if tensor.requires_grad], sees_leaves)
            args, kwargs = spec.unflatten(_with_tensors(input_leaves, stand_ins))
            with LeafAccess(capture) if sees_leaves else contextlib.nullcontext():
                result = fn(*args, **kwargs)
        finally:
            torch.ops.braid._stop_capture(capture)
        after, spec_after = _flatten_call(args, kwargs)
        if spec_after != spec or any(
            old is not new for old, new in zip(_with_tensors(input_leaves, stand_ins), after, strict=True)
        ):
            raise RuntimeError(
                "braid: this function cannot be traced, because it changes a list or dict among its arguments. "
                "Return the new values instead"
            )
        outputs, output_spec = pytree.tree_flatten(result)
        _check_leaves(outputs, "return")
        handle, used, followed = torch.ops.braid._finish_capture(capture, _tensors_in(outputs), known)
    later = Closure(closure.roots)
    watch = Watch(closure, later, used, followed, runs_backward=sees_leaves or bool(followed))
    changes = list(state_changed_by_trace(closure, later))
    if random_states()[: len(host_random)] != host_random:
        changes.append("drew random numbers in Python or NumPy, and its program will use the same ones at each call")
    for change in changes:
        warnings.warn(f"braid: the traced function {change}", stacklevel=2)
    return Program(handle, (input_leaves, spec), (_without_tensors(outputs), output_spec), watch)
