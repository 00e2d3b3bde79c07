"""The references from one Python object to others, and the names by which code can follow them."""

from __future__ import annotations

import dis
import enum
import functools
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

MISSING = object()
REGISTRIES = ("_parameters", "_buffers", "_modules")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
# Attributes of wrappers that hold what they wrap.
_PARTS = {
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Kind(enum.Enum):
    """When code can follow a reference, and whether it can change."""

    FIXED = enum.auto()
    ITEM = enum.auto()  # or a variable
    ATTRIBUTE = enum.auto()  # of an instance; followed by code that names it
    SHARED = enum.auto()  # the same, of a class or a Python module


class Attributes:
    """An object's attributes, as items."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> object:
        try:
            return getattr(self._owner, name)
        except (AttributeError, ValueError):  # an empty cell raises the second
            return MISSING


class Reference(NamedTuple):
    """`holder[key]` was `value`. The name is for errors."""

    holder: Any
    key: Any
    value: Any
    name: str
    kind: Kind = Kind.ITEM

    def current(self) -> Any:
        try:
            return self.holder[self.key]
        except LookupError:
            return MISSING

    def holds(self) -> bool:
        return self.kind is Kind.FIXED or self.current() is self.value


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    """Like isinstance, but it does not read `__class__`, which would trigger a proxy or a lazy import."""
    return issubclass(type(value), kinds)


def attribute(owner: object, key: str, name: str, kind: Kind = Kind.ITEM) -> Reference:
    holder = Attributes(owner)
    return Reference(holder, key, holder[key], name, kind)


def own_attributes(owner: object) -> dict[str, Any] | None:
    """The dict of an instance whose attributes are followed."""
    if type(owner).__dictoffset__ == 0 or is_a(owner, (type, ModuleType, FunctionType, torch.Tensor, *_PARTS)):
        return None
    attributes: dict[str, Any] = object.__getattribute__(owner, "__dict__")
    return attributes


class Names(NamedTuple):
    variables: frozenset[str]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)  # several times the functions that a large model reaches
def names_in(code: CodeType) -> Names:
    """The globals that code reads, and the attributes. Any string may be one, for `getattr`."""
    steps = list(dis.get_instructions(code))
    variables = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    attributes = {step.argval for step in steps if step.opname in _ATTRIBUTE_LOADS}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            variables |= inner.variables
            attributes |= inner.attributes
        elif type(constant) is tuple:
            attributes.update(item for item in constant if type(item) is str)
        elif type(constant) is str:
            attributes.add(constant)
    return Names(frozenset(variables), frozenset(attributes))


def _package(module_name: object) -> str:
    return module_name.partition(".")[0] if isinstance(module_name, str) else ""


def _is_infrastructure(module_name: object) -> bool:
    """Whether the module is part of PyTorch, Braid or the standard library, whose variables are not watched."""
    return _package(module_name) in ("torch", "torch_braid") or _package(module_name) in sys.stdlib_module_names


def _of_function(function: FunctionType, name: str) -> Iterator[Reference]:
    is_users = not _is_infrastructure(function.__globals__.get("__name__"))
    for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield attribute(cell, "cell_contents", variable, Kind.ITEM if is_users else Kind.FIXED)
    yield from (attribute(function, key, f"{name}.{key}", Kind.FIXED) for key in ("__defaults__", "__kwdefaults__"))
    if is_users:
        for key in sorted(names_in(function.__code__).variables & function.__globals__.keys()):
            yield Reference(function.__globals__, key, function.__globals__[key], key)
        for key, value in list(vars(function).items()):
            yield Reference(vars(function), key, value, f"{name}.{key}", Kind.SHARED)


def _of_class(owner: type) -> Iterator[Reference]:
    # What nn.Module's own methods read is watched by hand, and a tensor's state is the program's concern.
    if owner in (nn.Module, torch.Tensor) or _package(vars(owner).get("__module__")) in sys.stdlib_module_names:
        return
    for key, value in list(vars(owner).items()):
        yield Reference(vars(owner), key, value, f"{owner.__name__}.{key}", Kind.SHARED)
    yield from (Reference(None, None, base, base.__name__, Kind.FIXED) for base in owner.__bases__)


@functools.lru_cache(maxsize=1024)
def _slots_of(kind: type) -> list[str]:
    owners = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [key for base in owners for key, value in vars(base).items() if is_a(value, MemberDescriptorType)]


def _of_instance(owner: Any, name: str) -> Iterator[Reference]:
    if is_a(owner, dict):
        for key, value in list(dict.items(owner)):
            yield Reference(owner, key, value, f"{name}.{key}" if isinstance(key, str | int) else f"{name}[...]")
    elif is_a(owner, (list, deque)):
        yield from (Reference(owner, k, value, f"{name}[{k}]") for k, value in enumerate(owner))
    elif is_a(owner, (tuple, set, frozenset)):
        yield from (Reference(owner, k, value, f"{name}[{k}]", Kind.FIXED) for k, value in enumerate(owner))
    attributes = own_attributes(owner)
    for key, value in list((attributes or {}).items()):
        yield Reference(attributes, key, value, name if key in REGISTRIES else f"{name}.{key}", Kind.ATTRIBUTE)
    owners_class: type = type(owner)
    yield from (attribute(owner, key, f"{name}.{key}", Kind.ATTRIBUTE) for key in _slots_of(owners_class))
    if type(owner).__module__ != "builtins":
        yield Reference(None, None, type(owner), type(owner).__name__, Kind.FIXED)


def _parts_of(owner: object) -> tuple[str, ...]:
    for wrapper, parts in _PARTS.items():
        if is_a(owner, wrapper):
            return parts
    return ()


def references_of(owner: Any, name: str) -> Iterator[Reference]:
    if parts := _parts_of(owner):
        for key in parts:
            yield attribute(owner, key, "self" if is_a(owner, MethodType) else f"{name}.{key}", Kind.FIXED)
    elif is_a(owner, FunctionType):
        yield from _of_function(owner, name)
    elif is_a(owner, type):
        yield from _of_class(owner)
    elif is_a(owner, ModuleType):
        variables = object.__getattribute__(owner, "__dict__")
        if not _is_infrastructure(variables.get("__name__")):
            for key, value in list(variables.items()):
                yield Reference(variables, key, value, f"{name}.{key}", Kind.SHARED)
    elif type(owner) is weakref.ref:
        yield Reference(None, None, owner(), name, Kind.FIXED)
    elif not is_a(owner, torch.Tensor):
        yield from _of_instance(owner, name)
