"""Time one token's attention over a quantized KV cache, in milliseconds for each layer.

The columns are eager, braid when the program holds the dequantized cache so that it must be stored, braid, and braid
with a bfloat16 cache. The cache is one token longer at each step.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
import torch_braid  # noqa: F401
from cache_formats import FORMATS, READERS
from torch import Tensor

WARM_UPS = 6
Layer = list[list[Tensor]]


def milliseconds_of_a_layer(
    args: argparse.Namespace, device: str, layer: Layer, unpack: Callable[..., Tensor], holds: bool = False
) -> float:
    layers = [[[part.to(device, copy=True) for part in cache] for cache in layer] for _ in range(args.layers)]
    queries = torch.randn(1, args.heads[0], 1, args.width).to(device, torch.bfloat16)

    def step(length: int) -> float:
        start, result, held = time.perf_counter(), queries, []
        for caches in layers:
            held = [unpack(*(part[:, :, :length] for part in cache)) for cache in caches]
            result = READERS[args.reader](result, *held)
            if not holds:
                held.clear()
            result.cpu()
        return time.perf_counter() - start

    for length in range(args.tokens - WARM_UPS, args.tokens):
        step(length)
        torch.ops.braid._wait_for_compiles()
    return 1e3 * statistics.median(step(args.tokens + k) for k in range(args.repeats)) / len(layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--reader", choices=READERS, default="grouped")
    parser.add_argument("--heads", type=int, nargs=2, default=[32, 8], metavar=("OF_QUERIES", "OF_KEYS"))
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    caches = [torch.randn(1, args.heads[1], args.tokens + args.repeats, args.width).bfloat16() for _ in range(2)]
    plain = milliseconds_of_a_layer(args, "braid", [[cache] for cache in caches], lambda cache: cache)
    print(f"{'':8} {'eager':>8} {'stored':>8} {'braid':>8} {'bfloat16':>8}")
    for name in args.formats:
        pack, unpack = FORMATS[name]
        layer = [pack(cache) for cache in caches]
        ways = [("cpu", False), ("braid", True), ("braid", False)]
        times = [milliseconds_of_a_layer(args, device, layer, unpack, holds) for device, holds in ways]
        print(f"{name:8}", *(f"{each:8.2f}" for each in [*times, plain]), flush=True)


if __name__ == "__main__":
    main()
