"""Count what Braid compiles after step 50 of 1,000, while the learning rate or the sequence length changes."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable

import torch
import torch_braid  # noqa: F401
from transformers import BertConfig, BertModel
from workloads import WORKLOADS, Setup, Step

STEPS = 1000
EARLY_STEPS = 50


def changing_learning_rate() -> Step:
    return WORKLOADS["mlp_train"](Setup("braid", False, lambda f: f))


def changing_length() -> Step:
    config = BertConfig(
        num_hidden_layers=2, hidden_size=64, num_attention_heads=2, intermediate_size=128, max_position_embeddings=1024
    )
    model = torch.nn.Module.to(BertModel(config).eval(), "braid")
    lengths = random.Random(0).sample(range(2, STEPS + 2), STEPS)

    @torch.no_grad()
    def step(i: int) -> torch.Tensor:
        return model(torch.randint(1000, (2, lengths[i])).to("braid")).last_hidden_state.square().mean()

    return step


def late_compiles(build: Callable[[], Step]) -> int:
    step = build()

    def compiled_by(steps: range) -> int:
        for i in steps:
            step(i).item()
            torch.ops.braid._wait_for_compiles()  # so that a compile counts at the step that asked for it
        totals = torch.get_device_module("braid").stats()
        return int(totals["kernels_compiled"] + totals["kernels_loaded"])

    early = compiled_by(range(EARLY_STEPS))
    late = compiled_by(range(EARLY_STEPS, STEPS)) - early
    print(f"{build.__name__}: {late} kernels after step {EARLY_STEPS}")
    return late


if __name__ == "__main__":
    sys.exit(sum(map(late_compiles, (changing_learning_rate, changing_length))) > 0)
