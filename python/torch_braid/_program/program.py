"""torch.braid.trace and its programs, which check that a call is like the traced one before they skip Python."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torch_braid import _archive
from torch_braid._program.closure import Roots
from torch_braid._program.pytrees import (
    TensorSlot,
    check_leaves,
    flatten_call,
    is_same_leaf,
    tensors_in,
    with_tensors,
    without_tensors,
)
from torch_braid._program.tracing import record

# Once so many calls in a row have had to run the function, its state is taken to change for good.
_STALE_CALLS_BEFORE_WARNING = 4

_call_program = torch.ops.braid._call_program.default


def _shown(leaf: Any) -> str:
    return "a tensor" if leaf is TensorSlot else repr(leaf)


def _is_function_or_generator(leaf: Any) -> bool:
    return callable(leaf) or isinstance(leaf, torch.Generator)


def _with_placeholders(leaves: list[object]) -> list[object]:
    count = itertools.count()
    return [_archive.Placeholder(next(count)) if leaf is TensorSlot else leaf for leaf in leaves]


class Program(Roots):
    """What a function does on the braid device. Calling it does the same to new inputs, without Python.

    torch.braid.trace makes one. Tracing a function that calls a program also watches that program's Python state.
    """

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves, self._input_spec = flatten_call(args, kwargs)
        check_leaves(leaves, "take", also=_is_function_or_generator)
        # The pytree of `(args, kwargs)`, with the keywords sorted. A leaf is `TensorSlot` or the value that was traced.
        self._input_leaves = without_tensors(leaves)
        _, positional_spec = flatten_call((TensorSlot,) * len(leaves), {})
        has_no_constants = all(leaf is TensorSlot for leaf in self._input_leaves)
        self._takes_only_tensors = self._input_spec == positional_spec and has_no_constants
        super().__init__({"self" if isinstance(fn, torch.nn.Module) else "fn": fn, "arguments": self._input_leaves})
        self._fn = fn
        self._recording, _ = record(fn, self.roots, leaves, self._input_spec)
        self._stale_calls = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Repeat the traced ops on these arguments, and return what the function would.

        Raises RuntimeError unless they have the traced nesting, dtypes, sizes, strides and values other than tensors.
        """
        if torch._C._are_functorch_transforms_active():
            raise RuntimeError(
                "braid: a program cannot be called inside torch.func's transforms, which would not see its ops. "
                "Transform the function, and trace the result"
            )
        recording = self._recording
        change = recording.watch.find_change() or recording.side_effects.description
        is_plain = self._takes_only_tensors and not kwargs and all(isinstance(arg, torch.Tensor) for arg in args)
        inputs = args if is_plain else self._tensors_of(args, kwargs)
        if change is not None:
            torch.ops.braid._check_call(recording.handle, inputs)
            return self._run_function(args, kwargs, change)
        self._stale_calls = 0
        leaves = with_tensors(recording.output_leaves, _call_program(recording.handle, inputs))
        return leaves[0] if recording.output_spec.is_leaf() else recording.output_spec.unflatten(leaves)

    def _run_function(self, args: tuple[Any, ...], kwargs: dict[str, Any], change: str) -> Any:
        """Follow a change by running the function itself. It is traced anew at the 1st, 2nd, 4th... such call."""
        self._stale_calls += 1
        if self._stale_calls == _STALE_CALLS_BEFORE_WARNING:
            warnings.warn(
                f"braid: this program is no faster than its function, which it has to run at each call, because "
                f"{change}. Keep a value that changes in a braid tensor",
                stacklevel=3,
            )
        if self._stale_calls.bit_count() == 1 and not torch.ops.braid._is_capturing():
            self._recording, result = record(self._fn, self.roots, *flatten_call(args, kwargs))
            return result
        with torch.no_grad():
            return self._fn(*args, **kwargs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a TorchScript archive with the present weights, which torch.jit.load runs without Braid."""
        side_effects = self._recording.side_effects
        change = self._recording.watch.find_change()
        if change is not None or side_effects.look_like_state:
            raise RuntimeError(
                f"braid: this program cannot be saved, because {change or side_effects.description}, and an archive "
                "would not follow that. If it happens just once, call the program first"
            )
        recording = self._recording
        call = self._input_spec.unflatten(_with_placeholders(self._input_leaves))
        output = recording.output_spec.unflatten(_with_placeholders(recording.output_leaves))
        _archive.save(recording.handle, call, output, recording.watch.modules, path)

    def __reduce__(self) -> NoReturn:
        raise TypeError("braid: a program cannot be pickled or copied. Use its save method, or trace again")

    def _tensors_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        leaves, spec = flatten_call(args, kwargs)
        if spec != self._input_spec:
            traced, given = (tree.unflatten([...] * tree.num_leaves) for tree in (self._input_spec, spec))
            raise RuntimeError(f"braid: this program was traced for arguments nested as {traced}, and got {given}")
        for traced, given in zip(self._input_leaves, without_tensors(leaves), strict=True):
            if not is_same_leaf(traced, given):
                raise RuntimeError(
                    f"braid: this program was traced with {_shown(traced)} for an argument, and got {_shown(given)}. "
                    "Pass a value that changes as a braid tensor, or trace it again"
                )
        return tensors_in(leaves)


def trace(fn: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Program:
    """Run `fn(*inputs, **keywords)` once, without autograd, and return a program that repeats its ops.

    The program takes tensors with the same dtypes, sizes and strides, and the same other arguments. It sees later
    updates to parameters and to other braid tensors that `fn` used, and updates `.grad` if `fn` runs backward. If
    Python state that `fn` reads has changed, a call runs `fn` again. Whatever it could not repeat, such as a read of a
    value, raises an error here.
    """
    return Program(fn, inputs, keywords)
