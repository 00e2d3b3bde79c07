"""Programs that leave Braid nothing to gain. They are run by name."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from workloads import Setup, Step, workload


@workload
def wide_lstm(s: Setup) -> Step:
    """Nearly all of its time is in large matrix products, and eager has a fused kernel for the rest."""
    time_steps, batch, width = 32, 256, 1024
    model = nn.LSTM(width, width).to(s.device)
    xs = torch.randn(time_steps, batch, width).to(s.device)
    forward = s.jit(model)

    @torch.no_grad()
    def step(i: int) -> Tensor:
        return forward(xs)[0].square().mean()

    return step


@workload
def read_every_op(s: Setup) -> Step:
    """Iterates x = cos(x) on one number, and reads each iterate. So every graph has a single op."""
    start = torch.rand(()).to(s.device)
    advance = s.jit(lambda x: x.cos())

    def step(i: int) -> Tensor:
        x, total = start, 0.0
        for _ in range(100):
            x = advance(x)
            total += x.item()
        return torch.tensor(total)

    return step
