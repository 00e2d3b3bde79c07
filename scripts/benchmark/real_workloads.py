"""Programs with the habits that the twelve avoid: lengths that never recur, dropout, and the default image layout."""

from __future__ import annotations

import random
from typing import Any

import torch
from torch import Tensor
from workloads import Setup, Step, small_llama, training, workload


@workload
def llama_generate(s: Setup) -> Step:
    """Eight tokens a step, with a cache that grows to 2,000 of them."""
    model = small_llama(s)
    text = torch.randint(model.config.vocab_size, (1, 2000)).to(s.device)
    forward = s.jit(model.forward)
    cache = None

    @torch.no_grad()
    def step(i: int) -> Tensor:
        nonlocal cache
        if cache is None or cache.get_seq_length() + 8 > text.size(1):
            cache = model(text[:, :16]).past_key_values
        total = 0.0
        for _ in range(8):
            at = cache.get_seq_length()
            logits = forward(text[:, at : at + 1].clone(), past_key_values=cache).logits
            total += logits[..., :16].float().square().mean().item()
        return torch.tensor(total)

    return step


def _gpt2_training(s: Setup, dropout: float, lengths: list[int]) -> Step:
    from transformers import GPT2Config, GPT2LMHeadModel

    small = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 4096, "bos_token_id": 0, "eos_token_id": 0}
    rates: dict[str, Any] = {"resid_pdrop": dropout, "embd_pdrop": dropout, "attn_pdrop": dropout}
    config = GPT2Config(use_cache=False, **rates, **s.size(small, {}))
    model = GPT2LMHeadModel(config).to(s.device)

    def loss_of(ids: Tensor) -> Tensor:
        with s.autocast():
            return model(ids, labels=ids).loss

    return training(s, model, loss_of, [(torch.randint(config.vocab_size, (s.size(4, 8), n)),) for n in lengths])


@workload
def gpt2_dropout(s: Setup) -> Step:
    """gpt2_train with the model's default dropout."""
    return _gpt2_training(s, 0.1, [s.size(128, 512)] * 4)


@workload
def gpt2_lengths(s: Setup) -> Step:
    """The same on short batches, each padded to a multiple of 8."""
    return _gpt2_training(s, 0.1, random.Random(0).choices(range(64, 129, 8), k=32))


@workload
def resnet_infer(s: Setup) -> Step:
    """torchvision ResNet-50 in the default layout."""
    import torchvision

    model = torchvision.models.resnet50().eval().to(s.device, s.inference_dtype())
    batch, side = s.size((2, 96), (64, 224))
    images = [torch.randn(batch, 3, side, side).to(s.device, s.inference_dtype()) for _ in range(4)]
    forward = s.jit(model.forward)

    @torch.no_grad()
    def step(i: int) -> Tensor:
        return forward(images[i % 4]).float().abs().mean()

    return step
