"""Runs programs in each way that Braid has on the CPU, and compares the bits. It needs BRAID_COMPILE=background."""

import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from support.device import DEVICE, stats, use_codegen
from support.programs import Program, data, read_all
from support.random_programs import LARGE, random_program

# One program at several sizes. Each gives its results on the host.
Case = list[Callable[[], list[torch.Tensor]]]


class FlushingEachOp(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        results = op(*arguments, **keywords or {})
        torch.braid.synchronize()
        return results


def bits_of(results: list[torch.Tensor]) -> list[bytes]:
    """All NaNs count as one."""
    plain = [torch.where(t.isnan(), torch.nan, t) if t.is_floating_point() else t for t in results]
    return [t.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes() for t in plain]


def each_way(case: Case) -> Iterator[tuple[str, int, list[torch.Tensor]]]:
    """Yields the way, the number of the sizes, and the results."""

    def runs(way: str, count: int = len(case)) -> Iterator[tuple[str, int, list[torch.Tensor]]]:
        return ((way, number, run()) for number, run in enumerate(case[:count]))

    use_codegen("cpu-tiles")
    blocks_before = stats()["blocks_streamed"]
    yield from runs("at first sight")
    yield from runs("the second time")
    torch.ops.braid._wait_for_compiles()
    yield from runs("interpreted, for any sizes")
    # A streamed graph sums block by block in every run, and flushes would make it another graph.
    if stats()["blocks_streamed"] == blocks_before:
        with FlushingEachOp():
            yield from runs("with a flush after each op")
    use_codegen("cpu")
    for way, count in (("compiled for its sizes", 1), ("compiled for any sizes", len(case))):
        for _ in range(2):
            yield from runs(f"before it is {way}", count)
        torch.ops.braid._wait_for_compiles()
        yield from runs(way, count)


def difference_between_ways(case: Case) -> str | None:
    first: dict[int, list[bytes]] = {}
    for way, number, results in each_way(case):
        bits = bits_of(results)
        if bits != first.setdefault(number, bits):
            differing = [k for k, (a, b) in enumerate(zip(bits, first[number], strict=True)) if a != b]
            return f"results {differing} of sizes {number} differ {way}"
    return None


def case_of(program: Program) -> Case:
    scope: dict[str, Any] = {"torch": torch, "data": data}
    exec(program.function_source(), scope)

    def run(binding: Any) -> list[torch.Tensor]:
        return [values for _, _, values, _ in read_all(scope["program"], DEVICE, binding)]

    return [functools.partial(run, binding) for binding in program.bindings]


class Attending(nn.Module):
    """Among the pixels, or from the first pixel to all, with heads of keys that the program repeats."""

    def __init__(self, repeats: int, is_causal: bool, has_one_query: bool) -> None:
        super().__init__()
        self.repeats, self.is_causal, self.has_one_query = repeats, is_causal, has_one_query

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        keys = image.flatten(2).mT.contiguous()[:, None]
        queries = torch.cat([keys * (head + 1) / 4 for head in range(self.repeats)], 1)
        repeated = keys[:, :, None].expand(-1, -1, self.repeats, -1, -1).flatten(1, 2).contiguous()
        queries = queries[:, :, :1] if self.has_one_query else queries
        mixed = F.scaled_dot_product_attention(queries, repeated, repeated, is_causal=self.is_causal).mean(1).mT
        return image + (mixed[..., None] if self.has_one_query else mixed.reshape(image.shape))


class OverChannels(nn.Sequential):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return super().forward(image.movedim(1, -1)).movedim(-1, 1)


class Gated(nn.Sequential):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image * super().forward(image).sigmoid()


def random_layer(pick: Callable[[Any], Any], width: int) -> nn.Module:
    """It keeps the number of channels."""
    hidden = pick((3, 20, 128, 500))
    layers: list[Callable[[], nn.Module]] = [
        lambda: nn.Conv2d(width, width, pick((1, 3, 5)), pick((1, 1, 2)), 2, pick((1, 1, 2)), pick((1, 2, width))),
        lambda: nn.Sequential(nn.Conv2d(width, hidden, 1), nn.GELU(), nn.Conv2d(hidden, width, 1)),
        lambda: nn.ConvTranspose2d(width, width, pick((2, 3)), pick((1, 2))),
        lambda: nn.BatchNorm2d(width),
        lambda: nn.GroupNorm(pick((1, 2, width)), width),
        lambda: nn.InstanceNorm2d(width),
        lambda: OverChannels(nn.LayerNorm(width), nn.Linear(width, hidden), nn.Mish(), nn.Linear(hidden, width)),
        lambda: Gated(nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, hidden, 1), nn.SiLU(), nn.Conv2d(hidden, width, 1)),
        lambda: pick((nn.Softmax(1), nn.LogSoftmax(-1), nn.Tanh(), nn.Softplus(), nn.ELU())),
        lambda: pick((nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(7), nn.AdaptiveMaxPool2d(6))),
        lambda: nn.Upsample(pick(((9, 14), (20, 11))), mode=pick(("nearest", "bilinear", "bicubic"))),
        lambda: Attending(pick((2, 3, 7)), pick((False, True)), pick((False, True))),
    ]
    return pick(layers)()


def random_network(seed: int) -> tuple[nn.Module, Case]:
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    width, dtype = pick((2, 4, 8, 24, 64, 128)), pick((torch.float32,) * 4 + (torch.bfloat16, torch.float64))
    middle = [random_layer(pick, width) for _ in range(3)]
    layers = nn.Conv2d(3, width, 3, padding=1), *middle, nn.Conv2d(width, pick((1, 3, 40)), 1)
    network, trains = nn.Sequential(*layers).to(DEVICE, dtype), pick((False, True))

    def run(image: torch.Tensor) -> list[torch.Tensor]:
        with torch.set_grad_enabled(trains):
            output = network(image.to(DEVICE))
        results = torch.autograd.grad(output.square().mean(), list(network.parameters())) if trains else [output]
        return [result.cpu() for result in results]

    shapes = [(pick((1, 2, 3, 6)), 3, pick((13, 16, 23)), pick((13, 20, 32))) for _ in range(3)]
    return network, [functools.partial(run, torch.randn(shape, dtype=dtype)) for shape in shapes]


def described_case(kind: str, seed: int) -> tuple[str, Case]:
    if kind == "networks":
        network, case = random_network(seed)
        return f"{network} in {next(network.parameters()).dtype}", case
    program = PROGRAMS[kind](seed)
    return f"{program.function_source()}{program.bindings}", case_of(program)


PROGRAMS: dict[str, Callable[[int], Any]] = {
    "small": random_program,
    "large": functools.partial(random_program, scale=LARGE),
}
KINDS = (*PROGRAMS, "networks")


def failures_among(kind: str, seeds: range) -> Iterator[str]:
    before = stats()
    for seed in seeds:
        description, case = described_case(kind, seed)
        if difference := difference_between_ways(case):
            yield f"{kind} {seed}: {difference}\n{description}"
    for counter in ("graphs_unplanned", "ops_fused", "kernels_compiled"):
        if stats()[counter] == before[counter]:
            yield f"{kind}: {counter} has not grown, so one of the ways was never taken"
