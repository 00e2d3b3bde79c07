"""Finds what a function does to Python state while it is traced, which a recording of its ops would not do again."""

from __future__ import annotations

import numbers
import random
import sys

from torch_braid._program.checks import CheckList, ItemCheck, renew
from torch_braid._program.closure import Closure
from torch_braid._program.references import is_a
from torch_braid._program.watch import checks_of_values


def _random_states() -> list[object]:
    """The states of Python's generator and of NumPy's."""
    states: list[object] = [random.getstate()]
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, *position = numpy_random.get_state()
        states.append((keys.tobytes(), position))
    return states


class SideEffects:
    """Create it before the run. One run cannot tell a cache that is filled once from state that every run changes."""

    def __init__(self, before: Closure) -> None:
        self._before: tuple[Closure, CheckList, list[object]] | None = (
            before,
            CheckList(list(checks_of_values(before))),
            _random_states(),
        )
        # What happened, as the end of a sentence, if anything did.
        self.description: str | None = None
        # Whether that is likely to be state, as a count, a draw or a new tensor is.
        self.look_like_state = False

    def find(self, after: Closure) -> None:
        assert self._before is not None
        (before, checks, random_states), self._before = self._before, None
        failed = [] if checks.pass_unchanged() else [check for check in checks.all if renew(check) is None]
        state = [
            f"it stores a new tensor in {after.name_of(tensor)}"
            for tensor in after.tensors
            if tensor.device.type == "braid" and not before.reaches(tensor)
        ]
        state += [
            f"it changes {check.reference.name}"
            for check in failed
            if isinstance(check, ItemCheck) and is_a(check.reference.value, numbers.Number)
        ]
        if _random_states()[: len(random_states)] != random_states:
            state.append("it draws random numbers in Python or NumPy")
        self.look_like_state = bool(state)
        self.description = next(iter([*state, *(f"{check.change} in its own run" for check in failed)]), None)
