"""The three kinds of check that a watch makes on Python state, and a list of them that is quick to try."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from torch_braid._program.references import Reference, is_a

_PLAIN_VALUES = (numbers.Number, str, bytes, range, torch.dtype, torch.device)


class ItemCheck(NamedTuple):
    """A reference that must hold. `change` says what happened if it does not."""

    reference: Reference
    change: str
    is_fatal: bool


class SizeCheck(NamedTuple):
    """A container that must keep its size. Of an instance's dict, only `names` may not be added."""

    container: Any
    size: int
    change: str
    is_fatal: bool
    names: frozenset[str] | None = None


class ProbeCheck(NamedTuple):
    """A function that must go on giving an equal value."""

    read: Callable[[], object]
    value: object
    change: str
    is_fatal: bool


Check = ItemCheck | SizeCheck | ProbeCheck


def probe(read: Callable[[], object], change: str, is_fatal: bool) -> ProbeCheck:
    return ProbeCheck(read, read(), change, is_fatal)


def is_equal(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if is_a(old, tuple):
        return len(old) == len(new) and all(map(is_equal, old, new))
    return old is new or (is_a(old, _PLAIN_VALUES) and repr(old) == repr(new))


def renew(check: Check) -> Check | None:
    """The check for the present state, or None if that differs in a way that a function could tell."""
    if isinstance(check, ProbeCheck):
        return check if check.read() == check.value else None
    if isinstance(check, SizeCheck):
        size = len(check.container)
        if size == check.size:
            return check
        if check.names is not None and check.names.isdisjoint(check.container):
            return check._replace(size=size)
        return None
    value = check.reference.current()
    if value is check.reference.value or (not check.is_fatal and is_equal(check.reference.value, value)):
        return check._replace(reference=check.reference._replace(value=value))
    return None


class CheckList:
    """Lays checks out so that trying them all runs almost no Python."""

    def __init__(self, checks: list[Check]) -> None:
        self.all = checks
        references = [check.reference for check in checks if isinstance(check, ItemCheck)]
        self._holders = [reference.holder for reference in references]
        self._keys = [reference.key for reference in references]
        self._values = [reference.value for reference in references]
        sizes = [check for check in checks if isinstance(check, SizeCheck)]
        self._empty = [check.container for check in sizes if check.size == 0]
        self._filled = [check.container for check in sizes if check.size > 0]
        self._sizes = [check.size for check in sizes if check.size > 0]
        self._probes = [(check.read, check.value) for check in checks if isinstance(check, ProbeCheck)]

    def pass_unchanged(self) -> bool:
        try:
            current: Iterator[Any] = map(operator.getitem, self._holders, self._keys)
            holds = all(map(operator.is_, current, self._values))
        except LookupError:
            return False
        if not holds or any(self._empty) or list(map(len, self._filled)) != self._sizes:
            return False
        return not self._probes or all(read() == value for read, value in self._probes)


def _subject(check: Check) -> object:
    if isinstance(check, ItemCheck):
        return id(check.reference.holder), id(check.reference.key)
    if isinstance(check, SizeCheck):
        return id(check.container)
    return id(check.read)


def without_repeats(checks: Iterable[Check]) -> list[Check]:
    """Of the checks of one thing, keep the first."""
    first: dict[object, Check] = {}
    for check in checks:
        first.setdefault(_subject(check), check)
    return list(first.values())
