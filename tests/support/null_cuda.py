"""The controls of the double of the CUDA libraries, in tests/null_cuda/. Importing this does not load Braid."""

import contextlib
import ctypes
import json
from collections.abc import Iterator
from typing import Any
from unittest import mock

_process = ctypes.CDLL(None)

# Whether this process runs on the double, where kernels compute nothing.
IS_LOADED = hasattr(_process, "null_cuda_counters")

# The counters of what a GPU would punish, later or in silence.
_FAULTS = ("errors", "captures_spoiled", "escaped_capture", "pageable_in_graph")

if IS_LOADED:
    _process.null_cuda_counters.restype = ctypes.c_char_p
    _process.null_cuda_set_capacity.restype = ctypes.c_size_t


def counters() -> dict[str, int]:
    """Running totals of calls to CUDA, and for each GPU whether it has a context and how many bytes are allocated."""
    return dict(json.loads(_process.null_cuda_counters()))


def faults_in(counts: dict[str, int]) -> dict[str, int]:
    return {name: counts[name] for name in _FAULTS if counts[name]}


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


def _answer(size: int, value: int) -> None:
    if IS_LOADED:
        _process.null_cuda_answer(ctypes.c_size_t(size), ctypes.c_long(value))


@contextlib.contextmanager
def answering(by_bytes: dict[int, int]) -> Iterator[None]:
    """Gives every read of just that many bytes that value, for a program to branch on. On a GPU it does nothing."""
    for size, value in by_bytes.items():
        _answer(size, value)
    try:
        yield
    finally:
        if IS_LOADED:
            _process.null_cuda_forget_answers()


@contextlib.contextmanager
def ending_generation() -> Iterator[None]:
    """Transformers' generate() asks the device whether it is done. This answers yes once the text is long enough."""
    from transformers import MaxLengthCriteria

    ask = MaxLengthCriteria.__call__

    def answer_and_ask(criteria: MaxLengthCriteria, tokens: Any, *arguments: Any, **keywords: Any) -> Any:
        _answer(1, tokens.shape[1] >= criteria.max_length)
        return ask(criteria, tokens, *arguments, **keywords)

    with answering({1: False}), mock.patch.object(MaxLengthCriteria, "__call__", answer_and_ask):
        yield


def spoil_captures(count: int) -> None:
    """Spoils the next captures at their first node, as an op that makes an illegal call does."""
    _process.null_cuda_spoil_captures(count)


@contextlib.contextmanager
def peeking(argument: int, size: int, kernel: str = "") -> Iterator[ctypes.Array[ctypes.c_char]]:
    """Yields a buffer that gets the first bytes of an argument of the next kernel with that text in its name."""
    buffer = ctypes.create_string_buffer(size)
    _process.null_cuda_peek(kernel.encode(), ctypes.c_size_t(argument), buffer, ctypes.c_size_t(size))
    try:
        yield buffer
    finally:
        _process.null_cuda_peek(b"", ctypes.c_size_t(0), None, ctypes.c_size_t(0))
