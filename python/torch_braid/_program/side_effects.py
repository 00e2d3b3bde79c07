"""Finds what a function did to Python state while it was traced, which its program will not do again."""

from __future__ import annotations

import numbers
import random
import sys
from collections.abc import Iterator

from torch_braid._program.checks import is_equal
from torch_braid._program.closure import Closure
from torch_braid._program.references import is_a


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
        if is_replaced_number and not is_equal(reference.value, reference.current()):
            yield f"changed {reference.name}, which its program will not do again. Keep state in a braid tensor"
            break
