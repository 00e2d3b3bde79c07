"""Tries one entry of PyTorch's OpInfo database as the first call of its kind, in each of the ways that ops arrive.

A known signature is recorded straight away, so only a first call shows what the other paths do with its arguments.
"""

import functools
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from support import jit, opinfo
from support.device import DEFAULT_CODEGEN, TARGET, seed_generators, use_codegen

WAYS = ("Python", "TorchScript", "torch.jit.trace")


class Collector(opinfo.Placer):
    """Notes which tensors a sample has."""

    def __init__(self) -> None:
        super().__init__(TARGET)
        self.originals: dict[int, torch.Tensor] = {}

    def place(self, value: Any) -> Any:
        placed = super().place(value)
        if id(value) in self.tensors:
            self.originals[id(value)] = value
        return placed


def traced_on(device: str, check: opinfo.Check, originals: list[torch.Tensor]) -> Any:
    """Traces the call on other values than the sample's, so that a result which became a constant is wrong."""
    examples = opinfo.Placer(device)
    inputs = tuple(examples(originals))
    for storage in examples.storages.values():
        if storage.is_floating_point() or storage.is_complex():
            storage.mul_(0.5)

    def function(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        place = opinfo.Placer(device)
        place.tensors = dict(zip(map(id, originals), tensors, strict=True))
        return tuple(leaf for leaf in tree_leaves(check.call(place)) if isinstance(leaf, torch.Tensor))

    return jit.trace(function, inputs, check_trace=False)


def fills_several_outs(graph: torch.Graph) -> bool:
    """PyTorch's interpreter corrupts the heap at such a call, as of linalg.lu(x, out=(p, l, u)), without Braid too."""
    schemas = [torch._C.parse_schema(node.schema()) for node in graph.nodes() if node.schema() != "(no schema)"]
    return any(sum(argument.is_out for argument in schema.arguments) > 1 for schema in schemas)


def calls_of(check: opinfo.Check, path: Path) -> Iterator[tuple[str, Callable[[opinfo.Placer], Any]]]:
    yield "Python", check.call
    if check.forward:
        return
    collector = Collector()
    try:
        check.call(collector)
        originals = list(collector.originals.values())
        on_target = traced_on(TARGET, check, originals)
    except Exception:
        return  # Eager does not run this form, or the tracer does not take it.
    if fills_several_outs(on_target.graph):
        return

    def under_the_tracer(place: opinfo.Placer) -> Any:
        traced = traced_on(place.device, check, originals)
        seed_generators(place.device, 0)  # OpInfo's random ops reseed, and put back only the host's generator.
        return traced(*place(originals))

    @functools.cache
    def loaded_on(device: str) -> Any:
        jit.save(on_target, str(path))
        return torch.get_device_module(device).load(path) if device == "braid" else jit.load(str(path))

    yield "torch.jit.trace", under_the_tracer
    yield "TorchScript", lambda place: loaded_on(place.device)(*place(originals))


def check_entry(name: str, dtype_name: str, limit: int | None, seed: int) -> dict[str, tuple[int, str | None]]:
    """Returns for each way how many checks eager could run, and the first failure."""
    warnings.simplefilter("ignore")
    dtype = getattr(torch, dtype_name)
    outcomes: dict[str, tuple[int, str | None]] = dict.fromkeys(WAYS, (0, None))
    with tempfile.TemporaryDirectory() as folder, torch.jit.optimized_execution(False):
        for check in opinfo.op_checks(opinfo.database()[name], dtype, limit, seed):
            for way, call in calls_of(check, Path(folder, "sample.pt")):
                count, failure = outcomes[way]
                try:
                    expected = opinfo.evaluate(call, "cpu" if check.forward else TARGET)
                except Exception:
                    continue
                use_codegen(DEFAULT_CODEGEN)  # forgets every signature
                this_way = opinfo.Check(check.label, call, check.compare_values, check.forward)
                outcomes[way] = count + 1, failure or opinfo.check_difference(this_way, expected, dtype)
    return outcomes
