"""Fourier transforms that keep their plans give eager's bits."""

import random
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


@pytest.mark.parametrize("seed", range(60))
def test_random_layouts_and_dimensions(seed, threads):
    draw = random.Random(seed)
    rank = draw.randint(1, 4)
    dims = draw.sample(range(rank), draw.randint(1, min(rank, 3)))
    sizes = [draw.choice([2, 5, 16, 30] if dim in dims else [1, 3, 8]) for dim in range(rank)]
    order, steps = draw.sample(range(rank), rank), [draw.choice([1, 1, 2]) for _ in sizes]
    stored = [sizes[dim] * steps[dim] for dim in order]
    options = {"dim": dims, "norm": draw.choice(["backward", "ortho", "forward"])}

    def program(*inputs):
        slices = tuple(slice(None, None, step) for step in steps)
        x, z = (tensor.movedim(list(range(rank)), order)[slices] for tensor in inputs)
        return fft.fftn(z, **options), fft.ifftn(z, **options), fft.rfftn(x, **options), fft.irfftn(z, **options), z

    assert own_calls(program, normal_numbers(*stored), complex_numbers(*stored)) == 4


def test_other_forms_are_left_to_aten():
    def program(z):
        return fft.fft(z[:1].expand(5, 20)), fft.fft(z[:, :1]), fft.fft(z.real.contiguous())

    assert own_calls(program, complex_numbers(12, 20)) == 0


def test_threads_go_through_more_sizes_than_they_keep():
    def matches(length):
        z = complex_numbers(3, length)
        return torch.equal(fft.fft(z.to(DEVICE)).cpu(), fft.fft(z))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(matches, [*range(2, 60)] * 4))
