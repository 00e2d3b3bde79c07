"""Time nn.LSTM and nn.GRU on braid's CPU target, as a multiple of eager's speed, over batches and widths."""

from __future__ import annotations

import argparse
import copy
import functools
import itertools
import statistics
import time

import torch
import torch_braid  # noqa: F401
from torch import Tensor, nn

LAYERS = {"LSTM": nn.LSTM, "GRU": nn.GRU}
FEWEST_ROUNDS = 3


def step(layer: nn.Module, inputs: Tensor, trains: bool) -> float:
    """Returns its seconds."""
    start = time.perf_counter()
    with torch.set_grad_enabled(trains):
        loss = layer(inputs)[0].square().mean()
    if trains:
        layer.zero_grad()
        loss.backward()
    loss.item()
    return time.perf_counter() - start


def speed_of(layer: nn.Module, inputs: Tensor, trains: bool, seconds: float) -> float:
    """The two devices take turns, and the medians are compared."""
    eager = functools.partial(step, layer, inputs, trains)
    braid = functools.partial(step, copy.deepcopy(layer).to("braid"), inputs.to("braid"), trains)
    rounds = max(FEWEST_ROUNDS, int(seconds / (eager() + braid())))
    eager_times, braid_times = zip(*((eager(), braid()) for _ in range(rounds)), strict=True)
    return statistics.median(eager_times) / statistics.median(braid_times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32, 256])
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 128, 512, 1024])
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    options = parser.parse_args()
    print(f"{'batch':>26}" + "".join(f"{batch:7}" for batch in options.batches))
    for name, trains, width in itertools.product(LAYERS, (False, True), options.widths):
        layer = LAYERS[name](width, width)
        inputs = (torch.randn(options.steps, batch, width) for batch in options.batches)
        speeds = "".join(f"{speed_of(layer, batch, trains, options.seconds):7.2f}" for batch in inputs)
        print(f"{name:5}{'training' if trains else 'inference':10} width {width:4}{speeds}", flush=True)


if __name__ == "__main__":
    main()
