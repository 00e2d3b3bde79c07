"""Time a few rows times a quantized weight on braid, as a multiple of the speed with a bfloat16 weight.

Each step goes through enough different layers for their weights to come from memory, as in decoding.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
import torch_braid  # noqa: F401
from torch import Tensor
from weight_formats import FORMATS, Packed

WARM_UPS = 3


def layers_of(packed: Packed, count: int) -> list[Callable[[], Tensor]]:
    tensors, weight = packed
    return [functools.partial(weight, *(tensor.to("braid") for tensor in tensors)) for _ in range(count)]


def seconds_of_a_step(layers: list[Callable[[], Tensor]], x: Tensor, repeats: int) -> float:
    def step() -> float:
        start = time.perf_counter()
        results = [F.linear(x, weight()) for weight in layers]
        results[-1].cpu()
        return time.perf_counter() - start

    for _ in range(WARM_UPS):
        step()
        torch.ops.braid._wait_for_compiles()
    return statistics.median(step() for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--sizes", type=int, nargs=2, default=[4096, 4096], metavar=("OUTPUTS", "INPUTS"))
    parser.add_argument("--groups", type=int, nargs="+", default=[32, 128])
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    inputs = [torch.randn(rows, args.sizes[1]).bfloat16().to("braid") for rows in args.rows]
    weights = args.layers * args.sizes[0] * args.sizes[1]
    plain = layers_of(([torch.randn(args.sizes).bfloat16()], lambda weight: weight), args.layers)
    baselines = [seconds_of_a_step(plain, x, args.repeats) for x in inputs]
    print("bfloat16, billions of weights a second:", *(f"{weights / seconds / 1e9:.1f}" for seconds in baselines))
    for name in args.formats:
        for group in args.groups:
            layers = layers_of(FORMATS[name](args.sizes[0], args.sizes[1], group, torch.bfloat16), args.layers)
            speeds = (
                old / seconds_of_a_step(layers, x, args.repeats) for x, old in zip(inputs, baselines, strict=True)
            )
            print(f"{name:20} groups of {group:3}", *(f"{speed:5.2f}" for speed in speeds), flush=True)


if __name__ == "__main__":
    main()
