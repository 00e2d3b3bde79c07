"""Whole jobs of a few seconds, in which sizes and loop lengths keep changing. time_jobs.py runs them."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Job = Callable[[str], list[Callable[[], Tensor]]]  # given a device, the requests or steps in order
JOBS: dict[str, Job] = {}


def job(build: Job) -> Job:
    JOBS[build.__name__] = build
    return build


def each(work: Callable[..., Tensor], inputs: list[Any]) -> list[Callable[[], Tensor]]:
    return [functools.partial(work, item) for item in inputs]


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> Tensor:
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
    optimizer.step()
    return loss


def padded(rows: int, shortest: int, longest: int, words: int, side: str = "right") -> Tensor:
    """Token ids of texts with different lengths. 0 pads."""
    texts = [torch.randint(3, words, (random.randint(shortest, longest),)) for _ in range(rows)]
    return nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)


@job
def chat_batches(device: str) -> list[Callable[[], Tensor]]:
    """The shape of SmolLM2-135M in bfloat16 answers 1 to 6 prompts at a time."""
    from model_workloads import SMOLLM2
    from transformers import AutoModelForCausalLM, LlamaConfig

    model = AutoModelForCausalLM.from_config(LlamaConfig(**SMOLLM2), dtype=torch.bfloat16).eval().to(device)
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "pad_token_id": 0, "return_dict_in_generate": True}

    def answer(ids: Tensor) -> Tensor:
        ids = ids.to(device)
        out = model.generate(ids, attention_mask=ids != 0, do_sample=True, output_logits=True, **options)
        return out.logits[0].float().abs().mean()

    return each(answer, [padded(rows, 8, 60, 49152, "left") for rows in (1, 4, 2, 1, 6, 3)])


@job
def beam_translation(device: str) -> list[Callable[[], Tensor]]:
    """The shape of t5-small, with four beams."""
    from transformers import T5Config, T5ForConditionalGeneration

    first_token: dict[str, Any] = {"decoder_start_token_id": 0}
    model = T5ForConditionalGeneration(T5Config(**first_token)).eval().to(device)
    options = {"num_beams": 4, "max_new_tokens": 12, "min_new_tokens": 12, "return_dict_in_generate": True}

    def translate(ids: Tensor) -> Tensor:
        ids = ids.to(device)
        return model.generate(ids, attention_mask=ids != 0, output_logits=True, **options).logits[0].abs().mean()

    return each(translate, [padded(random.randint(1, 4), 8, 50, 32000) for _ in range(6)])


@job
def classifier_finetune(device: str) -> list[Callable[[], Tensor]]:
    """The shape of MiniLM, with dropout and with each batch padded to its longest text."""
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(num_hidden_layers=6, hidden_size=384, num_attention_heads=12, intermediate_size=1536)
    model = BertForSequenceClassification(config).train().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)

    def step(ids: Tensor) -> Tensor:
        ids = ids.to(device)
        return descend(optimizer, model(ids, attention_mask=ids != 0, labels=ids[:, 0] % 2).loss)

    return each(step, [padded(8, 6, random.randint(20, 60), 30000) for _ in range(16)])


@job
def photo_folder(device: str) -> list[Callable[[], Tensor]]:
    """A segmentation network on images that each have another size."""
    from model_workloads import with_batch_statistics
    from torchvision.models import segmentation

    model = segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    model = with_batch_statistics(model, torch.randn(4, 3, 128, 128)).eval().to(device)

    @torch.no_grad()
    def segment(image: Tensor) -> Tensor:
        return model(image.to(device))["out"].softmax(1).amax(1).mean()

    return each(segment, [torch.randn(1, 3, random.randint(240, 480), random.randint(240, 480)) for _ in range(30)])


@job
def lstm_text(device: str) -> list[Callable[[], Tensor]]:
    """A character model with nn.LSTM."""
    model = nn.ModuleList([nn.Embedding(256, 64), nn.LSTM(64, 256, 2, batch_first=True), nn.Linear(256, 256)])
    embed, lstm, head = model.to(device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)

    def step(text: Tensor) -> Tensor:
        text = text.to(device)
        logits = head(lstm(embed(text[:, :-1]))[0])
        return descend(optimizer, F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten(), ignore_index=0))

    return each(step, [padded(32, 20, random.randint(40, 100), 256) for _ in range(30)])


@job
def mamba_text(device: str) -> list[Callable[[], Tensor]]:
    """Transformers' Mamba, whose scan is a loop in Python."""
    from transformers import MambaConfig, MambaForCausalLM

    model = MambaForCausalLM(MambaConfig(vocab_size=256, hidden_size=128, num_hidden_layers=2)).train().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)

    def step(text: Tensor) -> Tensor:
        text = text.to(device)
        return descend(optimizer, model(text, labels=text, use_cache=False).loss)

    return each(step, [torch.randint(256, (4, random.randint(32, 96))) for _ in range(12)])


@job
def burgers_pinn(device: str) -> list[Callable[[], Tensor]]:
    """A physics-informed network: float64, and gradients of second derivatives."""
    layers = [m for width in (2, 64, 64) for m in (nn.Linear(width, 64), nn.Tanh())]
    net = nn.Sequential(*layers, nn.Linear(64, 1)).double().to(device)
    optimizer = torch.optim.Adam(net.parameters(), 1e-3)

    def step(points: Tensor) -> Tensor:
        points = points.to(device).requires_grad_()
        u = net(points)[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
        misfit = (u - torch.sin(math.pi * points[:, 0])) * (points[:, 1] < 0.1)
        return descend(optimizer, (u_t + u * u_x - 0.01 * u_xx).square().mean() + misfit.square().mean())

    return each(step, [torch.rand(2048, 2, dtype=torch.float64) for _ in range(120)])


@job
def adaptive_ode(device: str) -> list[Callable[[], Tensor]]:
    """A neural ODE, whose solver reads its error to choose each step."""
    field = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 2)).to(device)
    optimizer = torch.optim.Adam(field.parameters(), 1e-2)

    def step(start: Tensor) -> Tensor:
        y = start = start.to(device)
        t, dt, k1 = 0.0, 0.05, field(y)
        while t < 2:
            dt = min(dt, 2 - t)
            k2 = field(y + dt / 2 * k1)
            k3 = field(y + 0.75 * dt * k2)
            trial = y + dt * (2 / 9 * k1 + k2 / 3 + 4 / 9 * k3)
            k4 = field(trial)
            error = (dt * (k2 / 12 + k3 / 9 - 5 / 72 * k1 - k4 / 8)).abs().max().item() / 1e-4
            if error <= 1:
                t, y, k1 = t + dt, trial, k4
            dt *= min(4, 0.9 * (error + 1e-9) ** (-1 / 3))
        return descend(optimizer, (y + start).square().mean())

    return each(step, [torch.randn(512, 2) for _ in range(80)])


@job
def heston_options(device: str) -> list[Callable[[], Tensor]]:
    """Monte Carlo, with other counts of paths and of dates for each option."""

    def price(option: tuple[int, int, float]) -> Tensor:
        paths, dates, strike = option
        spot, variance = torch.full((paths,), 100.0, device=device), torch.full((paths,), 0.04, device=device)
        total, dt = torch.zeros_like(spot), 1 / dates
        for _ in range(dates):
            z1 = torch.randn(paths, device=device)
            z2 = -0.7 * z1 + 0.51**0.5 * torch.randn(paths, device=device)
            root = (variance.clamp(min=0) * dt).sqrt()
            spot = spot * torch.exp((0.02 - variance / 2) * dt + root * z1)
            variance = variance + 2 * (0.04 - variance) * dt + 0.3 * root * z2
            total = total + spot
        return (total / dates - strike).clamp(min=0).mean()

    draw = random.randint
    return each(price, [(draw(1, 4) * 50_000, draw(30, 90), random.uniform(90, 110)) for _ in range(16)])


@job
def audio_denoise(device: str) -> list[Callable[[], Tensor]]:
    """A spectral gate on clips of 2 to 20 seconds."""
    window, bands = torch.hann_window(512, device=device), torch.rand(80, 257).to(device)

    def denoise(clip: Tensor) -> Tensor:
        spectrum = torch.stft(clip.to(device), 512, 128, window=window, return_complex=True)
        size = spectrum.abs()
        gate = torch.sigmoid((size - size.mean(1, keepdim=True)) * 4)
        clean = torch.istft(torch.polar(size * gate, spectrum.angle()), 512, 128, window=window)
        return clean.square().mean() + (bands @ size.square()).clamp(min=1e-10).log10().std()

    return each(denoise, [torch.randn(random.randint(32_000, 320_000)) for _ in range(100)])


@job
def graph_batches(device: str) -> list[Callable[[], Tensor]]:
    """A message-passing network on batches of graphs with other counts of nodes and edges."""
    blocks = [nn.Sequential(nn.Linear(96, 96), nn.BatchNorm1d(96), nn.ReLU(), nn.Linear(96, 96)) for _ in range(4)]
    model = nn.ModuleList([nn.Embedding(20, 96), *blocks, nn.Linear(96, 1)]).to(device)
    optimizer = torch.optim.Adam(model.parameters())

    def step(nodes: int) -> Tensor:
        kinds, (source, sink) = torch.randint(20, (nodes,)).to(device), torch.randint(nodes, (2, 3 * nodes)).to(device)
        state = model[0](kinds)
        for block in model[1:-1]:
            state = state + block(state.index_add(0, sink, state[source]))
        return descend(optimizer, F.smooth_l1_loss(model[-1](state)[:, 0], kinds / 20))

    return each(step, [random.randint(800, 3000) for _ in range(80)])


@job
def image_similarity(device: str) -> list[Callable[[], Tensor]]:
    """The structural similarity of photos to their blurred copies, from depthwise convolutions."""
    bell = torch.exp(-torch.arange(-5.0, 6).square() / 4.5)
    window = (bell.outer(bell) / bell.sum().square()).expand(3, 1, 11, 11).to(device)

    def blurred(image: Tensor) -> Tensor:
        return F.conv2d(F.pad(image, (5,) * 4, mode="reflect"), window, groups=3)

    def similarity(photo: Tensor) -> Tensor:
        x = photo.to(device)
        y = blurred(x)
        mean_x, mean_y = blurred(x), blurred(y)
        spread = blurred(x * x) + blurred(y * y) - mean_x.square() - mean_y.square()
        agreement = (2 * mean_x * mean_y + 1e-4) * (2 * (blurred(x * y) - mean_x * mean_y) + 9e-4)
        return (agreement / ((mean_x.square() + mean_y.square() + 1e-4) * (spread + 9e-4))).mean()

    return each(similarity, [torch.rand(2, 3, random.randint(200, 400), random.randint(200, 400)) for _ in range(30)])


@job
def policy_rollouts(device: str) -> list[Callable[[], Tensor]]:
    """Episodes of different lengths, with a read for each action and an update after each episode."""
    policy = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)).to(device)
    optimizer = torch.optim.RMSprop(policy.parameters(), 1e-4)

    def episode(states: Tensor) -> Tensor:
        with torch.no_grad():
            actions = torch.tensor([policy(state.to(device)).argmax().item() for state in states])
        chosen = policy(states.to(device)).log_softmax(1).gather(1, actions[:, None].to(device))
        return descend(optimizer, -chosen.mean())

    return each(episode, [torch.randn(random.randint(20, 200), 8) for _ in range(200)])


@job
def diffusion_samples(device: str) -> list[Callable[[], Tensor]]:
    """A small U-Net denoises batches of several sizes."""

    def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(8, outputs), nn.SiLU())

    parts = [block(3, 32), block(32, 64, 2), block(64, 64), block(96, 32), nn.Conv2d(32, 3, 1)]
    first, down, middle, up, last = nn.ModuleList(parts).to(device)

    @torch.no_grad()
    def sample(noise: Tensor) -> Tensor:
        x = noise.to(device)
        for level in range(12, 0, -1):
            fine = first(x)
            coarse = F.interpolate(middle(down(fine)), scale_factor=2, mode="bilinear")
            x = (x - last(up(torch.cat([fine, coarse], 1))) * level / 50).clamp(-3, 3)
        return x.std()

    return each(sample, [torch.randn(random.randint(1, 4), 3, side, side) for side in (32, 48, 64, 40) * 4])
