"""Generates random programs whose results eager PyTorch defines.

Each candidate statement is tried on the CPU under every binding of sizes, and kept if it is valid under all. The
generator also keeps, per storage, a bound on how far a correct backend may be from eager. It is zero until an inexact
op contributes; from then on the storage feeds continuous ops only, and reads of it carry the bound as their tolerance.
"""

import contextlib
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from support.programs import Binding, Program, data

FLOATS = ("float32", "float32", "float32", "float64", "float16", "bfloat16")
DTYPES = (*FLOATS, "float32", "int64", "int32", "int16", "int8", "uint8", "bool")
LARGEST_VALUE = 1e4  # Nothing overflows float16, and no NaN can make the error bounds meaningless.
ULPS = 8


@dataclass(frozen=True)
class Scale:
    """How large a program's tensors are."""

    largest_tensor: int
    most_statements: int
    # Values for a and b, in either order, and for c. Without any they are small.
    sizes: tuple[tuple[int, int, int], ...] = ()


SMALL = Scale(largest_tensor=20_000, most_statements=36)
# On CUDA, vectors start at 2^14 points, wide vectors and tiled transposes at 2^18, and splits at long, few reductions.
LARGE = Scale(
    largest_tensor=1 << 20,
    most_statements=20,
    sizes=(
        *((128, 256, 2), (129, 257, 2), (132, 260, 3), (64, 520, 8), (33, 1028, 4), (48, 48, 16)),
        *((512, 528, 1), (3, 20011, 2), (4099, 16, 3), (8, 8192, 5), (40000, 1, 2)),
    ),
)


@dataclass(frozen=True)
class Rule:
    """A statement template, and how the op passes errors on.

    Fields: {x} is a live tensor, {y} and {z} broadcast to it, {d} and {e} are its dimensions, {index} slices it,
    {order} permutes it, {dtype} is any dtype and {real} a floating one.
    """

    template: str
    continuous: bool = True  # May take inexact inputs.
    inexact: bool = False
    sums: bool = False  # Errors add up over many elements.
    multiplies: bool = False  # Errors grow with the other operand.
    floats_only: bool = False
    grows: bool = False  # The result may be far larger than the operands.


def rules(*templates: str, **traits: bool) -> list[Rule]:
    return [Rule(template, **traits) for template in templates]


VIEWS = rules(
    *["{x}[{index}]"] * 4,
    "{x}.transpose({d}, {e})",
    "{x}.permute({order})",
    "{x}.permute({order})",
    "{x}.reshape(-1)",
    "{x}.flatten({d})",
    "{x}.reshape({x}.shape[::-1])",
    "{x}.unsqueeze({d})",
    "{x}.unsqueeze(0).expand(c, *{x}.shape)",
    "{x}.narrow({d}, 0, 1).expand_as({x})",
    "{x}.select({d}, o)",
    "{x}.select({d}, -1)",
    "{x}.unfold({d}, 2, 1)",
    "{x}.unfold({d}, 2, 2)",
    "{x}.diagonal(0, {d}, {e})",
    "{x}.diagonal(1, {d}, {e})",
    "{x}.chunk(2, {d})[-1]",
    "{x}.detach()",
)
POINTWISE = [
    *rules("{x} + {y}", "{x} - {y}", "torch.add({x}, {y}, alpha=2)", "{x}.maximum({y})", "{x}.minimum({y})"),
    *rules("{x} + s", "{x} * s", "{x} - k", "{x} * k", "s - {x}", "{x} / k", "-{x}", "{x}.abs()", "{x}.relu()"),
    *rules("{x}.clamp(0, k)", "{x}.clone()", "{x}.contiguous()", "{x}.to({real})", "torch.full_like({x}, k)"),
    *rules("{x} * {y}", "{x} * {y} + {z}", "{x}.square()", multiplies=True),
    *rules("{x} < {y}", "{x} == {y}", "{x} >= s", "{x}.logical_and({y})", "{x}.sign()", "~{x}", continuous=False),
    *rules("{x} ^ {y}", "{x}.floor()", "{x} // k", "{x} % k", "{x} / ({y}.abs() + 0.5)", continuous=False),
    *rules("torch.where({z} > 0, {x}, {y})", "{x}.masked_fill({y} > 0, k)", "{x}.bool()", continuous=False),
    # A float outside an integer type's range converts to no defined value, hence the clamp.
    *rules("{x}.clamp(0, 100).to({dtype})", "{x}.long().to({dtype})", continuous=False),
    *rules("{x}.tanh()", "{x}.sigmoid()", "{x}.sin()", "({x}.abs() + 1.5).log()", inexact=True),
    *rules("torch.nn.functional.gelu({x})", "torch.nn.functional.silu({x})", inexact=True),
]
# Indices for dimension d of x, made on the device.
PLACES = "(torch.arange(b, device=device) * k + o).remainder(max({x}.shape[{d}], 1))"
COPIES = [
    *rules("torch.cat([{x}, {y}.expand_as({x})], {d})", "torch.cat([{x}[{index}], {x}], {d})"),
    *rules("torch.stack([{x}, -{x}], {d})", "{x}.flip({d})", "{x}.flip({order})", "{x}.roll(k, {d}) + {x}"),
    *rules("{x}.roll((1, -o), ({d}, {e})) - {y}", "torch.nn.functional.pad({x}, (o, 1), value=k)[..., 1:] * s"),
    *rules("torch.nn.functional.pad({x}, (1, 0, k, o)).abs()", "({x} + {y}).abs() - ({x} + {y})"),
    *rules(f"{{x}}.index_select({{d}}, {PLACES})", f"{{x}}.transpose(0, {{d}})[{PLACES} - 1]", grows=True),
    *rules("{x}.gather({d}, {x}.argmax({d}, keepdim=True))", "{x}.gather({d}, ({x} > {y}).long())", continuous=False),
]
REDUCTIONS = [
    *rules("{x}.amax({d})", "{x}.amin({d}, keepdim=True)", "{x}.max()"),
    *rules("{x}.argmax({d})", "({x} > 0).any({d})", "({x} > {y}).sum({d})", continuous=False),
    *rules("{x}.sum({d})", "{x}.sum({d}, keepdim=True)", "{x}.sum(({d}, {e}))", "{x}.sum()", inexact=True, sums=True),
    *rules("{x}.mean({d})", "{x} - {x}.mean({d}, keepdim=True)", inexact=True),
    *rules("{x}.softmax({d})", "{x}.log_softmax({d})", inexact=True),
    *rules("{x} @ {x}.transpose(-1, -2)", inexact=True, sums=True, multiplies=True, floats_only=True, grows=True),
]
WRITES = [
    *rules("{x}.add_({y})", "{x}.sub_({y}, alpha=2)", "{x}.add_(k)", "{x}.mul_(s)", "{x}.neg_()", "{x}.clamp_(0, k)"),
    *rules("{x}.fill_(k)", "{x}[{index}].zero_()", "{x}[{index}].mul_(k)", "{x}[{index}] = k"),
    *rules("{x}.copy_({y})", "{x}.copy_({y} * s)", "{x}.copy_({x}.transpose({d}, {e}) * k)", floats_only=True),
    *rules("{x}[1:] = {x}[:-1] + k", "{x}[:-1] += {x}[1:].clone()", "torch.add({y}.expand_as({x}), {z}, out={x})"),
    *rules("{x}.mul_({y})", multiplies=True),
    *rules("{x}.masked_fill_({y} > 0, k)", "{x}.copy_({y} > 0)", "{x}.copy_({y}.long())", continuous=False),
    *rules("{x}.tanh_()", inexact=True),
]
LARGE_SHAPES = ("(a, b)", "(a, b)", "(b, a)", "(a * b,)", "(c, a, b)", "(a, c, b)", "(a, b, c)")
SLICES = (":", ":", "1:", ":-1", "::2", "1::2", "o:", "o::3", ":1", "0")


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def magnitude(tensor: torch.Tensor) -> float:
    return float(tensor.double().abs().max()) if tensor.numel() else 0.0


def may_overlap(tensor: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def broadcasts_to(source: torch.Tensor, target: torch.Tensor) -> bool:
    sizes = zip(source.shape[::-1], target.shape[::-1], strict=False)
    return source.dim() <= target.dim() and all(ours in (1, theirs) for ours, theirs in sizes)


class EagerRun:
    """The program so far under one binding. Dropped tensors stay, so that no storage's id is used twice."""

    def __init__(self, binding: Binding, largest_tensor: int) -> None:
        self.largest_tensor = largest_tensor
        self.scope: dict[str, Any] = {"torch": torch, "data": data, "device": "cpu", **binding}
        self.errors: dict[int, float] = {}

    def error(self, name: str) -> float:
        return self.errors.get(storage_id(self.scope[name]), 0.0)

    def fits_in_memory(self, code: Any, inputs: list[str], output: str) -> bool:
        """Sizes a statement's result without computing it, since an outer product of two long axes is huge."""
        scope = {**self.scope, "device": "meta", **{name: self.scope[name].to("meta") for name in inputs}}
        with contextlib.suppress(RuntimeError, IndexError, TypeError, ValueError):
            exec(code, scope)
            return bool(scope[output].numel() <= self.largest_tensor)
        return False

    def attempt(self, code: Any, rule: Rule, inputs: list[str], output: str) -> float | None:
        """Runs a statement and returns its output's error bound, or None if the statement does not qualify."""
        tensors = [self.scope[name] for name in inputs]
        inherited = sum(map(self.error, inputs))
        if (inherited and not rule.continuous) or (rule.floats_only and not tensors[0].is_floating_point()):
            return None
        if rule.grows and not self.fits_in_memory(code, inputs, output):
            return None
        scale = max([1.0, *map(magnitude, tensors)]) if inherited or rule.inexact else 0.0
        try:
            exec(code, self.scope)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return None
        result = self.scope[output]
        if result.numel() > self.largest_tensor or not (size := magnitude(result)) <= LARGEST_VALUE:
            return None
        if not result.is_floating_point():
            return None if inherited else 0.0
        if not scale or (output not in inputs and storage_id(result) == storage_id(tensors[0])):
            return inherited
        terms = 1
        if rule.sums and result.numel():
            terms = tensors[0].shape[-1] if rule.multiplies else tensors[0].numel() // result.numel()
        gain = max(terms, 1) * (scale if rule.multiplies else 1)
        # Intermediates round to the narrowest type involved, but even half-precision sums accumulate in float.
        eps = max(torch.finfo(tensor.dtype).eps for tensor in (result, *tensors) if tensor.is_floating_point())
        if any(not tensor.is_floating_point() for tensor in tensors):
            eps = max(eps, torch.finfo(torch.float32).eps)
        accumulation = min(eps, torch.finfo(torch.float32).eps) * gain * scale
        error = 4 * gain * inherited + ULPS * (eps * max(size, scale) + accumulation)
        return error if error < max(size, 1) / 4 else None  # A looser bound would check nothing.


class ProgramGenerator:
    def __init__(self, seed: int, scale: Scale) -> None:
        self.random = random.Random(seed)
        self.scale = scale
        self.bindings = tuple(self.binding() for _ in range(self.random.choice((2, 2, 2, 3))))
        self.runs = [EagerRun(binding, scale.largest_tensor) for binding in self.bindings]
        self.statements: list[str] = []
        self.live: list[str] = []
        self.defined = 0

    def binding(self) -> Binding:
        choice = self.random.choice
        sizes = {name: choice((2, 3, 3, 4, 5, 6, 7, 8)) for name in "abc"}
        if self.scale.sizes:
            first, second, third = choice(self.scale.sizes)
            sizes = {**dict(zip(self.random.sample("ab", 2), (first, second), strict=True)), "c": third}
        elif self.random.random() < 0.4:  # The sizes that plans guard on, and those around a vector's width.
            sizes[choice("abc")] = choice((0, 1, 1, 1, 16, 17, 33, 70))
        # These floats are exact in bfloat16: eager's loops differ among themselves on when to round a scalar.
        return {**sizes, "o": choice((0, 1, 2, 3)), "s": choice((0.5, -1.5, 2.0, 0.75, -3.0)), "k": choice((1, 2, 3))}

    def generate(self) -> Program:
        steps: dict[Callable[[], object], float] = {
            self.new_input: 0.5,
            lambda: self.apply(VIEWS): 5,
            lambda: self.apply(POINTWISE): 9,
            lambda: self.apply(COPIES): 3,
            lambda: self.apply(REDUCTIONS): 2.5,
            lambda: self.apply(WRITES): 6,
            self.drop: 3,
            lambda: self.read(self.pick()): 0.7,
        }
        self.new_input()
        for step in self.random.choices(
            list(steps), list(steps.values()), k=self.random.randint(6, self.scale.most_statements)
        ):
            step()
        for name in self.random.sample(self.live, len(self.live)):
            self.read(name)
        return Program(tuple(self.statements), self.bindings)

    def pick(self) -> str:
        """Prefers recent tensors, which makes chains to fuse."""
        return self.random.choice(self.live[-2:] if self.random.random() < 0.6 else self.live)

    def new_input(self, shape: str | None = None) -> str:
        if shape is None and self.scale.sizes:
            shape = self.random.choice(LARGE_SHAPES)
        shape = shape or f"({', '.join(self.random.choices('aabc', k=self.random.choice((1, 2, 2, 2, 3))))},)"
        name = f"t{self.defined}"
        statement = f"{name} = data(device, {shape}, torch.{self.random.choice(DTYPES)}, {self.defined}, o)"
        for run in self.runs:
            exec(statement, run.scope)
        self.keep(statement, name)
        return name

    def keep(self, statement: str, output: str) -> None:
        self.statements.append(statement)
        if output not in self.live:
            self.live.append(output)
            self.defined += 1

    def partner(self, x: str, writing: bool) -> str:
        """A tensor that broadcasts to x. For a write it is no alias of x, or the result would depend on loop order."""

        def suits(name: str) -> bool:
            pairs = [(run.scope[name], run.scope[x]) for run in self.runs]
            return all(broadcasts_to(y, to) and not (writing and storage_id(y) == storage_id(to)) for y, to in pairs)

        if self.random.random() < 0.8:
            for name in self.random.sample(self.live, len(self.live)):
                if name != x and suits(name):
                    return name
        return self.new_input(self.random.choice((f"{x}.shape", f"{x}.shape[-1:]", f"(*{x}.shape[:-1], 1)", "()")))

    def apply(self, table: list[Rule]) -> None:
        rule, x, writing = self.random.choice(table), self.pick(), table is WRITES
        targets = [run.scope[x] for run in self.runs]
        if writing and any(map(may_overlap, targets)):
            return
        rank = targets[0].dim()
        order = self.random.sample(range(rank), rank)
        fields = {field: self.partner(x, writing) for field in "yz" if f"{{{field}}}" in rule.template}
        if writing and not all(broadcasts_to(r.scope[y], r.scope[x]) for r in self.runs for y in fields.values()):
            return  # An out= argument would be resized.
        expression = rule.template.format(
            x=x,
            d=order[0] if order else 0,
            e=order[-1] if order else 0,
            order=order,
            index=", ".join(self.random.choices(SLICES, k=rank)) or "...",
            dtype=f"torch.{self.random.choice(DTYPES)}",
            real=f"torch.{self.random.choice(FLOATS)}",
            **fields,
        )
        output = x if writing else f"t{self.defined}"
        statement = expression if writing else f"{output} = {expression}"
        inputs = [x, *fields.values()]
        saved = [target.clone() for target in targets] if writing else []
        code = compile(statement, "<statement>", "exec")
        errors = [run.attempt(code, rule, inputs, output) for run in self.runs]
        if None in errors:
            for target, values in zip(targets, saved, strict=False):
                target.copy_(values)
            return
        for run, error in zip(self.runs, errors, strict=True):
            run.errors[storage_id(run.scope[output])] = max(error or 0.0, run.error(output))
        self.keep(statement, output)

    def drop(self) -> None:
        if len(self.live) > 2:
            self.statements.append(f"del {self.live.pop(self.random.randrange(len(self.live) - 1))}")

    def read(self, name: str) -> None:
        tolerance = max(run.error(name) for run in self.runs)
        self.statements.append(f'yield "{name}", {name}, {tolerance:.2g}')


def random_program(seed: int, scale: Scale = SMALL) -> Program:
    return ProgramGenerator(seed, scale).generate()
