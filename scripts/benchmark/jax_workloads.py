"""The programs of science_workloads.py, at their CPU sizes, as a JAX user would write them: one jit, and lax.scan.

Their data is drawn from PyTorch's generator in the same order, so that their results can be checked against eager's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array, lax
from torch import nn

Run = Callable[[int], float]
WORKLOADS: dict[str, Callable[[], Run]] = {}


def workload(build: Callable[[], Run]) -> Callable[[], Run]:
    WORKLOADS[build.__name__] = build
    return build


def jitted(function: Callable[..., Array], *tensors: Any) -> Run:
    """The data is passed as arguments, so that XLA cannot fold it into constants."""
    compiled, arrays = jax.jit(function), jax.tree.map(lambda t: jnp.asarray(t.detach().numpy()), tensors)
    return lambda i: compiled(*arrays).item()


@workload
def lorenz_rk4() -> Run:
    def slope(u: Array) -> Array:
        x, y, z = u.T
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)

    def advance(u: Array, _: None, dt: float = 0.01) -> tuple[Array, None]:
        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        k4 = slope(u + dt * k3)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    return jitted(lambda u: jnp.square(lax.scan(advance, u, length=100)[0]).mean(), torch.randn(256, 3))


@workload
def selective_scan() -> Run:
    def scan(x: Array, delta: Array, b: Array, c: Array, a: Array) -> Array:
        def advance(h: Array, now: list[Array]) -> tuple[Array, Array]:
            x, dt, b, c = now
            h = jnp.exp(dt[..., None] * a) * h + (dt * x)[..., None] * b[:, None]
            return h, jnp.einsum("bdn,bn->bd", h, c)

        series = [v.swapaxes(0, 1) for v in (x, jax.nn.softplus(delta), b, c)]
        return jnp.square(lax.scan(advance, jnp.zeros((len(x), *a.shape)), series)[1]).mean()

    return jitted(scan, *torch.randn(2, 2, 128, 512), *torch.randn(2, 2, 128, 16), -torch.rand(512, 16))


@workload
def asian_option() -> Run:
    @jax.jit
    def price(seed: int, rate: float = 0.05, vol: float = 0.2) -> Array:
        moves = (rate - vol * vol / 2) / 64 + vol / 8 * jax.random.normal(jax.random.key(seed), (1 << 15, 64))
        return math.exp(-rate) * jnp.maximum((100 * jnp.exp(moves.cumsum(1))).mean(1) - 20, 0).mean()

    return lambda i: price(i).item()


@workload
def elastic_stress() -> Run:
    def forces(rest: Array, moved: Array) -> Array:
        f = jnp.linalg.solve(rest, moved)
        inverse = jnp.linalg.inv(f).mT
        stress = f - inverse + 2 * jnp.log(jnp.linalg.det(f))[:, None, None] * inverse
        return jnp.square(jnp.einsum("eij,ekj->eik", stress, rest)).mean()

    eye = torch.eye(3, dtype=torch.float64)
    with jax.enable_x64():
        run = jitted(forces, *(eye + 0.1 * torch.randn(2, 50000, 3, 3, dtype=torch.float64)))

    def in_float64(i: int) -> float:
        with jax.enable_x64():
            return run(i)

    return in_float64


@workload
def split_step() -> Run:
    def evolve(psi: Array, kinetic: Array) -> Array:
        def advance(psi: Array, _: None) -> tuple[Array, None]:
            psi = psi * jnp.exp(-0.1j * jnp.abs(psi) ** 2)
            return jnp.fft.ifft2(kinetic * jnp.fft.fft2(psi)), None

        return (jnp.abs(lax.scan(advance, psi, length=10)[0]) ** 4).mean()

    k = 2 * math.pi * torch.fft.fftfreq(256)
    return jitted(evolve, torch.randn(256, 256, dtype=torch.complex64), torch.exp(-0.05j * (k[:, None] ** 2 + k**2)))


@workload
def quantile_mapping() -> Run:
    def correct(model: Array, observed: Array, future: Array) -> Array:
        rank = jnp.minimum(jnp.searchsorted(jnp.sort(model), future), len(model) - 1)
        share = jnp.histogram(jnp.sort(observed)[rank], 64, (-4, 4))[0] / len(model)
        return -(share * jnp.log(share + 1e-9)).sum()

    return jitted(correct, *torch.randn(3, 1 << 17))


@workload
def lstm_gradient() -> Run:
    def loss_of(weights: list[Array], xs: Array) -> Array:
        w_input, w_hidden, b_input, b_hidden = weights

        def advance(state: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
            h, c = state
            i, f, g, o = jnp.split(drive + h @ w_hidden.T, 4, -1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zero = jnp.zeros((32, 128))
        return jnp.square(lax.scan(advance, (zero, zero), xs @ w_input.T + b_input + b_hidden)[1]).sum(-1).mean()

    def step(weights: list[Array], xs: Array) -> Array:
        loss, gradients = jax.value_and_grad(loss_of)(weights, xs)
        return loss + sum(jnp.square(g).sum() for g in gradients)

    return jitted(step, list(nn.LSTM(32, 128).parameters()), torch.randn(64, 32, 32))


@workload
def per_sample_gradients() -> Run:
    def loss_of(w: list[Array], x: Array, y: Array) -> Array:
        return -jax.nn.log_softmax(w[4] @ jnp.tanh(w[2] @ jnp.tanh(w[0] @ x + w[1]) + w[3]) + w[5])[y]

    def clipped(weights: list[Array], xs: Array, ys: Array) -> Array:
        gradients = jax.vmap(jax.grad(loss_of), (None, 0, 0))(weights, xs, ys)
        scale = jnp.minimum(lax.rsqrt(sum(jnp.square(g).reshape(len(g), -1).sum(1) for g in gradients)), 1)
        return jnp.stack([jnp.square(jnp.einsum("b,b...->...", scale, g)).sum() for g in gradients]).sum()

    model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256), nn.Linear(256, 10))
    return jitted(clipped, list(model.parameters()), torch.randn(64, 256), torch.randint(10, (64,)))
