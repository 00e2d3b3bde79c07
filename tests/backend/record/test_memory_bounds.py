"""Pending work holds a bounded amount of memory."""

import gc
import os
from pathlib import Path

import pytest
import torch
from support.compare import assert_holds
from support.device import DEVICE, synchronize

MEGABYTE = 2**20


def bytes_in_use():
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") + (torch.braid.memory_allocated() if DEVICE == "braid" else 0)


@pytest.mark.parametrize(
    ("elements", "steps", "limit"),
    [(2048, 12_000, 48 * MEGABYTE), (4 * MEGABYTE, 250, 2048 * MEGABYTE)],
    ids=["many_small_inputs", "few_large_inputs"],
)
def test_a_loop_that_never_reads_lets_go_of_its_inputs(native_codegen, elements, steps, limit):
    """Each case feeds in about twice its limit."""
    total, batch = torch.zeros(elements, device=DEVICE), torch.ones(elements)
    warm_up = steps // 10
    for _ in range(warm_up):
        total += batch.to(DEVICE, copy=True)
    before = bytes_in_use()
    for _ in range(steps):
        total += batch.to(DEVICE, copy=True)
    assert bytes_in_use() - before < limit
    assert_holds(total[-2:], [warm_up + steps] * 2)


@pytest.mark.braid_only
def test_memory_statistics_follow_live_tensors(native_codegen):
    gc.collect()
    synchronize()
    before = torch.braid.memory_allocated()
    x = (torch.ones(MEGABYTE, device=DEVICE) * 2 + 1).sqrt()
    synchronize()
    assert 4 * MEGABYTE <= torch.braid.memory_allocated() - before < 8 * MEGABYTE
    assert torch.accelerator.memory_allocated() == torch.braid.memory_allocated()
    assert torch.braid.max_memory_allocated() >= before + 4 * MEGABYTE
    del x
    synchronize()
    assert torch.braid.memory_allocated() - before < MEGABYTE


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_a_loop_that_draws_keeps_few_of_its_draws(native_codegen):
    position = torch.zeros(MEGABYTE // 4, device=DEVICE)
    synchronize()
    flushes = torch.braid.stats()["graphs_run"]
    for _ in range(200):
        position = position + torch.randn(MEGABYTE // 4, device=DEVICE)
    assert 200 / 40 <= torch.braid.stats()["graphs_run"] - flushes <= 200 / 30
    assert position.std().item() == pytest.approx(200**0.5, rel=0.02)
