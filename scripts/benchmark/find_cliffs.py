"""Time the programs of cliff_programs.py beside eager on the CPU, over dtypes, values, layouts and sizes.

Prints those that are slower than eager, and fails if there is one.
"""

from __future__ import annotations

import argparse
import inspect
import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from cliff_programs import ARITHMETIC, LOOPS
from torch import Tensor

MOST_TIME_RATIO = 1.25
FLUSH_SECONDS = 50e-6  # allowed on top of eager's time
#: A program that seems slow is timed again, since other work on the machine only ever adds time.
RUNS, RUNS_IF_SLOW = 3, 12

VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "half zeros": lambda x: x.relu(),
    "hundreds": lambda x: x * 200,
    "millions": lambda x: x * 1e7,
    "masked": lambda x: x.masked_fill(x > 0, -torch.inf),
    "masked by the lowest": lambda x: x.masked_fill(x > 0, torch.finfo(x.dtype).min),
}
LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "every other column": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "part of longer rows": lambda x: torch.cat([x, x[..., :3]], -1)[..., :-3],
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
}


@dataclass(frozen=True)
class Variant:
    sizes: tuple[int, ...] = (512, 1000)
    dtype: torch.dtype = torch.float32
    values: str = "normal"
    layout: str = "contiguous"
    #: The programs have met other sizes before, so their plans serve many.
    sizes_change: bool = False

    def __str__(self) -> str:
        words = ["x".join(map(str, self.sizes)), str(self.dtype).removeprefix("torch.")]
        words += [self.values] * (self.values != "normal") + [self.layout] * (self.layout != "contiguous")
        return ", ".join(words + ["changing"] * self.sizes_change)

    def numbers(self, sizes: tuple[int, ...]) -> Tensor:
        if self.dtype.is_floating_point:
            return VALUES[self.values](torch.randn(sizes, dtype=self.dtype))
        return torch.randint(0 if self.dtype == torch.bool else 1, 2 if self.dtype == torch.bool else 100, sizes).to(
            self.dtype
        )

    def operand(self, name: str, sizes: tuple[int, ...], device: str) -> Tensor:
        """x, y, z and mask have the variant's sizes, and row the last of them. The others are indices."""
        torch.manual_seed(sum(name.encode()))
        rows, columns = sizes[0], sizes[-1]
        if name == "row":
            return self.numbers((columns,)).to(device)
        limit_and_sizes = {
            "rows": (rows, (rows,)),
            "columns": (columns, (columns,)),
            "labels": (columns, (rows,)),
            "places": (columns, sizes),
        }
        if name in limit_and_sizes:
            return torch.randint(*limit_and_sizes[name]).to(device)
        return LAYOUTS[self.layout]((torch.rand(sizes) < 0.5 if name == "mask" else self.numbers(sizes)).to(device))

    def operands(self, device: str, growth: int = 0) -> Callable[[str], Tensor]:
        return cache(lambda name: self.operand(name, tuple(size + growth for size in self.sizes), device))


OTHER_DTYPES = (torch.float64, torch.bfloat16, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool)
OTHER_NUMBERS = [
    *(Variant(values=values) for values in VALUES),
    *(Variant(dtype=dtype) for dtype in OTHER_DTYPES),
    *(Variant(dtype=torch.float64, values=values) for values in ("hundreds", "masked")),
]
OTHER_SHAPES = [
    *(Variant(layout=layout) for layout in ("transposed", "every other column")),
    *(Variant((1 << 16, columns)) for columns in (3, 7, 12, 24)),
    *(Variant((1 << 16, 7), dtype) for dtype in (torch.bfloat16, torch.float64)),
    *(Variant(sizes) for sizes in ((4, 8), (64, 128), (3, 200_000), (2048, 2048))),
    *(
        Variant((8, channels, 28, 28), layout=layout)
        for channels, layout in ((48, "contiguous"), (48, "channels last"))
    ),
    Variant((1 << 16, 5), layout="part of longer rows"),
    Variant(sizes_change=True),
    Variant((1 << 16, 6), sizes_change=True),
]


def seconds(program: Callable[..., Any], operand: Callable[[str], Tensor], runs: int) -> float:
    arguments = [operand(name) for name in inspect.signature(program).parameters]
    synchronize = torch.get_device_module("braid").synchronize
    times = []
    for _ in range(runs):
        synchronize()
        start = time.perf_counter()
        result = program(*arguments)
        if arguments[0].device.type == "braid":
            synchronize()
        times.append(time.perf_counter() - start)
        del result
    return min(times)


def measure(variant: Variant, names: list[str], threads: int, shown_ratio: float) -> list[float]:
    """Returns Braid's time over eager's, for the programs that eager takes."""
    import torch_braid  # noqa: F401

    torch.set_num_threads(threads)
    warnings.simplefilter("ignore", UserWarning)
    sides = variant.operands("cpu"), variant.operands("braid")
    earlier = [variant.operands("braid", growth) for growth in (8, 16) if variant.sizes_change]
    ratios = []
    for name in names:
        program = (ARITHMETIC | LOOPS)[name]
        try:
            seconds(program, sides[0], 1)
        except (RuntimeError, IndexError, ValueError):
            continue
        for operand in (*earlier, sides[1]):
            seconds(program, operand, 1)
        for runs in (RUNS, RUNS_IF_SLOW):
            eager, braid = (seconds(program, operand, runs) for operand in sides)
            if (ratio := braid / (eager + FLUSH_SECONDS)) <= 1:
                break
        ratios.append(ratio)
        if ratio > shown_ratio:
            print(
                f"{variant!s:42}{name:36}eager {eager * 1e6:6.0f} µs  braid {braid * 1e6:6.0f} µs {ratio:6.2f}",
                flush=True,
            )
    if torch.get_device_module("braid").stats()["graphs_failed"] > 0:
        raise RuntimeError(f"a graph could not be compiled for {variant}")
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", default="", help="a regular expression for their names")
    parser.add_argument("--variants", default="", help="the same for the variants, as they are printed")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--show", type=float, default=MOST_TIME_RATIO, help="print the ratios above this")
    args = parser.parse_args()
    # As in compare.py, freed tensors stay in the process.
    os.environ.update(
        BRAID_TARGET="cpu", BRAID_COMPILE="sync", MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 32)
    )
    ratios = []
    for variant in (*OTHER_NUMBERS, *OTHER_SHAPES):
        programs = ARITHMETIC | LOOPS if variant in OTHER_NUMBERS else LOOPS
        names = [name for name in programs if re.search(args.programs, name)]
        if not names or not re.search(args.variants, str(variant)):
            continue
        # In a process of its own, so that its sizes are the first that each graph meets.
        with multiprocessing.get_context("spawn").Pool(1) as process:
            ratios += process.apply(measure, (variant, names, args.threads, args.show))
    slow = sum(ratio > MOST_TIME_RATIO for ratio in ratios)
    mean = torch.tensor(ratios).log().mean().exp()
    print(f"{slow} of {len(ratios)} take over {MOST_TIME_RATIO} times eager's time. The geometric mean is {mean:.2f}.")
    raise SystemExit(slow > 0)


if __name__ == "__main__":
    main()
