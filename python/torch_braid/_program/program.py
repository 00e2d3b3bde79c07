"""A traced program: checks that a call is like the traced one, and hands its tensors to the library."""

from __future__ import annotations

import importlib
import os
import warnings
from typing import Any, NoReturn

import torch

from torch_braid._program.pytrees import (
    TensorSlot,
    flatten_call,
    is_same_leaf,
    tensors_in,
    with_tensors,
    without_tensors,
)
from torch_braid._program.watch import Watch

_call_program = torch.ops.braid._call_program.default


def _shown(leaf: Any) -> str:
    return "a tensor" if leaf is TensorSlot else repr(leaf)


class Program:
    """What one run of a function did on the braid device. Calling it does the same to new inputs, without Python.

    torch.braid.trace makes one.
    """

    def __init__(self, handle: Any, inputs: tuple[list[Any], Any], outputs: tuple[list[Any], Any], watch: Watch):
        # A Capsule of the C++ ProgramHandle, whose inputs and outputs are the tensors among the leaves below.
        self._handle = handle
        # The pytree of `(args, kwargs)`, with the keywords sorted. A leaf is `TensorSlot` or the value that was traced.
        self._input_leaves, self._input_spec = inputs
        # The same for the result.
        self._output_leaves, self._output_spec = outputs
        self._watch = watch
        _, positional_spec = flatten_call((TensorSlot,) * len(self._input_leaves), {})
        has_no_constants = all(leaf is TensorSlot for leaf in self._input_leaves)
        self._takes_only_tensors = self._input_spec == positional_spec and has_no_constants

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._watch.check()
        is_plain = self._takes_only_tensors and not kwargs and all(isinstance(arg, torch.Tensor) for arg in args)
        inputs = args if is_plain else self._tensors_of(args, kwargs)
        outputs, messages = _call_program(self._handle, inputs)
        for message in messages or ():
            warnings.warn(message, stacklevel=2)
        leaves = with_tensors(self._output_leaves, outputs)
        return leaves[0] if self._output_spec.is_leaf() else self._output_spec.unflatten(leaves)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a TorchScript archive with the present weights, which torch.jit.load runs without Braid."""
        self._watch.check()
        importlib.import_module("torch_braid._archive").save(self, path)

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
