"""Notices, at each call of a program, that the Python state which its function was traced with has changed."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_globals
from torch.optim import optimizer as optimizer_globals

from torch_braid._program.checks import Check, CheckList, ItemCheck, SizeCheck, probe, renew, without_repeats
from torch_braid._program.closure import BACKWARD_HOOKS, FORWARD_HOOKS, Closure, Roots, is_data
from torch_braid._program.references import REGISTRIES, Kind, Reference, attribute, is_a, own_attributes

# Comparing this many bytes of an array takes about a microsecond.
_MAX_WATCHED_BYTES = 1 << 14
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
    """The checks of what is all but sure to change the function's ops."""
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


def _is_small_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and value.nbytes <= _MAX_WATCHED_BYTES


def _warnings(closure: Closure, followed: set[int]) -> Iterator[Check]:
    """The checks of the rest that the function can read, and may not have. `followed` leaves need none."""
    for reference in closure.readable_references:
        # An op uses a tensor, or else only its metadata can have mattered.
        if reference.kind is not Kind.FIXED and not is_a(reference.value, torch.Tensor) and reference.holds():
            yield ItemCheck(reference, f"{reference.name} has changed", is_fatal=False)
    names = frozenset(closure.names)
    for owner, name in closure.readable:
        change = f"{name} has changed"
        if is_a(owner, (dict, list, deque)) or (is_a(owner, set) and is_data(owner)):
            yield SizeCheck(owner, len(owner), change, is_fatal=False)
        elif is_a(owner, set):
            yield probe(functools.partial(frozenset, owner), change, is_fatal=False)
        elif _is_small_array(owner):
            yield probe(owner.tobytes, change, is_fatal=False)
        elif "grad" in names and id(owner) not in followed and _awaits_a_gradient(owner):
            yield ItemCheck(attribute(owner, "grad", name), f"{name} has gained a gradient", is_fatal=False)
        if (attributes := own_attributes(owner)) is not None:
            absent = names - attributes.keys()
            yield SizeCheck(attributes, len(attributes), f"{name} has a new attribute", is_fatal=False, names=absent)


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
        for leaf in leaves:
            if leaf.grad is not None and before.reaches(leaf.grad):
                references.append(attribute(leaf, "grad", f"{before.name_of(leaf)}.grad"))
        checks: list[Check] = [
            ItemCheck(reference, f"{reference.name} was replaced", is_fatal=True)
            for reference in references
            if reference.kind is not Kind.FIXED
        ]
        checks += _refusals(after, [tensor for tensor in used if tensor.requires_grad], runs_backward)
        checks += _warnings(after, set(map(id, leaves)))
        self._checks = CheckList(without_repeats(checks))

    def check(self) -> None:
        """Raise if the program is out of date. Warn, once for each, of changes that may have made it so."""
        checks = self._checks
        if checks.pass_unchanged():
            return
        renewed = [renew(check) for check in checks.all]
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
        self._checks = CheckList([check for check in renewed if check is not None])
