"""Backward of memory-efficient attention gets forward's dropout, whichever of the two is replayed."""

import struct

import pytest
import torch
from support import null_cuda
from support.counters import counting
from support.data import noise
from support.device import DEVICE, seed_generators, synchronize

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target]

aten = torch.ops.aten
SEED = 0x1234_5678_9ABC
DROPOUT = 0.25


def forward(x):
    return aten._scaled_dot_product_efficient_attention(x, x, x, None, True, DROPOUT)


def backward(x, saved):
    return aten._scaled_dot_product_efficient_attention_backward(
        x, x, x, x, None, *saved, DROPOUT, [True] * 3 + [False]
    )[0]


def flush(x, is_replayed):
    """One op alone is too little for a CUDA graph."""
    _kept = x @ x.mT @ x @ x.mT if is_replayed else None
    synchronize()


def gradients(device, replays_forward, replays_backward):
    x, results = noise(device, 2, 4, 32, 16), []
    seed_generators(device, SEED)
    for _ in range(8):
        saved = forward(x)
        flush(x, replays_forward)
        gradient = backward(x, saved)
        flush(x, replays_backward)
        results.append(gradient.cpu())
        del saved, gradient
    return results


@pytest.mark.parametrize("replays_forward", [False, True])
@pytest.mark.parametrize("replays_backward", [False, True])
def test_gradients_are_eagers(replays_forward, replays_backward):
    with counting() as counts:
        actual = gradients(DEVICE, replays_forward, replays_backward)
    torch.testing.assert_close(actual, gradients("cuda", False, False), rtol=1e-4, atol=1e-4)
    assert (counts["cuda_graphs_replayed"] > 0) == (replays_forward or replays_backward)


def watch_backward(x, saved):
    """Returns the start of the backward kernel's parameters, and how often the host waited for the GPU to launch it."""
    with null_cuda.counting() as calls, null_cuda.peeking(argument=0, size=512, kernel="fmha_cutlassB") as parameters:
        _gradient = backward(x, saved)
        torch.braid.memory_allocated()  # flushes, and does not wait
    return parameters.raw, calls["syncs"]


@pytest.mark.needs_double
def test_backward_gets_the_seed_and_offset_without_waiting_for_the_gpu():
    x = noise(DEVICE, 1, 3, 24, 8)
    seed_generators(DEVICE, SEED)
    for step in range(4):  # the first runs at once
        (offset,) = struct.unpack("q", torch.braid.get_rng_state()[8:].numpy())
        saved = forward(x)
        if step % 2:
            synchronize()
        parameters, waits = watch_backward(x, saved)
        assert struct.pack("qq", SEED, offset) in parameters
        assert waits == 0


@pytest.mark.needs_double
def test_a_seed_that_was_overwritten_is_read_from_the_gpu():
    x = noise(DEVICE, 1, 3, 24, 8)
    for flushes in (False, True, False):
        saved = forward(x)
        if flushes:
            synchronize()
        saved[2].add_(1)
        with null_cuda.answering({8: SEED + 1}):
            parameters, waits = watch_backward(x, saved)
        assert struct.pack("q", SEED + 1) in parameters
        assert waits == 1
