"""Runs pending work around an optimizer's step, which has effects on the host that no flush could take back."""

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


def _finish_backward(*_: object) -> None:
    """If backward runs out of memory, that must be raised before the optimizer counts a step."""
    if not torch.compiler.is_compiling():
        torch.ops.braid._flush_if_backward_ended()


def _launch(*_: object) -> None:
    """Hand the step to the GPU now, and not at the next read or the next step's first product."""
    if not torch.compiler.is_compiling():
        torch.ops.braid._flush_for_optimizer()


def flush_around_optimizer_steps() -> None:
    register_optimizer_step_pre_hook(_finish_backward)
    # On the CPU nothing would overlap, and waiting saves storing the gradients that zero_grad() drops.
    if torch.ops.braid._target() == "cuda":
        register_optimizer_step_post_hook(_launch)
