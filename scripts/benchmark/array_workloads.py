"""More array code, run by name, which keeps the fuser from being tuned to the three array programs of workloads.py."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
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


@workload
def game_of_life(s: Setup) -> Step:
    """Bytes and booleans, with padded borders."""
    side = s.size(1024, 8192)
    board = (torch.rand(side, side) < 0.3).to(torch.uint8).to(s.device)

    @s.jit
    def advance(board: Tensor) -> None:
        padded = F.pad(board, (1, 1, 1, 1))
        around = sum(padded[i : i + side, j : j + side] for i in range(3) for j in range(3)) - board
        board.copy_((around == 3) | ((around == 2) & (board == 1)))

    def step(i: int) -> Tensor:
        for _ in range(4):
            advance(board)
        return board.sum()

    return step


@workload
def lennard_jones(s: Setup) -> Step:
    """Pair forces in a periodic box, with a cut-off."""
    n = s.size(1024, 8192)
    position = (torch.rand(n, 3) * 12).to(s.device)

    @s.jit
    def forces(x: Tensor) -> Tensor:
        delta = x[:, None] - x[None]
        delta = delta - 12 * (delta / 12).round()
        square = delta.square().sum(-1) + 0.8
        sixth = square.reciprocal() ** 3
        strength = torch.where(square < 9, 24 * sixth * (2 * sixth - 1) / square, 0.0)
        return (strength[..., None] * delta).sum(1).norm(dim=1).mean()

    return lambda i: forces(position)


@workload
def kernel_density(s: Setup) -> Step:
    """Pairwise distances in 32 dimensions, through a Gaussian kernel."""
    queries, samples = (torch.randn(s.size(n, 8 * n), 32).to(s.device) for n in (512, 1024))

    @s.jit
    def density(queries: Tensor) -> Tensor:
        return (-(queries[:, None] - samples).square().sum(-1) / 32).exp().mean(1).log().mean()

    return lambda i: density(queries)


@workload
def image_warp(s: Setup) -> Step:
    """Bilinear sampling by computed indices, and a flip."""
    side = s.size(768, 4096)
    image = torch.rand(side, side).to(s.device)
    axis = torch.arange(side, dtype=torch.float32).to(s.device)

    @s.jit
    def warp(image: Tensor) -> Tensor:
        y = (axis[:, None] + 5 * (axis / 40).sin()).clamp(0, side - 2)
        x = (axis + 5 * (axis[:, None] / 40).cos()).clamp(0, side - 2)
        row, column = y.long(), x.long()
        upper = torch.lerp(image[row, column], image[row, column + 1], x - column)
        lower = torch.lerp(image[row + 1, column], image[row + 1, column + 1], x - column)
        return (torch.lerp(upper, lower, y - row) - image.flip(1)).abs().mean()

    return lambda i: warp(image)


@workload
def mandelbrot(s: Setup) -> Step:
    """An unrolled loop in float64, with a count of integers."""
    side = s.size(512, 4096)
    axis = torch.linspace(-1.5, 1.5, side, dtype=torch.float64).to(s.device)

    @s.jit
    def escape(axis: Tensor) -> Tensor:
        x, y = axis - 0.5, axis[:, None]
        count = torch.zeros(side, side, dtype=torch.int32, device=axis.device)
        for _ in range(12):
            x, y = (x * x - y * y + axis - 0.5).clamp(-4, 4), (2 * x * y + axis[:, None]).clamp(-4, 4)
            count = count + (x * x + y * y < 4)
        return count.sum()

    return lambda i: escape(axis)
