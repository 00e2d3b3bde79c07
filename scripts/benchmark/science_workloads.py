"""Scientific programs, run by name. Each has something other than a chain of pointwise ops at its heart.

Where there is a time loop, torch.compile gets its body, since it would unroll the whole.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import Setup, Step, workload


def sum_of_squares(tensors: Iterable[Tensor]) -> Tensor:
    return functools.reduce(torch.add, (tensor.square().sum() for tensor in tensors))


@workload
def lorenz_rk4(s: Setup) -> Step:
    """A hundred Runge-Kutta steps of a small ensemble."""
    start = torch.randn(s.size(256, 4096), 3).to(s.device)

    def slope(u: Tensor) -> Tensor:
        x, y, z = u.unbind(-1)
        return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)

    @s.jit
    def advance(u: Tensor, dt: float = 0.01) -> Tensor:
        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        k4 = slope(u + dt * k3)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def step(i: int) -> Tensor:
        u = start
        for _ in range(100):
            u = advance(u)
        return u.square().mean()

    return step


@workload
def selective_scan(s: Setup) -> Step:
    """Mamba's recurrence, as in its reference implementation."""
    batch, length, width, states = s.size((2, 128, 512, 16), (8, 1024, 1536, 16))
    x, delta = torch.randn(2, batch, length, width).to(s.device)
    b, c = torch.randn(2, batch, length, states).to(s.device)
    a = (-torch.rand(width, states)).to(s.device)

    @s.jit
    def discretize() -> tuple[Tensor, Tensor]:
        dt = F.softplus(delta)
        return torch.exp(dt[..., None] * a), (dt * x)[..., None] * b[:, :, None]

    @s.jit
    def advance(h: Tensor, decay: Tensor, drive: Tensor, read: Tensor) -> tuple[Tensor, Tensor]:
        h = decay * h + drive
        return h, torch.einsum("bdn,bn->bd", h, read)

    def step(i: int) -> Tensor:
        decay, drive = discretize()
        h, ys = torch.zeros(batch, width, states, device=s.device), []
        for t in range(length):
            h, y = advance(h, decay[:, t], drive[:, t], c[:, t])
            ys.append(y)
        return torch.stack(ys, 1).square().mean()

    return step


@workload
def asian_option(s: Setup) -> Step:
    """Monte Carlo. The strike is so low that any generator gives the same price within 0.3%."""
    paths, dates = s.size(1 << 15, 1 << 20), 64

    @s.jit
    def price(rate: float = 0.05, vol: float = 0.2) -> Tensor:
        moves = (rate - vol * vol / 2) / dates + vol / math.sqrt(dates) * torch.randn(paths, dates, device=s.device)
        spot = 100 * moves.cumsum(1).exp()
        return math.exp(-rate) * (spot.mean(1) - 20).clamp(min=0).mean()

    return lambda i: price()


@workload
def elastic_stress(s: Setup) -> Step:
    """Neo-Hookean tetrahedra in float64: products, determinants and inverses of 3x3 matrices."""
    eye = torch.eye(3, dtype=torch.float64)
    rest, moved = (eye + 0.1 * torch.randn(2, s.size(50000, 2000000), 3, 3, dtype=torch.float64)).to(s.device)

    @s.jit
    def forces() -> Tensor:
        f = torch.linalg.solve(rest, moved)
        inverse = torch.linalg.inv(f).mT
        stress = f - inverse + 2 * torch.linalg.det(f).log()[:, None, None] * inverse
        return torch.einsum("eij,ekj->eik", stress, rest).square().mean()

    return lambda i: forces()


@workload
def split_step(s: Setup) -> Step:
    """The nonlinear Schroedinger equation: Fourier transforms between complex pointwise ops."""
    n = s.size(256, 2048)
    start = torch.randn(n, n, dtype=torch.complex64).to(s.device)
    k = 2 * math.pi * torch.fft.fftfreq(n)
    kinetic = torch.exp(-0.05j * (k[:, None] ** 2 + k**2)).to(s.device)

    @s.jit
    def advance(psi: Tensor) -> Tensor:
        psi = psi * torch.exp(-0.1j * psi.abs() ** 2)
        return torch.fft.ifft2(kinetic * torch.fft.fft2(psi))

    def step(i: int) -> Tensor:
        psi = start
        for _ in range(10):
            psi = advance(psi)
        return psi.abs().pow(4).mean()

    return step


@workload
def quantile_mapping(s: Setup) -> Step:
    """Gives one sample the distribution of another: sort, searchsorted and a histogram."""
    n = s.size(1 << 17, 1 << 24)
    model, observed, future = torch.randn(3, n).to(s.device)

    @s.jit
    def correct() -> Tensor:
        rank = torch.searchsorted(model.sort().values, future).clamp(max=n - 1)
        share = torch.histc(observed.sort().values[rank], 64, -4, 4) / n
        return -(share * (share + 1e-9).log()).sum()

    return lambda i: correct()


@workload
def lstm_gradient(s: Setup) -> Step:
    """nn.LSTM, forward and backward."""
    batch, width = s.size((32, 128), (128, 512))
    model = nn.LSTM(32, width).to(s.device)
    xs = torch.randn(64, batch, 32).to(s.device)
    loss_of = s.jit(lambda: model(xs)[0].square().sum(-1).mean())

    def step(i: int) -> Tensor:
        loss = loss_of()
        return loss.detach() + sum_of_squares(torch.autograd.grad(loss, list(model.parameters())))

    return step


@workload
def per_sample_gradients(s: Setup) -> Step:
    """The clipped gradient of DP-SGD, by vmap(grad)."""
    batch = s.size(64, 1024)
    model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 10))
    weights = {name: p.detach() for name, p in model.to(s.device).named_parameters()}
    xs, ys = torch.randn(batch, 256).to(s.device), torch.randint(10, (batch,)).to(s.device)

    def loss_of(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(torch.func.functional_call(model, weights, x[None]), y[None])

    @s.jit
    def clipped() -> list[Tensor]:
        gradients = torch.func.vmap(torch.func.grad(loss_of), (None, 0, 0))(weights, xs, ys).values()
        scale = functools.reduce(torch.add, (g.flatten(1).square().sum(1) for g in gradients)).rsqrt().clamp(max=1)
        return [torch.einsum("b,b...->...", scale, g) for g in gradients]

    return lambda i: sum_of_squares(clipped())
