"""Notices, at each call of a program, that the Python state which its function was traced with has changed."""

from __future__ import annotations

import array
import functools
import operator
import pickle
import random
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_globals
from torch.optim import optimizer as optimizer_globals

from torch_braid._program.checks import Check, CheckList, ItemCheck, SizeCheck, probe, renew, without_repeats
from torch_braid._program.closure import BACKWARD_HOOKS, FORWARD_HOOKS, Closure, is_data
from torch_braid._program.references import REGISTRIES, Attributes, Kind, Reference, attribute, is_a, own_attributes

# A larger array is compared by its checksum, and not with a copy.
_MOST_COPIED_BYTES = 1 << 14
_tensor_hooks = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


def _mode_checks(module: nn.Module, name: str) -> Iterator[Check]:
    change = f"{name} was switched to {'eval' if module.training else 'train'}()"
    if "training" in vars(module):
        yield ItemCheck(Reference(vars(module), "training", module.training, name), change, is_fatal=True)
    else:  # a ScriptModule keeps it in C++
        yield ItemCheck(attribute(module, "training", name), change, is_fatal=True)
    yield SizeCheck(module._modules, len(module._modules), f"the submodules of {name} have changed", is_fatal=True)


def _hook_checks(hooks: Any, owner: str) -> Iterator[Check]:
    if is_a(hooks, dict):
        change = f"the hooks of {owner} have changed"
        yield SizeCheck(hooks, len(hooks), change, is_fatal=True)
        yield from (ItemCheck(Reference(hooks, key, hook, owner), change, is_fatal=True) for key, hook in hooks.items())


def _hooks_of_tensors(tensors: list[torch.Tensor]) -> list[int]:
    keys: list[int] = []
    for before, after in map(_tensor_hooks, tensors):
        if before:
            keys += before
        if after:
            keys += after
    return keys


def _empty_slot_checks(module: nn.Module, name: str) -> Iterator[Check]:
    """A parameter, buffer or submodule that is registered as None, such as a missing bias, must stay so."""
    for registry_name in REGISTRIES:
        registry: Any = vars(module).get(registry_name)
        if not is_a(registry, dict):
            continue
        for key, value in registry.items():
            if value is None:
                yield ItemCheck(Reference(registry, key, None, name), f"{name}.{key} is no longer None", is_fatal=True)


def _step_hook_checks(optimizer: torch.optim.Optimizer, name: str) -> Iterator[Check]:
    for when in ("pre", "post"):
        yield from _hook_checks(vars(optimizer).get(f"_optimizer_step_{when}_hooks"), name)
        yield from _hook_checks(vars(optimizer_globals).get(f"_global_optimizer_{when}_hooks"), "all optimizers")


def _refusals(closure: Closure, leaves: list[torch.Tensor], runs_backward: bool) -> Iterator[Check]:
    """Yield the fatal checks: those of state whose change is almost sure to change the function's ops."""
    for module, name in closure.modules:
        yield from _mode_checks(module, name)
    hook_names = FORWARD_HOOKS + BACKWARD_HOOKS if runs_backward else FORWARD_HOOKS
    for owner, name in closure.readable:
        if is_a(owner, nn.Module):
            for key in hook_names:
                yield from _hook_checks(vars(owner).get(key), name)
            yield from _empty_slot_checks(owner, name)
        elif is_a(owner, torch.optim.Optimizer) and "step" in closure.names:
            yield from _step_hook_checks(owner, name)
    if closure.modules:
        for key in hook_names:
            yield from _hook_checks(vars(module_globals).get(f"_global{key}"), "all modules")
    if runs_backward and leaves:
        read_hooks = functools.partial(_hooks_of_tensors, leaves)
        yield probe(read_hooks, "the hooks of a parameter have changed", is_fatal=True)


def _awaits_a_gradient(owner: Any) -> bool:
    return is_a(owner, torch.Tensor) and owner.is_leaf and owner.requires_grad and owner.grad is None


def _contents_of_array(owner: Any) -> object:
    # A subclass's own methods may raise, as those of numpy.ma.masked do.
    numpy = sys.modules["numpy"]
    values, mask = numpy.asarray(owner), numpy.asarray(getattr(owner, "mask", False)).tobytes()
    if values.nbytes <= _MOST_COPIED_BYTES or values.dtype.hasobject:
        return values.shape, values.dtype, values.tobytes(), mask
    return values.shape, values.dtype, zlib.crc32(numpy.ascontiguousarray(values).view("u1")), mask


def _reader_of_hidden_state(owner: Any) -> Callable[[], object] | None:
    """For the objects whose values are neither attributes nor items."""
    if is_a(owner, set):
        return functools.partial(frozenset, owner)
    if is_a(owner, (bytearray, array.array)):
        return functools.partial(zlib.crc32, owner)
    if is_a(owner, random.Random) and not is_a(owner, random.SystemRandom):
        return functools.partial(random.Random.getstate, owner)
    numpy, generators = sys.modules.get("numpy"), sys.modules.get("numpy.random")
    if numpy is not None and is_a(owner, numpy.ndarray):
        return functools.partial(_contents_of_array, owner)
    if generators is not None and is_a(owner, (generators.Generator, generators.RandomState)):
        return functools.partial(pickle.dumps, owner)
    return None


def _items_of(data: Any) -> list[Any]:
    return [*dict.keys(data), *dict.values(data)] if is_a(data, dict) else list(data)


def _has_same_items(data: Any, items: list[Any]) -> bool:
    now = _items_of(data)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def checks_of_values(closure: Closure) -> Iterator[Check]:
    """Yield the non-fatal checks, of all other state that the function could have read."""
    for reference in closure.readable_references:
        # Tensors are skipped: either an op uses one, or only its metadata can have mattered.
        if reference.kind is not Kind.FIXED and not is_a(reference.value, torch.Tensor) and reference.holds():
            yield ItemCheck(reference, f"{reference.name} has changed", is_fatal=False)
    names = frozenset(closure.names)
    for owner, name in closure.readable:
        change = f"{name} has changed"
        if is_a(owner, (dict, list, deque)) and is_data(owner):
            yield probe(functools.partial(_has_same_items, owner, _items_of(owner)), change, is_fatal=False)
        elif is_a(owner, (dict, list, deque)):
            yield SizeCheck(owner, len(owner), change, is_fatal=False)
        elif read := _reader_of_hidden_state(owner):
            yield probe(read, change, is_fatal=False)
        if (attributes := own_attributes(owner)) is not None:
            absent = names - attributes.keys()
            yield SizeCheck(attributes, len(attributes), f"{name} has a new attribute", is_fatal=False, names=absent)


def _gradient_checks(closure: Closure, followed: list[torch.Tensor], unknown: list[torch.Tensor]) -> Iterator[Check]:
    """Yield checks for the leaves that were traced only without a gradient."""
    is_followed = set(map(id, followed))
    readable = [owner for owner, _ in closure.readable if "grad" in closure.names and id(owner) not in is_followed]
    for leaf in [*filter(_awaits_a_gradient, readable), *unknown]:
        name = closure.name_of(leaf)
        yield ItemCheck(Reference(Attributes(leaf), "grad", None, name), f"{name} has a gradient", is_fatal=False)


class Watch:
    """The checks of one recording. A fatal one makes a call raise, and any other makes it run the function."""

    def __init__(
        self,
        before: Closure,
        after: Closure,
        used: list[torch.Tensor],
        leaves: list[torch.Tensor],
        without_gradient: list[torch.Tensor],
        runs_backward: bool,
    ) -> None:
        """`used` are the tensors that the recording holds, and `leaves` those whose gradients it follows."""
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
        for leaf in leaves:
            if leaf.grad is not None and before.reaches(leaf.grad):
                references.append(attribute(leaf, "grad", f"{before.name_of(leaf)}.grad"))
        checks: list[Check] = [
            ItemCheck(reference, f"{reference.name} was replaced", is_fatal=True)
            for reference in references
            if reference.kind is not Kind.FIXED
        ]
        checks += _refusals(after, [tensor for tensor in used if tensor.requires_grad], runs_backward)
        checks += checks_of_values(after)
        checks += _gradient_checks(after, leaves, without_gradient)
        self._checks = CheckList(without_repeats(checks))

    def find_change(self) -> str | None:
        """Raise if the program cannot be used any more. Return a change that may have put it out of date, if any."""
        checks = self._checks
        if checks.pass_unchanged():
            return None
        renewed = [renew(check) for check in checks.all]
        failed = [check for check, renewal in zip(checks.all, renewed, strict=True) if renewal is None]
        for check in failed:
            if check.is_fatal:
                raise RuntimeError(f"braid: this program is out of date, because {check.change}. Trace it again")
        if failed:
            return failed[0].change
        self._checks = CheckList([check for check in renewed if check is not None])
        return None
