"""Each optimizer implementation: a loop over parameters, foreach and fused."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.data import noise, seeded_module
from torch import nn, optim

OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, nesterov=True),
    "sgd_fused": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, fused=True),
    "adam_loop": lambda parameters: optim.Adam(parameters, 0.01, foreach=False),
    "adam_amsgrad": lambda parameters: optim.Adam(parameters, 0.01, amsgrad=True, foreach=True),
    "adam_fused": lambda parameters: optim.Adam(parameters, 0.01, fused=True),
    "adamw": lambda parameters: optim.AdamW(parameters, 0.01),
    "adamw_fused": lambda parameters: optim.AdamW(parameters, 0.01, fused=True),
    "rmsprop": lambda parameters: optim.RMSprop(parameters, 0.01, centered=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_matches_eager(name):
    def scenario(device):
        model = seeded_module(device, lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)))
        optimizer = OPTIMIZERS[name](model.parameters())
        for step in range(4):
            optimizer.zero_grad()
            (model(noise(device, 8, 4, seed=step)) - 1).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        return list(model.parameters())

    assert_matches_eager(scenario, 1e-5, backward=True)


def test_training_resumes_from_a_state_dict():
    def scenario(device):
        weight = nn.Parameter(noise(device, 5))
        state = None
        for _ in range(3):
            optimizer = optim.AdamW([weight], 0.1)
            if state:
                optimizer.load_state_dict(state)
            weight.grad = torch.sin(weight.detach())
            optimizer.step()
            state = optimizer.state_dict()
        return weight

    assert_matches_eager(scenario, 1e-5)
