"""The table of ordinary programs, and the loop that most of them share."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# Each item is the result of one more step.
Steps = Iterator[Tensor]


@dataclass(frozen=True)
class Ordinary:
    steps_on: Callable[[str], Steps]
    # What it must read from the double of CUDA to go on: by the size of a read in bytes, its value.
    answers: dict[int, int]
    # Whether its sizes recur, so that its steady steps should replay.
    replays: bool


PROGRAMS: dict[str, Ordinary] = {}
CHECKS_HOLD = {1: 1}


def ordinary(answers: dict[int, int] | None = None, replays: bool = True) -> Callable[[Any], Any]:
    def register(steps_on: Callable[[str], Steps]) -> Callable[[str], Steps]:
        PROGRAMS[steps_on.__name__] = Ordinary(steps_on, answers or {}, replays)
        return steps_on

    return register


def train(
    device: str, optimizer: torch.optim.Optimizer, loss_of: Callable[..., Tensor], batches: Iterable[Iterable[Tensor]]
) -> Steps:
    for _epoch in itertools.count():
        for batch in batches:
            optimizer.zero_grad()
            loss = loss_of(*(tensor.to(device, non_blocking=True) for tensor in batch))
            loss.backward()
            optimizer.step()
            yield loss.detach()


def labelled(classes: int, *shape: int) -> list[tuple[Tensor, Tensor]]:
    """A few batches of random inputs, with a class for each."""
    return [(torch.randn(shape), torch.randint(classes, shape[:1])) for _ in range(2)]


def mlp(*widths: int) -> torch.nn.Sequential:
    layers = [(torch.nn.Linear(*pair), torch.nn.ReLU(), torch.nn.Dropout(0.1)) for pair in itertools.pairwise(widths)]
    return torch.nn.Sequential(*itertools.chain(*layers))[:-2]
