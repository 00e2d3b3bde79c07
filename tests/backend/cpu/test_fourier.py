"""Fourier transforms that keep their plans give eager's bits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, own_calls
from torch import fft

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="plans are MKL's")]


def complex_numbers(*sizes, dtype=torch.float32):
    return torch.view_as_complex(normal_numbers(*sizes, 2).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("sizes", [(2,), (1009,), (4096,), (1, 30), (3, 1, 5, 64), (2, 1 << 16)])
def test_lines(sizes, norm, dtype, threads):
    def program(x, z):
        odd = fft.irfft(z, 2 * z.size(-1) - 1, norm=norm)
        return fft.fft(z, norm=norm), fft.ifft(z, norm=norm), fft.rfft(x, norm=norm), fft.irfft(z, norm=norm), odd, z

    assert own_calls(program, normal_numbers(*sizes).to(dtype), complex_numbers(*sizes, dtype=dtype)) == 5


@pytest.mark.parametrize(("sizes", "dims"), [((64, 48), (0, 1)), ((3, 7, 10), (1, 2)), ((2, 6, 5, 8), (1, 2, 3))])
def test_several_dimensions(sizes, dims, threads):
    def program(x, z):
        return fft.fftn(z, dim=dims), fft.ifftn(z, dim=dims, norm="ortho"), fft.rfftn(x, dim=dims)

    assert own_calls(program, normal_numbers(*sizes), complex_numbers(*sizes)) == 3


def test_other_layouts_are_left_to_aten():
    def program(z):
        return fft.fft(z, dim=0), fft.fft(z.mT), fft.fft(z[:, ::2]), fft.irfft2(z), fft.fft(z.real.contiguous())

    assert own_calls(program, complex_numbers(12, 20)) == 0


def test_threads_go_through_more_sizes_than_they_keep():
    def matches(length):
        z = complex_numbers(3, length)
        return torch.equal(fft.fft(z.to(DEVICE)).cpu(), fft.fft(z))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(matches, [*range(2, 60)] * 4))
