"""The controls of the double of the CUDA libraries, in tests/null_cuda/. Importing this does not load Braid."""

import contextlib
import ctypes
import json
from collections.abc import Iterator

_process = ctypes.CDLL(None)

# Whether this process runs on the double, where kernels compute nothing.
IS_LOADED = hasattr(_process, "null_cuda_counters")

if IS_LOADED:
    _process.null_cuda_counters.restype = ctypes.c_char_p
    _process.null_cuda_set_capacity.restype = ctypes.c_size_t


def counters() -> dict[str, int]:
    """Running totals of calls to CUDA, and for each GPU whether it has a context and how many bytes are allocated."""
    return dict(json.loads(_process.null_cuda_counters()))


@contextlib.contextmanager
def counting() -> Iterator[dict[str, int]]:
    """Yields a dict that afterwards holds each counter's growth."""
    before, growth = counters(), dict[str, int]()
    yield growth
    growth.update({name: total - before[name] for name, total in counters().items()})


@contextlib.contextmanager
def free_memory(free_bytes: int) -> Iterator[None]:
    """Leaves GPU 0 only this much more than is allocated now."""
    earlier = _process.null_cuda_set_capacity(ctypes.c_size_t(counters()["bytes_0"] + free_bytes))
    try:
        yield
    finally:
        _process.null_cuda_set_capacity(ctypes.c_size_t(earlier))


@contextlib.contextmanager
def answering(by_bytes: dict[int, int]) -> Iterator[None]:
    """Gives every read of just that many bytes that value, for a program to branch on. On a GPU it does nothing."""
    for size, value in by_bytes.items() if IS_LOADED else ():
        _process.null_cuda_answer(ctypes.c_size_t(size), ctypes.c_long(value))
    try:
        yield
    finally:
        if IS_LOADED:
            _process.null_cuda_forget_answers()


def spoil_captures(count: int) -> None:
    """Spoils the next captures at their first node, as an op that makes an illegal call does."""
    _process.null_cuda_spoil_captures(count)


@contextlib.contextmanager
def peeking(argument: int, size: int) -> Iterator[ctypes.Array[ctypes.c_char]]:
    """Yields a buffer that gets the first bytes of an argument of the next kernel, which the block must launch."""
    buffer = ctypes.create_string_buffer(size)
    _process.null_cuda_peek(ctypes.c_size_t(argument), buffer, ctypes.c_size_t(size))
    yield buffer
