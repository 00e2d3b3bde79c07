"""Notices, at each call of a program, that the Python state which its function was traced with has changed."""

from __future__ import annotations

import functools
import numbers
import operator
import random
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules import module as module_globals
from torch.optim import optimizer as optimizer_globals

from torch_braid._closure import BACKWARD_HOOKS, FORWARD_HOOKS, Closure, Roots, is_data
from torch_braid._references import REGISTRIES, Kind, Reference, attribute, is_a, own_attributes

# Comparing this many bytes of an array takes about a microsecond.
_MAX_WATCHED_BYTES = 1 << 14
_PLAIN_VALUES = (numbers.Number, str, bytes, range, torch.dtype, torch.device)
_tensor_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


class _Item(NamedTuple):
    """A reference that must hold. `change` says what happened if it does not."""

    reference: Reference
    change: str
    is_fatal: bool


class _Size(NamedTuple):
    """A container that must keep its size. Of an instance's dict, only `names` may not be added."""

    container: Any
    size: int
    change: str
    is_fatal: bool
    names: frozenset[str] | None = None


class _Probe(NamedTuple):
    """A function that must go on giving an equal value."""

    read: Callable[[], object]
    value: object
    change: str
    is_fatal: bool


_Check = _Item | _Size | _Probe


def _probe(read: Callable[[], object], change: str, is_fatal: bool) -> _Probe:
    return _Probe(read, read(), change, is_fatal)


def _is_equal(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if is_a(old, tuple):
        return len(old) == len(new) and all(map(_is_equal, old, new))
    return old is new or (is_a(old, _PLAIN_VALUES) and repr(old) == repr(new))


def _renewed(check: _Check) -> _Check | None:
    """The check for the present state, or None if that differs in a way that a function could tell."""
    if isinstance(check, _Probe):
        return check if check.read() == check.value else None
    if isinstance(check, _Size):
        size = len(check.container)
        is_harmless = size == check.size or (check.names is not None and check.names.isdisjoint(check.container))
        return check._replace(size=size) if is_harmless else None
    value = check.reference.current()
    if value is check.reference.value or (not check.is_fatal and _is_equal(check.reference.value, value)):
        return check._replace(reference=check.reference._replace(value=value))
    return None


class _Checks:
    """Lays checks out so that trying them all runs almost no Python."""

    def __init__(self, checks: list[_Check]) -> None:
        self.all = checks
        references = [check.reference for check in checks if isinstance(check, _Item)]
        self._holders, self._keys, self._values = ([reference[k] for reference in references] for k in range(3))
        sizes = [check for check in checks if isinstance(check, _Size)]
        self._empty = [check.container for check in sizes if check.size == 0]
        self._filled = [check.container for check in sizes if check.size > 0]
        self._sizes = [check.size for check in sizes if check.size > 0]
        self._probes = [(check.read, check.value) for check in checks if isinstance(check, _Probe)]

    def pass_unchanged(self) -> bool:
        try:
            current: Iterator[Any] = map(operator.getitem, self._holders, self._keys)  # type: ignore[arg-type]
            holds = all(map(operator.is_, current, self._values))
        except LookupError:
            return False
        if not holds or any(self._empty) or list(map(len, self._filled)) != self._sizes:
            return False
        return not self._probes or all(read() == value for read, value in self._probes)


def _mode_checks(module: nn.Module, name: str) -> Iterator[_Check]:
    change = f"{name} was switched to {'eval' if module.training else 'train'}()"
    if "training" in vars(module):
        yield _Item(Reference(vars(module), "training", module.training, name), change, True)
    else:  # a ScriptModule keeps it in C++
        yield _Item(attribute(module, "training", name), change, True)
    yield _Size(module._modules, len(module._modules), f"the submodules of {name} have changed", True)


def _hook_checks(hooks: Any, owner: str) -> Iterator[_Check]:
    if is_a(hooks, dict):
        change = f"the hooks of {owner} have changed"
        yield _Size(hooks, len(hooks), change, True)
        yield from (_Item(Reference(hooks, key, hook, owner), change, True) for key, hook in hooks.items())


def _hooks_of_tensors(tensors: list[torch.Tensor]) -> list[int]:
    return [key for pair in map(_tensor_hooks, tensors) if pair != (None, None) for own in pair for key in own or ()]


def _refusals(closure: Closure, leaves: list[torch.Tensor], runs_backward: bool) -> Iterator[_Check]:
    """The checks of what is all but sure to change the function's ops."""
    for module, name in closure.modules:
        yield from _mode_checks(module, name)
    hook_names = FORWARD_HOOKS + BACKWARD_HOOKS * runs_backward
    for owner, name in closure.readable:
        if is_a(owner, nn.Module):
            for key in hook_names:
                yield from _hook_checks(vars(owner).get(key), name)
            for registry in filter(lambda found: is_a(found, dict), map(vars(owner).get, REGISTRIES)):
                for key in (key for key, value in registry.items() if value is None):
                    yield _Item(Reference(registry, key, None, name), f"{name}.{key} is no longer None", True)
        elif is_a(owner, torch.optim.Optimizer) and "step" in closure.names:
            for when in ("pre", "post"):
                yield from _hook_checks(vars(owner).get(f"_optimizer_step_{when}_hooks"), name)
                yield from _hook_checks(
                    vars(optimizer_globals).get(f"_global_optimizer_{when}_hooks"), "all optimizers"
                )
    for key in hook_names if closure.modules else ():
        yield from _hook_checks(vars(module_globals).get(f"_global{key}"), "all modules")
    if runs_backward and leaves:
        yield _probe(functools.partial(_hooks_of_tensors, leaves), "the hooks of a parameter have changed", True)


def _awaits_a_gradient(owner: Any) -> bool:
    return is_a(owner, torch.Tensor) and owner.is_leaf and owner.requires_grad and owner.grad is None


def _is_small_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and value.nbytes <= _MAX_WATCHED_BYTES


def _warnings(closure: Closure, followed: set[int]) -> Iterator[_Check]:
    """The checks of the rest that the function can read, and may not have. `followed` leaves need none."""
    for reference in closure.readable_references:
        # An op uses a tensor, or else only its metadata can have mattered.
        if reference.kind is not Kind.FIXED and not is_a(reference.value, torch.Tensor) and reference.holds():
            yield _Item(reference, f"{reference.name} has changed", False)
    names = frozenset(closure.names)
    for owner, name in closure.readable:
        change = f"{name} has changed"
        if is_a(owner, (dict, list, deque)) or (is_a(owner, set) and is_data(owner)):
            yield _Size(owner, len(owner), change, False)
        elif is_a(owner, set):
            yield _probe(functools.partial(frozenset, owner), change, False)
        elif _is_small_array(owner):
            yield _probe(owner.tobytes, change, False)
        elif "grad" in names and id(owner) not in followed and _awaits_a_gradient(owner):
            yield _Item(attribute(owner, "grad", name), f"{name} has gained a gradient", False)
        if (attributes := own_attributes(owner)) is not None:
            yield _Size(attributes, len(attributes), f"{name} has a new attribute", False, names - attributes.keys())


def _without_repeats(checks: Iterable[_Check]) -> list[_Check]:
    """Of the checks of one thing, keep the first."""
    first: dict[object, _Check] = {}
    for check in checks:
        subject = (id(check.reference.holder), id(check.reference.key)) if isinstance(check, _Item) else id(check[0])
        first.setdefault(subject, check)
    return list(first.values())


def random_states() -> list[object]:
    """The states of Python's generator and of NumPy's."""
    states: list[object] = [random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, *position = numpy_random.get_state()
        states.append((keys.tobytes(), position))
    return states


def state_changed_by_trace(before: Closure, after: Closure) -> Iterator[str]:
    """Say what the function left for its next run. It may be a harmless cache or count: one run cannot tell."""
    for tensor in after.tensors:
        if tensor.device.type == "braid" and not before.reaches(tensor):
            yield (
                f"stored a new tensor in {after.name_of(tensor)}, which its program will neither read nor update. If "
                "that is state, such as an optimizer's, run the function once before tracing it"
            )
            break
    for reference in before.readable_references:
        is_replaced_number = is_a(reference.value, numbers.Number) and not reference.holds()
        if is_replaced_number and not _is_equal(reference.value, reference.current()):
            yield f"changed {reference.name}, which its program will not do again. Keep state in a braid tensor"
            break


class Watch(Roots):
    """The checks of one program. A function that calls the program is watched for all that the program is."""

    def __init__(
        self, before: Closure, after: Closure, used: list[torch.Tensor], leaves: list[torch.Tensor], runs_backward: bool
    ) -> None:
        """`used` are the tensors that the program holds, and `leaves` those whose gradients it follows."""
        super().__init__(before.roots)
        self.modules = before.modules
        references = before.references_to([*used, *leaves])
        for reference in references:
            if not reference.holds():
                raise RuntimeError(
                    f"braid: this function cannot be traced, because it replaces {reference.name}, which it also "
                    "reads. Update it in place, or pass it in and return its next value"
                )
        references += filter(Reference.holds, before.references_to(module for module, _ in before.modules))
        # A program moves on to a leaf's next gradient, and a function that holds this one would not.
        for leaf in filter(lambda leaf: leaf.grad is not None and before.reaches(leaf.grad), leaves):
            references.append(attribute(leaf, "grad", f"{before.name_of(leaf)}.grad"))
        checks: list[_Check] = [
            _Item(reference, f"{reference.name} was replaced", True)
            for reference in references
            if reference.kind is not Kind.FIXED
        ]
        checks += _refusals(after, [tensor for tensor in used if tensor.requires_grad], runs_backward)
        checks += _warnings(after, set(map(id, leaves)))
        self._checks = _Checks(_without_repeats(checks))

    def check(self) -> None:
        """Raise if the program is out of date. Warn, once for each, of changes that may have made it so."""
        checks = self._checks
        if checks.pass_unchanged():
            return
        renewed = [_renewed(check) for check in checks.all]
        failed = [check for check, renewal in zip(checks.all, renewed, strict=True) if renewal is None]
        for check in failed:
            if check.is_fatal:
                raise RuntimeError(f"braid: this program is out of date, because {check.change}. Trace it again")
        if failed:
            others = f", and {len(failed) - 1} more" if len(failed) > 1 else ""
            warnings.warn(
                f"braid: this program may be out of date, because {failed[0].change}{others}. It goes on with what "
                "was traced. Trace it again, or keep a value that changes in a braid tensor",
                stacklevel=3,
            )
        self._checks = _Checks([check for check in renewed if check is not None])
