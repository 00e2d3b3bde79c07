"""Hands an optimizer's step to the GPU when it ends, and not at the next read or the next step's first product."""

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


def _launch(*_: object) -> None:
    if not torch.compiler.is_compiling():
        torch.ops.braid._flush_for_optimizer()


def launch_optimizer_steps_at_once() -> None:
    # On the CPU nothing would overlap, and waiting saves storing the gradients that zero_grad() drops.
    if torch.ops.braid._target() == "cuda":
        register_optimizer_step_post_hook(_launch)
