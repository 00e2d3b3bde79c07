"""The less common ways to call an op. Each scenario runs twice: an op may be recorded only once it has been seen."""

import pytest
import torch
from support import null_cuda
from support.compare import assert_matches_eager
from support.data import integers, noise


def out_arguments(device):
    x = noise(device, 4, 4)
    resized, strided = torch.empty(0, device=device), torch.zeros(4, 8, device=device)
    wider, indices = torch.empty(4, 4, dtype=torch.float64, device=device), torch.empty(0, device=device).long()
    assert torch.mm(x, x, out=resized) is resized
    torch.sin(x, out=strided[:, ::2])
    torch.add(x, 1, out=wider)
    return resized, strided, wider, torch.sort(x * 2, out=(torch.empty(0, device=device), indices)), indices


def in_place_builtins(device):
    x, rows = noise(device, 4, 4) * 2, torch.tensor([2, 0], device=device)
    before = x + 1
    x.cumsum_(1).tril_()
    x[1:].index_add_(0, rows, before[:2])
    x[rows, rows] = 5.0
    x[x < -1] = 0
    return before, x.addmm_(before, before), x.t_().unsqueeze_(0)


def complex_tensors(device):
    z = torch.complex(noise(device, 3, 3), noise(device, 3, 3, seed=1))
    z.real.mul_(2)
    torch.view_as_real(z)[0].add_(1)
    return z * z + 1j, z.abs(), z @ z.mH, z.sum(0), z.imag + 1


def conjugate_and_negative_bits(device):
    z = torch.complex(noise(device, 5), noise(device, 5, seed=1))
    conjugate, negated = z.conj(), z.conj().imag
    assert conjugate.is_conj() and negated.is_neg()
    z.mul_(2)
    results = conjugate + z, negated * 3, negated.sum(), conjugate.to("cpu", copy=True).to(device), negated.clone()
    conjugate[:2].copy_(torch.tensor([1 + 2j, 3j]))
    negated[4:].fill_(7)
    return results, z, conjugate


def empty_tensors(device):
    empty, x = torch.zeros(0, 3, device=device), noise(device, 2, 3)
    return empty.exp() + x[0], empty.t() @ empty, torch.cat([empty, x]), empty.softmax(1), x[2:].add_(1), empty.sort(0)


def zero_dimensional_tensors(device):
    scalar, half = noise(device) * 2, noise(device, 3, dtype=torch.float16)
    return scalar.sum(0), scalar.softmax(0), scalar.double() * half, scalar.long() + 1.5, scalar.argmax(), scalar[None]


def sizes_from_data(device):
    x, results = noise(device, 20), []
    for threshold in (0.0, 1.0, 9.0, -9.0):
        chosen = x * 2 > threshold
        counts = chosen.long() + (x > 0)
        results += [chosen.nonzero() + 1, x[chosen] * 2, x.masked_select(~chosen), counts.unique(), counts.bincount()]
        results += [x.repeat_interleave(counts), torch.nn.functional.one_hot(counts)]
    return results


def sizes_from_scalars(device):
    x, results = noise(device, 1, 1, 6), []
    for n in (3, 5, 2):
        results += [torch.arange(n, device=device) * 2, torch.arange(0, 1, 1 / n, device=device), x.topk(n)]
        results += [torch.linspace(0, 1, n, device=device), torch.eye(n, device=device), x.repeat(n, 1, 1)]
        results += [torch.nn.functional.interpolate(x, scale_factor=n / 2)]
    return results


def foreach_ops(device):
    xs, ys = [noise(device, n, 3) for n in (1, 2, 5)], [noise(device, n, 3, seed=1).abs() + 1 for n in (1, 2, 5)]
    view = xs[2][1]
    torch._foreach_mul_(xs, [2.0, 3.0, -1.0])
    torch._foreach_addcdiv_(xs, ys, ys, 0.5)
    torch._foreach_lerp_(xs, ys, 0.1)
    torch._foreach_add_(xs, ys, alpha=2)
    return xs, view, torch._foreach_sqrt(ys), torch._foreach_norm(xs), torch._foreach_maximum(xs, ys)


def linear_algebra(device):
    x = noise(device, 2, 4, 4)
    positive = x @ x.mT + torch.eye(4, device=device) * 4
    linalg = torch.linalg
    return linalg.cholesky(positive) * 2, linalg.solve(positive, x), linalg.qr(x), linalg.svdvals(x), linalg.det(x)


def fourier_transforms(device):
    x = noise(device, 4, 10) * 2
    spectrum = torch.fft.rfft(x)
    return spectrum, torch.fft.irfft(spectrum * 0.5), torch.fft.fft2(x.t()).abs()


def indexing(device):
    x, index = noise(device, 5, 4) + 1, integers(device, 4, 5, 2)
    return x.gather(1, index), x[index], x[:, [0, 3]], x.scatter_add(1, index, x), x.t()[index[:, 0], 1:]


SCENARIOS = [
    *(out_arguments, in_place_builtins, complex_tensors, conjugate_and_negative_bits, empty_tensors),
    *(zero_dimensional_tensors, sizes_from_data, sizes_from_scalars, foreach_ops, linear_algebra, fourier_transforms),
    indexing,
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_matches_eager(scenario):
    if scenario is sizes_from_data and null_cuda.IS_LOADED:
        pytest.skip("needs computed values")
    assert_matches_eager(scenario, 1e-5)
    assert_matches_eager(scenario, 1e-5)
