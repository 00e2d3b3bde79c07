"""Notices when a traced function would no longer find the tensors and modules that it was traced with."""

from __future__ import annotations

import dis
import functools
import operator
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

_MISSING = object()
_WITHOUT_REFERENCES = (type(None), int, float, str, bytes, type, ModuleType)


class _Attributes:
    """An object's attributes, as items."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> object:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):  # an empty cell raises the second
            return _MISSING


class _Reference(NamedTuple):
    """`holder[key]` was `value`. The name is for errors."""

    holder: Any
    key: Any
    value: Any
    name: str

    def holds(self) -> bool:
        try:
            return self.holder[self.key] is self.value
        except LookupError:
            return False


def _is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Unlike isinstance, this wakes no proxy or lazy import."""
    return issubclass(type(value), kinds)


@functools.lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    names = frozenset(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _references_of(owner: Any, name: str) -> Iterator[_Reference]:
    def attribute(source: object, key: str, shown: str) -> _Reference:
        holder = _Attributes(source)
        return _Reference(holder, key, holder[key], shown)

    if _is_a(owner, torch.Tensor):
        if owner.is_leaf:
            yield attribute(owner, "grad", f"{name}.grad")
    elif _is_a(owner, dict):
        for key, value in list(dict.items(owner)):
            yield _Reference(owner, key, value, f"{name}.{key}" if isinstance(key, str | int) else f"{name}[...]")
    elif _is_a(owner, (list, tuple, deque)):
        yield from (_Reference(owner, k, value, f"{name}[{k}]") for k, value in enumerate(owner))
    elif _is_a(owner, FunctionType):
        for variable, cell in zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True):
            yield attribute(cell, "cell_contents", variable)
        yield from (attribute(owner, key, f"{name}.{key}") for key in ("__defaults__", "__kwdefaults__"))
        if not owner.__globals__.get("__name__", "").startswith("torch."):
            for key in sorted(_global_names(owner.__code__) & owner.__globals__.keys()):
                yield _Reference(owner.__globals__, key, owner.__globals__[key], key)
    elif _is_a(owner, MethodType):
        yield from (attribute(owner, key, "self") for key in ("__self__", "__func__"))
    elif _is_a(owner, functools.partial):
        yield from (attribute(owner, key, f"{name}.{key}") for key in ("func", "args", "keywords"))
    elif type(owner).__dictoffset__ != 0:
        attributes = object.__getattribute__(owner, "__dict__")
        for key, value in list(attributes.items()):
            is_registry = key in ("_parameters", "_buffers", "_modules")
            yield _Reference(attributes, key, value, name if is_registry else f"{name}.{key}")
        if _is_a(owner, nn.Module):
            yield attribute(type(owner), "forward", name)


class Closure:
    """The tensors and modules that can be reached from some objects, and the references that lead to them."""

    def __init__(self, roots: dict[str, object]) -> None:
        self.tensors: list[torch.Tensor] = []
        self._modules: list[tuple[nn.Module, str]] = []
        # By the id of a value, the references to it, each with the id of its owner.
        self._incoming: dict[int, list[tuple[_Reference, int]]] = defaultdict(list)
        self._roots = roots
        seen = {id(root) for root in roots.values()}
        queue = deque((root, name) for name, root in roots.items())
        while queue:
            owner, name = queue.popleft()
            if _is_a(owner, torch.Tensor):
                self.tensors.append(owner)  # type: ignore[arg-type]
            elif _is_a(owner, nn.Module):
                self._modules.append((owner, name))  # type: ignore[arg-type]
            for reference in _references_of(owner, name):
                if reference.value is _MISSING or _is_a(reference.value, _WITHOUT_REFERENCES):
                    continue
                self._incoming[id(reference.value)].append((reference, id(owner)))
                if id(reference.value) not in seen:
                    seen.add(id(reference.value))
                    queue.append((reference.value, reference.name))

    def _references_to(self, values: Iterable[object]) -> list[_Reference]:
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

    def name_of_new_tensor(self) -> str | None:
        """Name a braid tensor, other than a gradient, that can be reached now and could not at first."""
        later = Closure(self._roots)
        old = {id(tensor) for tensor in self.tensors}
        for tensor in later.tensors:
            if id(tensor) not in old and tensor.device.type == "braid":
                references = [reference for reference, _ in later._incoming[id(tensor)]]
                if all(reference.key != "grad" for reference in references):
                    return references[0].name
        return None

    def watch(self, used: list[torch.Tensor]) -> Watch:
        """After the trace, return a watch on the modules and on the tensors that the function used."""
        references = self._references_to(used)
        for reference in references:
            if not reference.holds():
                raise RuntimeError(
                    f"braid: this function cannot be traced, because it replaces {reference.name}, which it also "
                    "reads. Update it in place, or pass it in and return its next value"
                )
        references += filter(_Reference.holds, self._references_to(module for module, _ in self._modules))
        return Watch(list({id(reference): reference for reference in references}.values()), self._modules)


class Watch:
    """Checks references, and each module's mode and count of submodules."""

    def __init__(self, references: list[_Reference], modules: list[tuple[nn.Module, str]]) -> None:
        self._references = references
        self._holders = [reference.holder for reference in references]
        self._keys = [reference.key for reference in references]
        self._values = [reference.value for reference in references]
        self._modules = [module for module, _ in modules]
        self._names = [name for _, name in modules]
        self._children = [module._modules for module in self._modules]
        self._modes, self._counts = self._read_modules()

    def _read_modules(self) -> tuple[list[bool], list[int]]:
        return [module.training for module in self._modules], list(map(len, self._children))

    def change(self) -> str | None:
        """Say what has changed since the trace, if anything has."""
        try:
            holds = all(map(operator.is_, map(operator.getitem, self._holders, self._keys), self._values))
        except LookupError:
            holds = False
        if not holds:
            return next(f"{reference.name} was replaced" for reference in self._references if not reference.holds())
        modes, counts = self._read_modules()
        if modes == self._modes and counts == self._counts:
            return None
        k = next(k for k in range(len(modes)) if (modes[k], counts[k]) != (self._modes[k], self._counts[k]))
        if modes[k] == self._modes[k]:
            return f"the submodules of {self._names[k]} have changed"
        return f"{self._names[k]} was switched to {'train' if modes[k] else 'eval'}()"
