"""Finds the Python objects that a traced function can reach, and which of them its code can read."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch import nn

from torch_braid._program.references import MISSING, REGISTRIES, Kind, Reference, is_a, names_in, references_of

_WITHOUT_REFERENCES = (type(None), int, float, str, bytes)
_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
# A larger container is taken for data, such as a vocabulary. It is compared as a whole, and not item by item.
_MOST_NAMED_ITEMS = 256
FORWARD_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
BACKWARD_HOOKS = ("_backward_pre_hooks", "_backward_hooks")
# What Python and nn.Module read for code that never names it.
_IMPLICIT_NAMES = (
    *("forward", *REGISTRIES, *FORWARD_HOOKS, "__call__", "__wrapped__", "__enter__", "__exit__", "__bool__"),
    *("__getattr__", "__getattribute__", "__getitem__", "__contains__", "__iter__", "__next__", "__len__"),
)


class Roots:
    """A base for objects, such as programs, through which a Closure reaches the roots of another closure."""

    def __init__(self, roots: dict[str, object]) -> None:
        self.roots = roots


def is_data(owner: Any) -> bool:
    return is_a(owner, _CONTAINERS) and len(owner) > _MOST_NAMED_ITEMS


class Closure:
    """The objects that can be reached from some roots, and the references that lead to them.

    An attribute can be read if some function that can be read names it. Nothing is run to find out.
    """

    def __init__(self, roots: dict[str, object]) -> None:
        self.roots = roots
        self.tensors: list[torch.Tensor] = []
        self.modules: list[tuple[nn.Module, str]] = []
        # The attributes that are named, the objects that can be read, and the references by which they can.
        self.names: set[str] = set(_IMPLICIT_NAMES)
        self.readable: list[tuple[Any, str]] = []
        self.readable_references: list[Reference] = []
        # By the id of a value, the references to it, each with the id of its owner.
        self._incoming: dict[int, list[tuple[Reference, int]]] = defaultdict(list)
        self._seen = {id(root): root for root in roots.values()}
        self._queue = deque((root, name) for name, root in roots.items())
        # Tensors and modules can be found without a name too, as by `vars`.
        for reference, owner in self._walk_readable():
            self._follow(reference, owner)
        for owner, name in self._visits():
            for reference in _references_of(owner, name):
                if reference.kind is not Kind.SHARED or reference.key in self.names:
                    self._follow(reference, id(owner))

    def _visits(self) -> Iterator[tuple[Any, str]]:
        while self._queue:
            owner, name = self._queue.popleft()
            if is_a(owner, torch.Tensor):
                self.tensors.append(owner)  # type: ignore[arg-type]
            elif is_a(owner, nn.Module):
                self.modules.append((owner, name))  # type: ignore[arg-type]
            yield owner, name

    def _follow(self, reference: Reference, owner: int) -> None:
        value = reference.value
        if value is MISSING or is_a(value, _WITHOUT_REFERENCES):
            return
        self._incoming[id(value)].append((reference, owner))
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._queue.append((value, reference.name))

    def _walk_readable(self) -> list[tuple[Reference, int]]:
        """Return the references that are left over: attributes that nothing names."""
        unnamed: dict[str, list[tuple[Reference, int]]] = defaultdict(list)
        for owner, name in self._visits():
            self.readable.append((owner, name))
            found = [(reference, id(owner)) for reference in _references_of(owner, name)]
            if is_a(owner, FunctionType):
                for new_name in sorted(names_in(owner.__code__).attributes - self.names):
                    self.names.add(new_name)
                    found += unnamed.pop(new_name, ())
            for reference, source in found:
                if reference.kind in (Kind.ATTRIBUTE, Kind.SHARED) and reference.key not in self.names:
                    unnamed[reference.key].append((reference, source))
                    continue
                if not is_data(owner):
                    self.readable_references.append(reference)
                self._follow(reference, source)
        return [pair for pairs in unnamed.values() for pair in pairs if pair[0].kind is Kind.ATTRIBUTE]

    def references_to(self, values: Iterable[object]) -> list[Reference]:
        """Every reference on a path from the roots to one of the values."""
        references = []
        pending = [id(value) for value in values]
        seen = set(pending)
        while pending:
            for reference, owner in self._incoming.get(pending.pop(), ()):
                references.append(reference)
                if owner not in seen:
                    seen.add(owner)
                    pending.append(owner)
        return references

    def reaches(self, value: object) -> bool:
        return id(value) in self._seen

    def name_of(self, value: object) -> str:
        references = self._incoming.get(id(value))
        if not references:
            return "a tensor"
        first, _ = references[0]
        return first.name


def _references_of(owner: Any, name: str) -> Iterator[Reference]:
    if not is_a(owner, Roots):
        return references_of(owner, name)
    return (Reference(None, None, root, f"{name}.{key}", Kind.FIXED) for key, root in owner.roots.items())
