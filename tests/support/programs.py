"""Programs held as Python source: running one against eager, shrinking it, and printing it as a script."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from support.compare import layout_difference, to_host, value_difference
from support.device import DEVICE, TARGET, as_reference, is_in_shim, synchronize, until_plans_take_over

# What changes between runs of one structure: sizes a, b and c, an offset o, a float s and an int k.
Binding = dict[str, float]


def data(device: str, shape: Any, dtype: torch.dtype, seed: int, offset: int) -> torch.Tensor:
    """Small values with ties among them, at an offset in their storage."""
    flat = torch.randint(-30, 31, (offset + math.prod(shape),), generator=torch.Generator().manual_seed(seed))
    flat = flat / torch.tensor(10) if dtype.is_floating_point else flat > 0 if dtype == torch.bool else flat
    return flat.to(dtype).to(device)[offset:].view(shape)


SCRIPT = """\
import math
from typing import Any

import torch
import torch_braid

{preamble}

{data}

{function}

def reads(device, binding):
    return [(x.stride(), x.to("cpu", copy=True), atol) for _, x, atol in program(device, **binding)]


for binding in {bindings}:
    for (strides, x, atol), (eager_strides, y, _) in zip(reads("{device}", binding), reads("{target}", binding)):
        torch.testing.assert_close(x, y, rtol=0, atol=atol, equal_nan=True)
        assert x.numel() == 0 or all(n == 1 or i == j for n, i, j in zip(x.shape, strides, eager_strides))
"""


@dataclass(frozen=True)
class Program:
    """Statements over tensors t0, t1, ...; `yield name, tensor, tolerance` is a read."""

    statements: tuple[str, ...]
    bindings: tuple[Binding, ...]

    def function_source(self) -> str:
        body = "".join(f"    {statement}\n" for statement in self.statements)
        return f"def program(device, a, b, c, o, s, k):\n{body}    yield from ()\n"

    def script(self, codegen: str) -> str:
        """A file that reproduces the comparison with nothing but torch and Braid."""
        preamble = f'torch.ops.braid._use_codegen("{codegen}")  # and run with BRAID_COMPILE=sync\n'
        if is_in_shim(codegen):
            shim = 'str(torch_braid.library_path()).replace("libbraid.so", "libbraid_cuda_shim.so")'
            caveat = "# The shim rounds as CUDA does, so a difference in the last bit needs support.cuda_rounding."
            preamble = f"{caveat}\ntorch.ops.load_library({shim})\n{preamble}"
        return SCRIPT.format(
            preamble=preamble,
            data=inspect.getsource(data),
            function=self.function_source(),
            bindings=list(self.bindings),
            device=DEVICE,
            target=TARGET,
        )

    def until_replayed(self) -> "Program":
        """Takes its bindings in turn, often enough for a GPU to capture and replay each."""
        return replace(self, bindings=self.bindings * 6)

    def without(self, index: int) -> "Program":
        """Removes a statement and all that use what it defines."""
        kept = list(self.statements[:index])
        undefined: set[str] = set()
        for position, statement in enumerate(self.statements[index:]):
            if position > 0 and undefined.isdisjoint(re.findall(r"\bt\d+\b", statement)):
                kept.append(statement)
            else:
                undefined.update(re.findall(r"^(t\d+) = ", statement))
        return replace(self, statements=tuple(kept))


def read_all(function: Callable[..., Any], device: str, binding: Binding) -> Iterator[tuple[str, Any, Any, float]]:
    for name, tensor, tolerance in function(device, **binding):
        layout = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        values = to_host(tensor)
        del tensor  # A reference held here would keep alive what the program drops.
        yield name, layout, values, tolerance


def program_difference(program: Program) -> str | None:
    """Says how the device under test departs from eager. Raises if eager itself rejects the program."""
    scope: dict[str, Any] = {"torch": torch, "data": data}
    exec(program.function_source(), scope)
    for binding in (binding for binding in program.bindings for _ in until_plans_take_over(1)):
        with as_reference():
            expected = list(read_all(scope["program"], TARGET, binding))
        try:
            actual = list(read_all(scope["program"], DEVICE, binding))
        except Exception as error:
            with contextlib.suppress(Exception):
                synchronize()  # Keeps a deferred error from being blamed on the next program.
            return f"with {binding}: {type(error).__name__}: {error}"
        for (name, layout, values, atol), (_, eager_layout, eager_values, _) in zip(actual, expected, strict=True):
            difference = layout_difference(layout, eager_layout) or value_difference(values, eager_values, atol=atol)
            if difference:
                return f"{name} with {binding}: {difference}"
    return None


def peak_excess(program: Program, negligible_bytes: int) -> str | None:
    """Names a plan of the program's that holds over a tenth more memory than its ops do one by one."""
    scope: dict[str, Any] = {"torch": torch, "data": data}
    exec(program.function_source(), scope)
    with torch.braid.explain() as report:
        for binding in program.bindings:
            list(read_all(scope["program"], DEVICE, binding))
    for plan in report._findings().plans:
        if plan.peak_bytes > max(1.1 * plan.peak_bytes_as_recorded, plan.peak_bytes_as_recorded + negligible_bytes):
            ops = ", ".join(op.name for op in plan.ops)
            return f"a plan peaks at {plan.peak_bytes} bytes, and its builtins at {plan.peak_bytes_as_recorded}: {ops}"
    return None


def shrink(program: Program, difference: Callable[[Program], str | None] = program_difference) -> Program:
    """Drops bindings and statements for as long as the program goes on failing."""

    def fails(candidate: Program) -> bool:
        try:
            return difference(candidate) is not None
        except (RuntimeError, IndexError, NameError):
            return False

    def smaller(program: Program) -> Iterator[Program]:
        if len(program.bindings) > 1:
            for index in range(len(program.bindings)):
                yield replace(program, bindings=program.bindings[:index] + program.bindings[index + 1 :])
        for index in range(len(program.statements)):
            yield program.without(index)

    while candidate := next(filter(fails, smaller(program)), None):
        program = candidate
    return program


def failure_report(program: Program, difference: str, codegen: str) -> str:
    """The shrunk program as a script, headed by what is wrong with it."""
    small = shrink(program)
    lines = (program_difference(small) or f"{difference}\nIt did not fail a second time.").splitlines()
    return "".join(f"# {line}\n" for line in lines) + small.script(codegen)
