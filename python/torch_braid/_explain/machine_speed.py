"""The speed that this machine's processor reaches in a matrix product, as a yardstick for a program's products."""

import functools
import time

import torch

# Large enough to reach the processor's speed, and small enough to take some milliseconds on one core.
_ROWS = 768
_TRIES = 4


@functools.cache
def operations_per_second(threads: int) -> float:
    """Time eager PyTorch in float32. `threads` is the present number, for which the result is kept."""
    matrix = torch.ones(_ROWS, _ROWS, dtype=torch.float32, device="cpu")
    result = torch.zeros_like(matrix)
    times = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        torch.mm(matrix, matrix, out=result)
        times.append(time.perf_counter() - start)
    return 2 * _ROWS**3 / min(times)
