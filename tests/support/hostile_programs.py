"""Short random programs in which a last bit, a hostile value or a changed number decides the result.

Transcendentals feed comparisons, extremes and reductions, often with gradients. Each program runs with three sets of
numbers, of which the last are ones that eager treats specially or refuses.
"""

import random
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from support.compare import layout_difference, to_host, value_difference
from support.device import DEVICE, IN_BACKGROUND, as_reference, until_plans_take_over, uses_formulas_without_a_plan
from support.guided_eager import GuidedEager, Inaccurate, Witness, counter
from support.hostile_values import KINDS, hostile

# Around the widths of vectors, with tails, and beyond the 2^15 elements at which kernels take threads.
SHAPES = (
    *((10, 640), (21, 600), (640, 10), (8, 30, 64), (3, 384), (7, 13), (33, 17), (5, 3, 9), (64, 5), (4, 16, 8)),
    *((129, 257), (300, 260), (2, 20011), (4099, 16), (3, 70, 330)),
)
DTYPES = (*["float32"] * 5, "float64", "bfloat16")
# Eager's loops differ among themselves on when to round a number, so these are exact in bfloat16.
TAME_NUMBERS = {"s": (0.25, 0.75, 1.5, 2.5), "k": (2, 3, 5)}
SPECIAL_NUMBERS = {"s": (0.0, 0.0, -0.25, -0.25, -1.0, 1.0, 0.5, 2.0, -2.0, 2.0**100), "k": (0, 1, -1, -3, 200, 2**40)}

# In these, {x} is the latest tensor, {y} any one of its shape, and {d} a dimension. They keep the shape.
FUNCTIONS = (
    *(f"{{x}}.{name}()" for name in ("tanh", "tanh", "sigmoid", "exp", "expm1", "exp2", "sin", "cos", "erf", "erfc")),
    *(f"{{x}}.{name}()" for name in ("atan", "sinh", "log", "log1p", "log2", "abs().sqrt", "abs().rsqrt", "abs().log")),
    *(f"F.{name}({{x}})" for name in ("gelu", "silu", "softplus", "mish", "elu")),
    *("F.gelu({x}, approximate='tanh')", "{x} ** 3", "{x} ** 4", "{x}.abs() ** {y}.sigmoid()"),
)
ARITHMETIC = (
    *("{x} + {y}", "{x} - {y}", "{x} * {y}", "{x} / ({y}.abs() + 0.5)", "{x}.relu()", "{x}.maximum({y})", "-{x}"),
    *("torch.where({x} > {y}, {x}, {y} * 2)", "{x}.flip({d})", "{x}.roll(1, {d})", "({x} * 8).floor()"),
    *("{x}.transpose(0, -1).contiguous().transpose(0, -1)", "{x} + {y}.narrow({d}, 0, 1)"),
)
WITH_NUMBERS = (
    *("{x} * s", "{x} + s", "torch.add({x}, {y}, alpha=k)", "torch.div(s, {x}.abs() + 0.5)", "{x}.abs() ** s"),
    *("F.leaky_relu({x} * 1, s, inplace=True)", "F.elu({x} * 1, s, inplace=True)", "F.softshrink({x}, s)"),
    *("{x}.clamp(-s, s)", "F.softplus({x}, beta=s)", "torch.lerp({x}, {y}, s)", "{x}.masked_fill({y} > s, k)"),
    "{x} + torch.add({x} > 0, ({y} > 0).to(torch.int8), alpha=k)",
    "{x} + torch.addmm({y}.flatten()[:1], {x}.flatten(0, -2)[:1], {y}.flatten(0, -2)[:1].t(), alpha=s).relu()[0]",
)
ALONG_A_DIMENSION = (
    *("{x}.softmax({d})", "{x}.log_softmax({d})", "F.layer_norm({x}, {x}.shape[-1:])", "F.normalize({x}, dim={d})"),
    *("{x} - {x}.amax({d}, keepdim=True)", "{x} - {x}.mean({d}, keepdim=True)", "{x} * {x}.std({d}, keepdim=True)"),
    *("{x} * ({x} == {x}.amin({d}, keepdim=True))", "F.group_norm({x}, 1)"),
)
ENDINGS = (
    *("{x}.argmax({d})", "{x}.argmin({d})", "{x}.argmax()", "{x}.amax({d})", "{x}.amin({d})", "{x}.max()"),
    *("{x}.max({d})[0]", "{x}.gather({d}, {x}.argmax({d}, keepdim=True))", "({x} > {y}).sum({d})"),
    *("({x} == {x}.amax({d}, keepdim=True)).sum({d})", "({x} >= {x}.amax()).any({d})", "{x}[..., 1:] - {x}[..., :-1]"),
    *("{x}.sum({d})", "{x}.sum()", "{x}.mean({d})", "{x}.var({d})", "{x}.std({d})", "{x}.std()", "{x}.logsumexp({d})"),
    *("torch.linalg.vector_norm({x}, dim={d})", "{x}"),
)
TABLE_WEIGHTS = {FUNCTIONS: 5, ARITHMETIC: 2, WITH_NUMBERS: 2, ALONG_A_DIMENSION: 1.5}

Numbers = dict[str, float]


@dataclass(frozen=True)
class HostileProgram:
    """Its statements turn t0 and t1 into the list `results`."""

    seed: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    kinds: tuple[str, str]
    has_gradients: bool
    statements: tuple[str, ...]
    runs: tuple[Numbers, ...]

    def inputs(self, device: str) -> list[torch.Tensor]:
        values = (hostile(kind, self.shape, self.dtype, 2 * self.seed + k) for k, kind in enumerate(self.kinds))
        return [tensor.to(device).requires_grad_(self.has_gradients) for tensor in values]

    def run(self, inputs: list[torch.Tensor], numbers: Numbers) -> list[torch.Tensor]:
        scope: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "t0": inputs[0], "t1": inputs[1], **numbers}
        exec("\n".join(self.statements), scope)
        results = scope["results"]
        if differentiable := [result for result in results if result.requires_grad]:
            weights = list(map(torch.ones_like, differentiable))
            results += torch.autograd.grad(differentiable, inputs, weights, allow_unused=True)
        return [result.detach() for result in tree_leaves(results) if result is not None]

    def __str__(self) -> str:
        gradients = ", with gradients" if self.has_gradients else ""
        heading = f"# t0 is {self.kinds[0]} and t1 {self.kinds[1]}, {self.shape} of {self.dtype}{gradients}"
        return "\n".join((heading, *self.statements))


def hostile_program(seed: int) -> HostileProgram:
    draw = random.Random(seed)
    shape, names, statements = draw.choice(SHAPES), ["t1", "t0"], []

    def filled(template: str) -> str:
        return template.format(x=names[-1], y=draw.choice(names), d=draw.randrange(len(shape)))

    for table in draw.choices(list(TABLE_WEIGHTS), list(TABLE_WEIGHTS.values()), k=draw.choice((0, 1, 1, 2, 2, 3, 4))):
        statements.append(f"t{len(names)} = {filled(draw.choice(table))}")
        names.append(f"t{len(names)}")
    statements.append(f"results = [{', '.join(map(filled, draw.sample(ENDINGS, draw.choice((1, 1, 2)))))}]")
    first, second = (draw.choice(list(KINDS)) if draw.random() < share else "ordinary" for share in (0.7, 0.3))
    choices = (TAME_NUMBERS, TAME_NUMBERS, SPECIAL_NUMBERS)
    runs = tuple({name: draw.choice(values) for name, values in numbers.items()} for numbers in choices)
    dtype = getattr(torch, draw.choice(DTYPES))
    return HostileProgram(seed, shape, dtype, (first, second), draw.random() < 0.4, tuple(statements), runs)


class Attempt:
    """One run of a program on Braid. It is recorded at once, and read later."""

    def __init__(self, program: HostileProgram, inputs: list[torch.Tensor], numbers: Numbers) -> None:
        self.program, self.numbers, self.witness = program, numbers, Witness()
        self.results: list[torch.Tensor] = []
        self.error: RuntimeError | None = None
        try:
            with self.witness:
                self.results = program.run(inputs, numbers)
        except RuntimeError as error:
            self.error = error

    def read(self) -> None:
        try:
            self.values = list(map(to_host, self.results))
        except RuntimeError as error:
            self.error = error

    def difference(self, was_fused: bool, was_unplanned: bool) -> str | None:
        inputs = self.program.inputs("cpu")
        try:
            self.program.run(inputs, self.numbers)
        except RuntimeError as error:
            return None if self.error else f"no error, where eager raises: {error}"
        if self.error:
            return f"raised, as eager does not: {self.error}"
        count = len(self.witness.notes)
        difference = self.difference_if_planned(inputs, range(count if was_fused else 0))
        if difference and was_fused and was_unplanned:
            # Only some of the run's graphs had their plan, which may begin or end anywhere in this program.
            spans = [range(end) for end in range(count)] + [range(start, count) for start in range(1, count)]
            if any(self.difference_if_planned(inputs, span) is None for span in spans):
                return None
        return difference

    def difference_if_planned(self, inputs: list[torch.Tensor], planned: range) -> str | None:
        try:
            with as_reference(), GuidedEager(self.witness, planned):
                expected = self.program.run(inputs, self.numbers)
        except Inaccurate as error:
            return str(error)
        for index, (ours, values, eagers) in enumerate(zip(self.results, self.values, expected, strict=True)):
            if difference := layout_difference(ours, eagers) or value_difference(values, eagers):
                return f"result {index}: {difference}"
        return None


def failures_of(programs: list[HostileProgram]) -> dict[int, str]:
    """Runs the programs side by side, so that one run of the compiler serves them all. Returns reports by seed."""
    failures: dict[int, str] = {}
    inputs = [program.inputs(DEVICE) for program in programs]
    for run in range(len(programs[0].runs)):
        for _ in until_plans_take_over(1):
            fused, unplanned = counter("ops_fused"), counter("graphs_unplanned")
            attempts = [Attempt(one, given, one.runs[run]) for one, given in zip(programs, inputs, strict=True)]
            for attempt in attempts:
                attempt.read()
            was_fused = uses_formulas_without_a_plan() or counter("ops_fused") > fused
            used_builtins = IN_BACKGROUND and not uses_formulas_without_a_plan()
            was_unplanned = used_builtins and counter("graphs_unplanned") > unplanned
            for attempt in attempts:
                if attempt.program.seed in failures:
                    continue
                if difference := attempt.difference(was_fused, was_unplanned):
                    failures[attempt.program.seed] = f"{attempt.program}\n# With {attempt.numbers}: {difference}"
    return failures
