"""Six programs whose intermediates are far larger than their inputs and results."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workloads import Setup, Step, training, workload


def biased_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Causal attention with a slope for each head, as it is written in a paper."""
    place = torch.arange(q.shape[-2], device=q.device)
    distance = place[:, None] - place
    slopes = torch.linspace(0.01, 0.2, q.shape[-3], device=q.device)[:, None, None]
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5 - slopes * distance
    return scores.masked_fill(distance < 0, float("-inf")).softmax(-1) @ v


@workload
def attention_infer(s: Setup) -> Step:
    q, k, v = torch.randn(3, 1, 8, s.size(3072, 16384), 64).to(s.device)
    attend = s.jit(biased_attention)
    return lambda i: attend(q, k, v).abs().mean()


@workload
def attention_train(s: Setup) -> Step:
    model = nn.Linear(512, 3 * 512).to(s.device)

    def loss_of(x: Tensor) -> Tensor:
        q, k, v = model(x).view(-1, 3, 8, 64).permute(1, 2, 0, 3)
        return F.mse_loss(biased_attention(q, k, v).transpose(0, 1).flatten(1), x)

    return training(s, model, loss_of, [(torch.randn(s.size(2048, 8192), 512),) for _ in range(4)])


@workload
def nearest_neighbours(s: Setup) -> Step:
    queries, points = (torch.randn(n, 32).to(s.device) for n in (s.size(4096, 32768), s.size(40000, 200000)))

    @s.jit
    def search() -> Tensor:
        return torch.cdist(queries, points).topk(8, largest=False).values.mean()

    return lambda i: search()


@workload
def kernel_fit(s: Setup) -> Step:
    """A Gaussian kernel between all pairs, with gradients for the centres and their weights."""
    n = s.size(5000, 30000)
    model = nn.ParameterList([torch.randn(n, 3), torch.randn(n, 2) / n**0.5]).to(s.device)

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        centres, weights = model
        return F.mse_loss((x[:, None] - centres).square().sum(-1).neg().exp() @ weights, y)

    return training(s, model, loss_of, [(torch.randn(n, 3), torch.randn(n, 2)) for _ in range(4)])


@workload
def vocabulary_loss(s: Setup) -> Step:
    """The last layer of a language model and its loss."""
    tokens, width = s.size(2048, 32768), s.size(96, 1024)
    model = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 50000, bias=False)).to(s.device)

    def loss_of(hidden: Tensor, labels: Tensor) -> Tensor:
        with s.autocast():
            return F.cross_entropy(model(hidden), labels)

    batches = [(torch.randn(tokens, width), torch.randint(50000, (tokens,))) for _ in range(4)]
    return training(s, model, loss_of, batches)


@workload
def message_passing(s: Setup) -> Step:
    """A graph convolution: a row for each edge is gathered, weighted and scattered."""
    nodes, edges = s.size(10000, 200000), s.size(600000, 20000000)
    model = nn.ModuleList([nn.Linear(64, 64) for _ in range(2)]).to(s.device)

    def loss_of(x: Tensor, source: Tensor, sink: Tensor, weight: Tensor) -> Tensor:
        h = x
        for layer in model:
            messages = layer(h).index_select(0, source) * weight[:, None]
            h = torch.zeros_like(h).scatter_add_(0, sink[:, None].expand_as(messages), messages).relu()
        return F.mse_loss(h, x)

    batches = [(torch.randn(nodes, 64), *torch.randint(nodes, (2, edges)), torch.rand(edges) / 30) for _ in range(2)]
    return training(s, model, loss_of, batches)
