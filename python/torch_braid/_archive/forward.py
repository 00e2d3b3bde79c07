"""Writes the `forward` of a saved program: TorchScript that unpacks its arguments and nests its results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_CONSTANT_TYPES = {type(None): "NoneType", bool: "bool", int: "int", float: "float", str: "str"}


@dataclass(frozen=True)
class Placeholder:
    """Stands for one of a program's input or output tensors."""

    index: int


def _common_type(values: Iterable[Any]) -> str:
    types = {_type_of(value) for value in values} or {"Tensor"}
    return types.pop() if len(types) == 1 else "Any"


def _type_of(value: Any) -> str:
    if isinstance(value, Placeholder):
        return "Tensor"
    if isinstance(value, tuple):
        if not value:
            return "Tuple[()]"
        return f"Tuple[{', '.join(map(_type_of, value))}]"
    if isinstance(value, list):
        return f"List[{_common_type(value)}]"
    if isinstance(value, Mapping):
        keys = _common_type(value.keys()) if value else "str"
        if keys not in ("str", "int"):
            raise TypeError(f"braid: an archive's dict has str keys or int keys, and not {list(value.keys())}")
        return f"Dict[{keys}, {_common_type(value.values())}]"
    if type(value) not in _CONSTANT_TYPES:
        raise TypeError(
            f"braid: an archive cannot take or return a {type(value).__name__}. Trace a function of tensors, numbers, "
            "strings and None, in tuples, lists and dicts"
        )
    return _CONSTANT_TYPES[type(value)]


def _string_literal(text: str) -> str:
    spelled = []
    for byte in text.encode():
        is_plain = 32 <= byte < 127 and byte not in b'"\\'
        spelled.append(chr(byte) if is_plain else f"\\{byte:03o}")
    return '"' + "".join(spelled) + '"'


def _expression(value: Any) -> str:
    if isinstance(value, Placeholder):
        return f"_outputs[{value.index}]"
    if isinstance(value, tuple):
        items = "".join(f"{_expression(each)}, " for each in value)
        return f"({items})"
    if isinstance(value, list):
        return f"annotate({_type_of(value)}, [{', '.join(map(_expression, value))}])"
    if isinstance(value, Mapping):
        items = ", ".join(f"{_expression(key)}: {_expression(each)}" for key, each in value.items())
        return f"annotate({_type_of(value)}, {{{items}}})"
    if isinstance(value, str):
        return _string_literal(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


class _Unpacker:
    """Collects the lines that check arguments against those that were traced, and the variables of their tensors."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.tensors: dict[int, str] = {}
        self._count = itertools.count()

    def _require(self, condition: str, what: str) -> None:
        message = _string_literal(f"{what}, as when traced")
        self.lines += [f"if not ({condition}):", f"  raise RuntimeError({message})"]

    def unpack(self, variable: str, traced: Any, shown: str) -> None:
        if isinstance(traced, Placeholder):
            self.tensors[traced.index] = variable
        elif isinstance(traced, tuple | list | Mapping):
            self._unpack_items(variable, traced, shown)
        elif traced is not None:
            is_nan = traced != traced
            same = f"{variable} != {variable}" if is_nan else f"{variable} == {_expression(traced)}"
            self._require(same, f"{shown} must be {traced!r}")

    def _unpack_items(self, variable: str, traced: tuple | list | Mapping, shown: str) -> None:
        items = dict(traced.items() if isinstance(traced, Mapping) else enumerate(traced))
        is_untyped = not isinstance(traced, tuple) and _common_type(items.values()) == "Any"
        if not isinstance(traced, tuple):
            self._require(f"len({variable}) == {len(items)}", f"{shown} must have {len(items)} items")
        for key, item in items.items():
            name, item_shown = f"_item{next(self._count)}", f"{shown}[{key!r}]"
            self.lines.append(f"{name} = {variable}[{_expression(key)}]")
            if is_untyped:
                self._require(f"isinstance({name}, {_type_of(item)})", f"{item_shown} must be a {_type_of(item)}")
            self.unpack(name, item, item_shown)


def forward_source(args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> str:
    """Return a method with these arguments and this result, around `self._run`. Constant keywords may be left out."""
    optional = {name: value for name, value in kwargs.items() if type(value) in _CONSTANT_TYPES}
    required = {f"arg{k}": value for k, value in enumerate(args)}
    required |= {name: value for name, value in kwargs.items() if name not in optional}
    parameters = [f"{name}: {_type_of(value)}" for name, value in required.items()]
    parameters += [f"{name}: {_type_of(value)} = {_expression(value)}" for name, value in optional.items()]
    unpacker = _Unpacker()
    for name, value in (required | optional).items():
        unpacker.unpack(name, value, name)
    inputs = ", ".join(variable for _, variable in sorted(unpacker.tensors.items()))
    lines = [
        f"def forward({', '.join(['self', *parameters])}) -> {_type_of(result)}:",
        *unpacker.lines,
        f"_outputs = self._run(annotate(List[Tensor], [{inputs}]))",
        f"return {_expression(result)}",
    ]
    return "\n  ".join(lines) + "\n"
