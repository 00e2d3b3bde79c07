"""Pinned memory and DataLoader workers."""

import pytest
import torch
from support.compare import assert_holds
from support.device import DEVICE
from torch.utils.data import DataLoader, TensorDataset


@pytest.mark.braid_only
def test_pinned_memory_round_trip():
    plain = torch.arange(3.0)
    pinned = plain.pin_memory()
    assert pinned.is_pinned() and not plain.is_pinned()
    assert torch.empty(3, pin_memory=True).is_pinned()
    result = (pinned.to(DEVICE, non_blocking=True) * 2).to("cpu", non_blocking=True)
    torch.braid.synchronize()
    torch.testing.assert_close(result, plain * 2, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")
def test_workers_fork_while_work_is_pending():
    total = torch.zeros(2, device=DEVICE) + 100
    loader = DataLoader(TensorDataset(torch.arange(16.0).view(8, 2)), 2, num_workers=2, pin_memory=True, timeout=120)
    for (batch,) in loader:
        assert batch.is_pinned() == (DEVICE == "braid")
        total += batch.to(DEVICE, non_blocking=True).sum(0)
    assert_holds(total, [156, 164])
