"""The double is strict where CUDA is. These use plain eager PyTorch, each in a process of its own."""

import struct

import pytest
import torch
from support import cuda_misuse, null_cuda
from support.cuda_rounding import reciprocal
from support.forked import run_forked

pytestmark = pytest.mark.needs_double

REFUSALS = {
    cuda_misuse.read_device_memory_on_the_host: "Segmentation fault",
    cuda_misuse.read_a_value_in_a_capture: "cudaErrorStreamCaptureUnsupported",
    cuda_misuse.make_a_handle_in_a_capture: "cublasCreate",
    cuda_misuse.leave_a_stream_out_of_a_capture: "cudaErrorStreamCaptureUnjoined",
    cuda_misuse.replay_on_freed_memory: "cudaErrorIllegalAddress",
    cuda_misuse.use_cuda_after_a_fork: "initialization error",
    cuda_misuse.allocate_too_much: "CUDA out of memory",
}


@pytest.mark.parametrize("misuse", REFUSALS, ids=lambda misuse: misuse.__name__)
def test_it_refuses(misuse):
    assert REFUSALS[misuse] in run_forked(misuse, TEST_DEVICE="cuda").stderr


def test_a_missing_wait_gives_stale_values():
    source, on_device = torch.ones(4).pin_memory(), torch.zeros(4).cuda()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        on_device.copy_(source, non_blocking=True)
    assert on_device.tolist() == [0] * 4
    side.synchronize()
    assert on_device.tolist() == [1] * 4


@pytest.mark.parametrize(("rounding_mode", "place"), [(None, 1), ("floor", 1), ("trunc", 0)])
@pytest.mark.parametrize("divisor", [1e-3, 0.7, 3])
def test_the_reference_for_cuda_has_eagers_reciprocals(rounding_mode, place, divisor):
    """`place` is that of the reciprocal among the floats of the functor, which is the kernel's second argument."""
    x = torch.empty(1024, device="cuda")
    with null_cuda.peeking(argument=1, size=8) as functor:
        x.div(divisor, rounding_mode=rounding_mode)
    expected = reciprocal(divisor, torch.float32, rounds_first=rounding_mode is not None)
    assert struct.unpack("2f", functor)[place] == expected.item()
