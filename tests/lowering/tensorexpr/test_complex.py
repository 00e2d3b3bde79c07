"""Complex numbers fuse on the CPU target, with eager's special values."""

import itertools

import pytest
import torch
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, synchronize
from support.own_kernels import counts_of, normal_numbers

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]

each_dtype = pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])


def complex_numbers(dtype, *sizes):
    return torch.view_as_complex(normal_numbers(*sizes, 2)).to(dtype)


def all_pairs_of_odd_values(dtype):
    """Their count is a multiple of 64, so that eager's vector loop takes them all."""
    limits = torch.finfo(dtype)
    overflows = torch.tensor(limits.max, dtype=torch.float64).log().item()
    sizes = [0, limits.tiny / 8, limits.tiny, 1e-20, 1, 1.5707964, 300, overflows + 0.2, 1.9 * overflows]
    sizes += [limits.max**0.5 * 2, limits.max, torch.inf]
    values = [sign * size for size in sizes for sign in (1.0, -1.0)] + [torch.nan] * 8
    return torch.view_as_complex(torch.tensor(list(itertools.product(values, values)), dtype=dtype.to_real()))


EXACT = {
    "add": lambda a, b: a + b,
    "sub with a factor": lambda a, b: torch.sub(a, b, alpha=0.3),
    "rsub": lambda a, b: 2 - a,
    "mul": lambda a, b: a * b,
    "times a real tensor": lambda a, b: a * b.real,
    "times numbers": lambda a, b: (0.3 - 2j) * a * 1.7,
    "real times a number": lambda a, b: -0.1j * a.real,
    "over a real tensor": lambda a, b: a / b.real,
    "over real numbers": lambda a, b: torch.stack([a / 3, a / -0.7, a / 0, torch.ops.aten.div.Scalar(a, 1e-40)]),
    "over complex ones": lambda a, b: torch.stack([a / b, a / (2 - 1j), torch.ops.aten.div.Scalar(a, 1j), a.real / b]),
    "conjugate": lambda a, b: a.conj() * b,
    "square": lambda a, b: a**2,
    "cube": lambda a, b: a**3,
    "in place": lambda a, b: a.clone().mul_(b).sub_(b.conj(), alpha=2).div_(3),
    "in place in another precision": lambda a, b: a.to(torch.complex64, copy=True).add_(b.to(torch.complex128) / 3),
    "in place on itself": lambda a, b: (lambda z: z.mul_(z))(a.clone()),
    "where": lambda a, b: torch.where(a.real > 0, a, b),
    "from parts": lambda a, b: torch.complex(b.imag, a.real),
    "converted": lambda a, b: (a.to(torch.complex64, copy=True), a.imag.to(torch.complex128)),
}
ROUNDED = {
    "abs": torch.abs,
    "angle": torch.angle,
    "sgn": torch.sgn,
    "exp": torch.exp,
    "polar": lambda z: torch.polar(z.real, z.imag),
}


def parts_of(tensor):
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


@each_dtype
@pytest.mark.parametrize("name", EXACT)
def test_arithmetic_has_eagers_bits(name, dtype, cpu_rounding_codegen):
    a = torch.cat([all_pairs_of_odd_values(dtype), complex_numbers(dtype, 1024)])
    b = a.roll(37)
    counts_of(EXACT[name], a, b)
    if name != "converted":
        ours, eagers = parts_of(to_host(EXACT[name](a.to(DEVICE), b.to(DEVICE)))), parts_of(EXACT[name](a, b))
        assert torch.equal(ours.nan_to_num().signbit(), eagers.nan_to_num().signbit())


@each_dtype
@pytest.mark.parametrize("name", ROUNDED)
def test_functions_are_within_a_few_ulp(name, dtype, native_codegen):
    z, limits = torch.cat([all_pairs_of_odd_values(dtype), 10 * complex_numbers(dtype, 1024)]), torch.finfo(dtype)
    ours, eagers = parts_of(to_host(ROUNDED[name](z.to(DEVICE)))), parts_of(ROUNDED[name](z))
    torch.testing.assert_close(ours, eagers, rtol=4 * limits.eps, atol=4 * limits.eps * limits.tiny, equal_nan=True)


@each_dtype
def test_a_chain_is_one_kernel(dtype, native_codegen):
    def chain(z, w):
        return w * z * torch.exp(-0.1j * z.abs() ** 2) / (1 + w.abs()) + 1

    counts = counts_of(chain, complex_numbers(dtype, 50, 37), complex_numbers(dtype, 50, 37), tolerance=1e-5)
    assert (counts["ops_builtin"], counts["ops_immediate"], counts["kernels_launched"]) == (0, 0, 1)


@each_dtype
def test_updates_in_place_fuse(dtype, cpu_rounding_codegen):
    def program(z, w):
        z[::2, 1:].mul_(w[::2, 1:]).add_(1j)
        return z.sub_(w * z)

    z = complex_numbers(dtype, 50, 37)
    counts = counts_of(program, z, z.flip(0), tolerance=1e-5)
    assert (counts["ops_builtin"], counts["ops_immediate"]) == (0, 0)


def test_a_new_complex_number_compiles_nothing(native_codegen):
    z = complex_numbers(torch.complex64, 100).to(DEVICE)
    to_host(z * (1 + 2j))
    with counting() as counts:
        result = z * (3 + 5j)
        synchronize()
    assert (counts["ops_fused"] > 0, counts["graphs_compiled"]) == (True, 0)
    torch.testing.assert_close(to_host(result), to_host(z) * (3 + 5j))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int32, torch.complex64])
@pytest.mark.parametrize("sizes", [(), (5,)])
@pytest.mark.filterwarnings("ignore:ComplexHalf support")
def test_a_complex_number_promotes_as_in_eager(dtype, sizes):
    assert_matches_eager(lambda device: torch.full(sizes, 3, dtype=dtype, device=device) + (0.1 + 0.3j))


@each_dtype
def test_layouts_sums_and_updates_in_place(dtype, cpu_rounding_codegen):
    def program(z, w):
        product = z.mT * w[:, ::2, None]
        z.mul_(z.flip(0)).add_(2j)
        return product, product.sum(1), product.mean(), (z * z).real.sum(0), product.imag + product.real, z

    counts = counts_of(program, complex_numbers(dtype, 4, 40, 3), complex_numbers(dtype, 4, 6), tolerance=1e-4)
    assert counts["ops_fused"] >= 6


def test_gradients(cpu_rounding_codegen):
    def scenario(device):
        z = complex_numbers(torch.complex128, 9, 8).to(device).requires_grad_()
        loss = (torch.exp(0.5j * z) * z.conj() + torch.polar(z.abs(), z.angle() * 2)).abs().sum()
        return torch.autograd.grad(loss, z)

    assert_matches_eager(scenario, 1e-12)
