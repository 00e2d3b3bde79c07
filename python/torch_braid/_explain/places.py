"""Names the user's line and the module that stand for some work, which may be spread over many."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from torch_braid._explain.findings import Line, Module, Origin, grouped, totals
from torch_braid._explain.wording import format_module, format_place

Weighted = list[tuple[Origin, float]]

# Fewer modules with one name but for an index are more likely the parts of a Sequential than the layers of a stack.
_FEWEST_MERGED_MODULES = 4
# With less of the work than this, a line is named together with its share.
_NEARLY_ALL = 0.9
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class Place:
    line: Line | None  # the user's own, unless no frame is
    library_line: Line | None  # where that line led, if most of its work is at one line of a library
    module: Module | None
    share_at_line: float

    def __str__(self) -> str:
        line = format_place(self.library_line, self.line) if self.library_line else format_place(self.line, None)
        module = format_module(self.module)
        if self.share_at_line >= _NEARLY_ALL:
            return f"At {line}, in module {module}" if module else f"At {line}"
        largest = f"{self.share_at_line:.0%} of it at {line}"
        return f"Most is in module {module}, with {largest}" if module else f"Spread over several lines, with {largest}"


def merged_modules(modules: Iterable[Module]) -> dict[Module, Module]:
    """Give the like layers of a stack one name, such as `layers.*.mlp`. Other modules keep theirs."""
    alike = grouped(dict.fromkeys(modules), lambda module: Module(_INDEX.sub("*", module.name), module.class_name))
    return {
        module: merged if len(group) >= _FEWEST_MERGED_MODULES else module
        for merged, group in alike.items()
        for module in group
    }


def _main_module(work: Weighted) -> tuple[Module | None, Weighted]:
    """Return the innermost module that has more than half of the work, with that work; or else None, with all."""
    merged = merged_modules(module for origin, _ in work for module in origin.modules)
    half = sum(weight for _, weight in work) / 2
    candidates = []
    for is_exact, names in ((True, {module: module for module in merged}), (False, merged)):
        inside: dict[tuple[int, Module], Weighted] = defaultdict(list)
        for origin, weight in work:
            for depth, module in enumerate(origin.modules):
                inside[depth, names[module]].append((origin, weight))
        candidates += [
            ((depth, is_exact), module, part)
            for (depth, module), part in inside.items()
            if sum(weight for _, weight in part) > half
        ]
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else (None, work)


def place_of(work: Weighted) -> Place:
    """Return the place with the most weight."""
    module, inside = _main_module(work)
    by_line = totals((origin.own_line, weight) for origin, weight in inside)
    if not by_line:
        return Place(None, None, None, 1)
    line = max(by_line, key=by_line.__getitem__)
    by_library_line = totals(
        (origin.line, weight) for origin, weight in inside if origin.caller and origin.caller == line
    )
    library_line = next((inner for inner, weight in by_library_line.items() if weight > by_line[line] / 2), None)
    whole = sum(weight for _, weight in work)
    return Place(line, library_line, module, by_line[line] / whole if whole > 0 else 1)
