"""NumPy and DLPack get a tensor's own memory, and each side sees the other's writes."""

import numpy as np
import pytest
import torch
from support.compare import assert_holds
from support.counters import counting
from support.data import noise
from support.device import DEVICE, TARGET

on_the_host = pytest.mark.cpu_target
EXPORTS = [
    pytest.param(lambda tensor: torch.from_numpy(tensor.numpy()), id="numpy", marks=on_the_host),
    pytest.param(lambda tensor: torch.from_numpy(np.asarray(tensor)), id="asarray", marks=on_the_host),
    pytest.param(lambda tensor: torch.from_numpy(np.from_dlpack(tensor)), id="np.from_dlpack", marks=on_the_host),
    pytest.param(torch.from_dlpack, id="from_dlpack"),
    pytest.param(lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor)), id="capsule"),
]


def assert_same(actual, values):
    torch.testing.assert_close(actual.cpu(), torch.tensor(values, dtype=torch.float32), rtol=0, atol=0)


@pytest.mark.parametrize("export", EXPORTS)
def test_both_sides_stay_coherent(export, native_codegen):
    whole = torch.arange(6.0, device=DEVICE) * 2
    read_before = whole + 1
    outside = export(whole[1::2])
    assert (outside.device.type, outside.stride()) == (TARGET, (2,))
    for _ in range(3):
        read_between = whole * 1
        outside += 1
        whole.mul_(2)
    assert_same(outside, [30, 62, 94])
    assert_holds(read_before, [1, 3, 5, 7, 9, 11])
    assert_holds(read_between, [0, 14, 16, 30, 32, 46])
    del whole
    torch.ones(6, device=DEVICE).cpu()
    assert_same(outside, [30, 62, 94])


@pytest.mark.braid_only
@pytest.mark.parametrize("export", EXPORTS)
def test_ops_fuse_again_once_the_array_is_gone(export, native_codegen):
    x = noise(DEVICE, 64)
    outside = export(x)
    with counting() as while_lent:
        x.mul_(2).add_(1)
    del outside
    with counting() as afterwards:
        x.mul_(2).add_(1)
    assert (while_lent["ops_immediate"], afterwards["ops_immediate"], afterwards["ops_fused"]) == (2, 0, 2)


@pytest.mark.braid_only
def test_a_program_reads_at_its_call_and_writes_in_place(native_codegen):
    total, step = torch.zeros(4, device=DEVICE), torch.ones(4, device=DEVICE)
    program = torch.braid.trace(lambda x: total[1:].add_(x[1:] * 2) + 1, step)
    total.zero_()
    outside_total, outside_step = torch.from_dlpack(total), torch.from_dlpack(step)
    results = []
    for _ in range(3):
        results.append(program(step))
        outside_step += 1
    assert_same(outside_total, [0, 12, 12, 12])
    assert_holds(torch.stack(results)[:, 0], [3, 7, 13])


@on_the_host
def test_a_packed_weight_is_exported_plain(native_codegen):
    weight, x = noise(DEVICE, 512, 512), noise(DEVICE, 16, 512)
    for _ in range(5):
        (x @ weight.t()).cpu()
    array = weight.numpy()
    np.testing.assert_array_equal(array, noise("cpu", 512, 512))
    array[:] = 0
    assert not (x @ weight.t()).any()


@on_the_host
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_lent_memory_cannot_be_resized():
    x = torch.ones(2, device=DEVICE)
    array = x.numpy()
    with pytest.raises(RuntimeError, match="not resizable"):
        x.detach().resize_(1000)
    with pytest.raises(RuntimeError, match="not resizable"):
        torch.cumsum(noise(DEVICE, 1000), 0, out=x.detach())
    assert array.tolist() == [1, 1]


@on_the_host
def test_numpy_refuses_what_it_refuses_on_the_cpu():
    learned, turned = noise(DEVICE, 2).requires_grad_(), torch.tensor([1j], device=DEVICE).conj()
    for tensor, error, words in (
        (learned, RuntimeError, "requires grad"),
        (turned, RuntimeError, "conjugate bit"),
        (noise(DEVICE, 2).bfloat16(), TypeError, "BFloat16"),
        (noise(DEVICE, 2).to_sparse(), TypeError, "Sparse"),
    ):
        with pytest.raises(error, match=words):
            tensor.numpy()
    with pytest.raises(BufferError, match="require gradient"):
        np.from_dlpack(learned)
    assert turned.numpy(force=True).tolist() == [-1j]
    with torch.no_grad():
        assert learned.numpy().shape == (2,)
    with torch.inference_mode():
        assert (learned * 0 + 1).numpy().tolist() == [1, 1]
    assert torch.empty(0, 3, device=DEVICE).numpy().shape == (0, 3)


@on_the_host
def test_plotting():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x = torch.arange(3.0, device=DEVICE)
    (line,) = figure.subplots().plot(x, x * x)
    assert line.get_xydata().tolist() == [[0, 0], [1, 1], [2, 4]]


@pytest.mark.cuda_target
def test_numpy_on_a_gpu_asks_for_a_copy_as_it_does_for_cuda():
    with pytest.raises(TypeError, match=r"Tensor\.cpu\(\)"):
        noise(DEVICE, 2).numpy()
