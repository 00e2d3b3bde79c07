"""Pending work belongs to the process, not to the thread that recorded it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.compare import assert_holds
from support.data import noise
from support.device import DEVICE


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=120)


@pytest.mark.needs_values
def test_pending_values_pass_between_threads():
    counter = torch.zeros(3, device=DEVICE) + 4
    snapshot = counter * 10
    squared = on_another_thread(lambda: counter.add_(1).square())
    counter.neg_()
    assert on_another_thread(snapshot.tolist) == [40] * 3
    assert_holds(squared, [25] * 3)
    assert_holds(counter, [-5] * 3)


@pytest.mark.needs_values
def test_threads_record_and_read_at_the_same_time():
    shared = torch.ones(16, device=DEVICE) * 2

    def accumulate(increment):
        total = torch.zeros(16, device=DEVICE)
        for step in range(60):
            total = total + shared * increment
            if step % 20 == 0:
                assert total[0].item() == 2 * increment * (step + 1)
        return total

    with ThreadPoolExecutor(8) as pool:
        for increment, total in enumerate(pool.map(accumulate, range(8), timeout=240)):
            assert_holds(total, [120 * increment] * 16)


def test_threads_run_backward_at_the_same_time():
    def gradient(seed):
        x = noise(DEVICE, 20, seed=seed).requires_grad_()
        (x * x).sum().backward()
        return x.grad.cpu()

    with ThreadPoolExecutor(3) as pool:
        for seed, result in enumerate(pool.map(gradient, range(9), timeout=240)):
            torch.testing.assert_close(result, noise("cpu", 20, seed=seed) * 2, rtol=0, atol=0)
