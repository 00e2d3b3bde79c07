"""Copies to, from and within the device."""

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.data import noise
from support.device import DEVICE, TARGET


@pytest.mark.parametrize("non_blocking", [False, True])
def test_host_values_are_taken_at_the_call(non_blocking):
    buffer, copies = torch.zeros(2), []
    for value in (1, 2, 3):
        buffer.numpy()[:] = value  # Through NumPy, so that no version counter gives the write away.
        copies.append(buffer.to(DEVICE, non_blocking=non_blocking, copy=True))
        copies.append(torch.zeros(2, dtype=torch.int64, device=DEVICE).copy_(buffer, non_blocking=non_blocking))
    buffer.zero_()
    assert_holds(torch.stack(copies)[:, 0], [1, 1, 2, 2, 3, 3])


def test_a_host_scalar_operand_is_taken_at_the_call():
    scale = torch.tensor(2.0)
    scaled = torch.ones(2, device=DEVICE) * scale
    scale.fill_(5)
    assert_holds(scaled, [2, 2])


@pytest.mark.needs_values
def test_a_host_copy_shares_nothing_with_its_source():
    x = torch.ones(2, device=DEVICE) + 1
    first, second = x.to("cpu", copy=True), x.to("cpu", copy=True)
    first.zero_()
    assert_holds(x.add_(1), [3, 3])
    assert second.tolist() == [2, 2]


def test_copies_broadcast_convert_and_follow_strides():
    def scenario(device):
        canvas = torch.zeros(4, 6, device=device)
        canvas[:, ::2].copy_(torch.arange(3))
        canvas.t()[1].copy_(noise("cpu", 8, dtype=torch.float64)[::2])
        host = torch.zeros(6, 8, dtype=torch.float64)
        host[:, ::2].copy_(canvas.t() * 2)
        return canvas, host.to(device), noise("cpu", 3, 5).t().to(device), noise("cpu", 3).expand(2, 3).to(device) + 0

    assert_matches_eager(scenario)


@pytest.mark.parametrize("layout", [torch.preserve_format, torch.contiguous_format, torch.channels_last], ids=str)
def test_to_obeys_dtype_and_memory_format(layout):
    def scenario(device):
        image = noise(device, 2, 5, 4, 3).permute(0, 3, 2, 1) * 2
        return [
            image.to(torch.float16, memory_format=layout),
            image.to("cpu", torch.float64, memory_format=layout).to(device),
            image.cpu().to(device, torch.int32, memory_format=layout),
            image.clone(memory_format=layout),
        ]

    assert_matches_eager(scenario)


def test_to_returns_its_input_when_nothing_changes():
    x = noise(DEVICE, 3)
    assert x.to(DEVICE) is x
    assert x.to(torch.float32) is x
    assert x.to(DEVICE, copy=True).data_ptr() != x.data_ptr()


@pytest.mark.skipif(TARGET != "cuda", reason="needs the CUDA target")
@pytest.mark.needs_values
def test_copies_to_and_from_cuda():
    source = torch.arange(3.0, device="cuda")
    doubled = source.to(DEVICE) * 2
    source.zero_()
    back = doubled.cuda()
    doubled.add_(1)
    assert back.tolist() == [0, 2, 4]
    assert_holds(doubled, [1, 3, 5])


@pytest.mark.needs_values
def test_python_numbers_keep_their_type_and_precision():
    assert (torch.tensor(2**62, device=DEVICE) + 1).item() == 2**62 + 1
    assert (torch.tensor(0.1, dtype=torch.float64, device=DEVICE) * 3).item() == 0.1 * 3
    assert (torch.tensor(1j, device=DEVICE) * 2).item() == 2j
    assert (torch.ones((), device=DEVICE) > 0).item() is True
