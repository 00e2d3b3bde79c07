"""Lets a script insist on a GPU's attention kernel where there is no GPU."""

import torch

from torch_braid._wrapping import AnyFunction, wrap


def redirect_attention() -> None:
    if torch.ops.braid._target() != "cpu":
        return

    # The CPU has one fused kernel, which takes no dropout. The formula stands in for those that it lacks.
    @wrap(torch._C, "_set_sdp_use_math")
    def keep_the_formula(set_use_math: AnyFunction, enabled: bool, /) -> None:
        set_use_math(True)
