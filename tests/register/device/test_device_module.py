"""torch.braid, torch.accelerator, and the tools that users point at a device."""

from pathlib import Path

import pytest
import torch
from support.compare import assert_holds
from support.data import noise
from support.device import DEVICE

pytestmark = pytest.mark.braid_only


def test_braid_is_the_accelerator():
    assert torch.braid.is_available() and torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == "braid"
    assert torch.accelerator.device_count() == torch.braid.device_count() >= 1
    assert torch.ones(1, device="braid").device == torch.device("braid", torch.braid.current_device())


def test_a_device_that_does_not_exist_is_an_error():
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        torch.ones(1, device="braid:99")


@pytest.mark.parametrize("module", ["braid", "accelerator"])
def test_synchronize_runs_pending_work(module):
    torch.braid.synchronize()
    before = torch.braid.stats()["graphs_run"]
    pending = torch.ones(3, device=DEVICE) * 2
    assert torch.braid.stats()["graphs_run"] == before
    getattr(torch, module).synchronize()
    assert torch.braid.stats()["graphs_run"] == before + 1
    assert_holds(pending, [2, 2, 2])


def test_work_on_a_side_stream_is_ordered_by_waits():
    main, side = torch.accelerator.current_stream(), torch.Stream(DEVICE)
    x = torch.ones(3, device=DEVICE) * 2
    side.wait_stream(main)
    with side:
        assert torch.accelerator.current_stream() == side
        y = x + 1
        x.record_stream(side)
    main.wait_stream(side)
    assert torch.accelerator.current_stream() == main
    assert_holds(y * 2, [6, 6, 6])


@pytest.mark.parametrize("blocking", [False, True])
def test_events_time_the_work_between_them(blocking):
    start, end = (torch.Event(DEVICE, enable_timing=True, blocking=blocking) for _ in range(2))
    x = noise(DEVICE, 256, 256)
    start.record()
    product = x @ x
    end.record()
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) > 0
    torch.testing.assert_close(product.cpu(), x.cpu() @ x.cpu(), rtol=1e-4, atol=1e-3)


def test_default_device():
    torch.set_default_device(DEVICE)
    try:
        made = torch.tensor([1.0, 2.0]) + torch.arange(2)
        layer = torch.nn.Linear(2, 2)
    finally:
        torch.set_default_device(None)
    assert_holds(made, [1, 3])
    assert layer.weight.device.type == DEVICE


@pytest.mark.needs_values
def test_printing():
    x = torch.arange(3.0, device=DEVICE) / 2
    assert repr(x) == "tensor([0.0000, 0.5000, 1.0000], device='braid:0')"
    assert f"{x.sum():.2f}" == "1.50"
    assert "..." in repr(torch.zeros(2000, device=DEVICE))


def test_profiler_names_fused_kernels_after_their_ops(native_codegen):
    x = noise(DEVICE, 32)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        (x.tanh() * 2).cpu()
    names = [event.name for event in profile.events()]
    assert any("tanh" in name and "mul" in name for name in names), names


def test_the_device_describes_itself():
    properties, (free, total) = torch.braid.get_device_properties(0), torch.braid.mem_get_info()
    assert properties.name and torch.braid.get_device_name("braid") == properties.name
    assert 0 < free <= total == properties.total_memory and properties.multi_processor_count > 0
    assert torch.braid.get_device_capability() == (properties.major, properties.minor)
    with torch.Stream(DEVICE):
        assert torch.braid.default_stream() != torch.braid.current_stream()
    assert torch.braid.default_stream() == torch.braid.current_stream()


def test_the_states_of_all_generators_round_trip():
    states = torch.braid.get_rng_state_all()
    first = torch.rand(4, device=DEVICE)
    torch.braid.set_rng_state_all(states)
    assert torch.equal(torch.braid.get_rng_state(), states[0])
    assert_holds(torch.rand(4, device=DEVICE), first.tolist())


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_free_memory_is_what_the_system_could_give():
    figures = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    assert torch.braid.mem_get_info()[0] == pytest.approx(int(figures["MemAvailable:"]) << 10, abs=1 << 30)
