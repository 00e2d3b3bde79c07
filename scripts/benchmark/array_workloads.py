"""More array code, run by name, which keeps the fuser from being tuned to the three array programs of workloads.py."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from workloads import Setup, Step, workload


@workload
def kmeans(s: Setup) -> Step:
    """Pairwise distances, an argmin and masked means."""
    points = torch.randn(s.size(16384, 1 << 19), 16).to(s.device)
    centers = points[:32].clone()
    labels = torch.arange(32).to(s.device)

    @s.jit
    def advance(centers: Tensor) -> Tensor:
        distance, nearest = (points[:, None] - centers).square().sum(-1).min(1)
        member = (nearest[:, None] == labels).float()
        centers.copy_(member.t() @ points / member.sum(0).clamp(min=1)[:, None])
        return distance.mean()

    return lambda i: advance(centers)


@workload
def gaussian_mixture(s: Setup) -> Step:
    """One step of expectation-maximisation with diagonal covariances."""
    x = torch.randn(s.size(32768, 1 << 20), 1, 8).to(s.device)
    mean, variance = torch.randn(16, 8).to(s.device), torch.ones(16, 8).to(s.device)

    @s.jit
    def advance(mean: Tensor, variance: Tensor) -> Tensor:
        log_density = -0.5 * ((x - mean).square() / variance + (2 * math.pi * variance).log()).sum(-1)
        weight = log_density.softmax(1)[..., None]
        total = weight.sum(0)
        mean.copy_((weight * x).sum(0) / total)
        variance.copy_((weight * (x - mean).square()).sum(0) / total + 1e-3)
        return log_density.logsumexp(1).mean()

    return lambda i: advance(mean, variance)


@workload
def image_edges(s: Setup) -> Step:
    """Bytes with three interleaved channels, gamma, luminance and a gradient."""
    side = s.size(1024, 8192)
    image = torch.randint(256, (side, side, 3), dtype=torch.uint8).to(s.device)
    weights = torch.tensor([0.2126, 0.7152, 0.0722]).to(s.device)

    @s.jit
    def edges() -> Tensor:
        gray = ((image.float() / 255).square() * weights).sum(-1).sqrt()
        across, down = gray[1:-1, 2:] - gray[1:-1, :-2], gray[2:, 1:-1] - gray[:-2, 1:-1]
        return ((across * across + down * down).sqrt() * 255).clamp(0, 255).to(torch.uint8).float().mean()

    return lambda i: edges()


@workload
def reaction_diffusion(s: Setup) -> Step:
    """The Gray-Scott model on a torus."""
    side = s.size(512, 4096)
    u, v = torch.ones(side, side).to(s.device), (torch.rand(side, side) * 0.25).to(s.device)

    def laplacian(z: Tensor) -> Tensor:
        return z.roll(1, 0) + z.roll(-1, 0) + z.roll(1, 1) + z.roll(-1, 1) - 4 * z

    @s.jit
    def advance(u: Tensor, v: Tensor) -> None:
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + 0.035 * (1 - u)
        v += 0.08 * laplacian(v) + reaction - 0.1 * v

    def step(i: int) -> Tensor:
        for _ in range(4):
            advance(u, v)
        return u.mean()

    return step
