"""Runs code that was written for CUDA on braid. docs/internals/process.md lists what that replaces."""

import functools
import multiprocessing.spawn
from typing import Any

from torch_braid._redirect.amp import redirect_mixed_precision
from torch_braid._redirect.attention import redirect_attention
from torch_braid._redirect.cuda_module import redirect_cuda_module
from torch_braid._redirect.distributed import redirect_distributed
from torch_braid._redirect.tensors import redirect_tensors
from torch_braid._wrapping import AnyFunction, wrap


class _RedirectOnArrival:
    def __reduce__(self) -> Any:
        return redirect_cuda, ()


def _prepare_child(get_preparation_data: AnyFunction, name: str, /) -> dict[str, Any]:
    """A spawned process unpickles this before it imports the main module."""
    return {**get_preparation_data(name), "braid": _RedirectOnArrival()}


@functools.cache
def redirect_cuda() -> None:
    """Send "cuda", .cuda(), autocast, GradScaler and the usual torch.cuda calls to braid, on either target.

    Call it before the code that names CUDA is imported. It lasts as long as the process, and holds in the processes
    that multiprocessing starts. `python -m torch_braid run` does the same for a script.
    """
    redirect_tensors()
    redirect_cuda_module()
    redirect_mixed_precision()
    redirect_attention()
    redirect_distributed()
    wrap(multiprocessing.spawn, "get_preparation_data")(_prepare_child)
