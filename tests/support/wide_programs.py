"""Generates random programs that widen thin inputs to a x b values, work on those, and narrow them again.

Most take gradients too. Every statement is well conditioned, so one relative tolerance serves all results.
"""

import random
from typing import Any

import torch

from support.programs import Binding, Program

# Fields: {x} and {y} are inputs of a and of b short rows, {w} and {other} are wide, {d} is one of their dimensions,
# and {places} has an index below 3 for each of the a rows.
WIDENINGS = (
    "{x} @ {y}.mT",
    "{x} @ {y}.mT",
    "({y} @ {x}.mT).mT",
    "({x}.unsqueeze(-2) - {y}.unsqueeze(-3)).square().sum(-1).neg().exp()",
    "torch.cdist({x}, {y} + 9) / 9",
    "torch.cdist({x}, {y}, p=1.0)",
    "{x}[..., :1] * {y}[..., 0].unsqueeze(-2)",
    "F.linear({x}, {y}.flatten(0, -2)[:b], {y}.flatten()[:b])",
    "{y}.mT.index_select(-2, {places})",
    "{y}.mT[..., {places}, :] * {x}[..., :1]",
    "F.embedding({places}, {y}.flatten(0, -2)[:b].T.contiguous()) + {x}[..., :1]",
)
CHANGES = (
    *("{w}.softmax({d})", "{w}.softmax(-1)", "{w}.log_softmax({d})", "{w}.tanh()", "F.gelu({w})", "{w} * s"),
    *("{w} + {other}", "{w}.sin() * {other}.cos()", "{w} - {w}.mean({d}, keepdim=True)", "{w} / ({w}.abs() + 1)"),
    *("{w} - {w}.amax({d}, keepdim=True)", "{w}.cumsum({d}) / {w}.shape[{d}]", "{w}.flip({d})", "{w}.roll(k, {d})"),
    *("F.layer_norm({w} + {y}[..., 0].unsqueeze(-2), (b,), eps=0.1)", "F.dropout({w}, 0.25)", "{w}.contiguous()"),
    "{w}.masked_fill(torch.arange(a, device=device)[:, None] + o < torch.arange(b, device=device), -1.0)",
    *("({w} * 2).add_({other}).tanh_()", "{w}.reshape(-1).cos().view({w}.shape)", "{w}.mT.contiguous().mT"),
    *("torch.cat([{w}[..., 1:], {other}[..., :1]], -1)", "F.pad({w}[..., 1:, :], (0, 0, 0, 1))"),
    *("({w} @ {y}).tanh() @ {y}.mT", "{w}.clone().index_fill_(-2, {places}[:1], 0.5)", "torch.special.i0e({w} * {w})"),
)
NARROWINGS = (
    *("{w} @ {y}", "{w} @ {y}", "{w}.mT @ {x}", "{w} @ {y}[..., :1]", "{w}.sum({d})", "{w}.mean()", "{w}.amax({d})"),
    *("{w}.logsumexp({d})", "{w}.var({d})", "{w}.topk(2, {d}).values.sum({d})", "({w} * {other}).sum((-2, -1))"),
    *("{w}.sort({d}).values.sin().sum({d})", "{w}[..., o, :].clone()", "{w}[..., 1::2, 1:].sum({d})", "{w}.min()"),
    "F.cross_entropy({w}.movedim(-1, 1), {places}.expand({w}.shape[:-1]))",
    "F.cross_entropy({w}.flatten(0, -2), {places}.expand({w}.shape[:-1]).flatten(), label_smoothing=0.1)",
    "{y}.mT.index_add(-2, {places}, {w})",
    "({y}.mT * 2).index_add_(-2, {places}, {w}, alpha=s)",
    "{y}.mT.scatter_add(-2, {places}[:, None].expand_as({w}), {w})",
    "{y}.mT.scatter_reduce(-2, {places}[:, None].expand_as({w}), {w}, 'mean', include_self=False)",
    "{y}.mT.scatter_reduce(-2, {places}[:, None].expand_as({w}), {w}, 'amax')",
    "{y}.movedim(-1, 0).index_put(({places},), {w}.movedim(-2, 0), accumulate=True)",
)
# Where two elements are nearly equal, these may pick another than eager does, which moves a gradient.
CHOOSERS = ("max", "min", "topk", "sort", "abs", "p=1.0")
TOLERANCES = {"float64": 1e-9, "float32": 3e-4}


class WideProgramGenerator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.dtype = self.random.choice(list(TOLERANCES))
        self.has_gradients = self.random.random() < 0.6
        self.batch = self.random.choice(("", "c, "))
        self.statements = ["F = torch.nn.functional", f"torch.manual_seed({seed})"]
        self.wide: list[str] = []
        self.inputs = {size: [self.new_input(size) for _ in range(2)] for size in "ab"}
        self.places = self.define("(torch.arange(a) * k // 2 % 3).to(device)")

    def binding(self) -> Binding:
        choice = self.random.choice
        sizes = {"a": choice((8, 13, 24, 37, 64)), "b": choice((7, 16, 29, 48)), "c": choice((2, 3, 4))}
        return {**sizes, "o": choice((0, 1, 2)), "s": choice((0.5, -1.5)), "k": choice((1, 2, 3))}

    def define(self, expression: str) -> str:
        name = f"t{len(self.statements)}"
        self.statements.append(f"{name} = {expression}")
        return name

    def new_input(self, rows: str) -> str:
        generator = f"torch.Generator().manual_seed({len(self.statements)})"
        values = f"torch.randn({self.batch}{rows}, 3, dtype=torch.{self.dtype}, generator={generator}).to(device)"
        return self.define(values + (".requires_grad_()" if self.has_gradients else ""))

    def apply(self, templates: tuple[str, ...]) -> str:
        choice = self.random.choice
        if self.has_gradients:
            templates = tuple(template for template in templates if not any(word in template for word in CHOOSERS))
        fields = {"x": choice(self.inputs["a"]), "y": choice(self.inputs["b"]), "places": self.places}
        if self.wide:
            fields |= {"w": choice(self.wide[-2:] + self.wide[-1:] * 2), "other": choice(self.wide)}
        return self.define(choice(templates).format(d=choice((-1, -1, -2)), **fields))

    def generate(self) -> Program:
        results = []
        for _ in range(self.random.randint(1, 3)):
            self.wide.append(self.apply(WIDENINGS))
            self.wide.extend(self.apply(CHANGES) for _ in range(self.random.randint(0, 4)))
            results.extend(self.apply(NARROWINGS) for _ in range(self.random.randint(1, 2)))
        if self.random.random() < 0.15:
            results.append(self.wide.pop(self.random.randrange(len(self.wide))))
        self.statements.extend(f"del {name}" for name in self.wide)
        if self.has_gradients:
            inputs = [*self.inputs["a"], *self.inputs["b"]]
            loss = " + ".join(f"{name}.square().mean()" for name in results)
            gradients = self.define(f"torch.autograd.grad({loss}, [{', '.join(inputs)}], materialize_grads=True)")
            results.append(self.define(f"torch.cat([gradient.flatten() for gradient in {gradients}])"))
        bindings = tuple(self.binding() for _ in range(3))
        sizes = [self.sizes_of(results, binding) for binding in bindings]
        for name in results:
            tolerance = TOLERANCES[self.dtype] * max(1.0, *(size[name] for size in sizes))
            self.statements.append(f'yield "{name}", {name}, {tolerance:.2g}')
        return Program(tuple(self.statements), bindings)

    def sizes_of(self, names: list[str], binding: Binding) -> dict[str, float]:
        scope: dict[str, Any] = {"torch": torch, "device": "cpu", **binding}
        exec("\n".join(self.statements), scope)
        return {name: float(scope[name].detach().abs().max()) for name in names}


def wide_program(seed: int) -> Program:
    return WideProgramGenerator(seed).generate()
