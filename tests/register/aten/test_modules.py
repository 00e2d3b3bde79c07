"""Moving and copying nn.Modules."""

import copy

import torch
from support.compare import assert_matches_eager
from support.data import integers, noise, seeded_module
from support.device import DEVICE
from torch import nn


def tied_language_model():
    model = nn.ModuleDict({"embed": nn.Embedding(7, 4), "project": nn.Linear(4, 7)})
    model.project.weight = model.embed.weight
    return model


def test_moving_keeps_parameter_objects_and_their_ties():
    model = tied_language_model()
    weight, values = model.embed.weight, model.embed.weight.tolist()
    for device in (DEVICE, "cpu", DEVICE):
        model.to(device)
        assert model.embed.weight is weight and model.project.weight is weight
        assert (weight.device.type, weight.tolist()) == (device, values)


def test_tied_weights_get_the_gradients_of_both_uses():
    def scenario(device):
        model, tokens = seeded_module(device, tied_language_model), integers(device, 7, 10)
        nn.functional.cross_entropy(model.project(model.embed(tokens[:-1])), tokens[1:]).backward()
        return [parameter.grad for parameter in model.parameters()]

    assert_matches_eager(scenario, 1e-5, backward=True)


def test_a_deep_copy_is_independent_until_it_loads_a_state_dict():
    def scenario(device):
        model, x = seeded_module(device, lambda: nn.Linear(3, 2)).double(), noise(device, 4, 3, dtype=torch.float64)
        frozen = copy.deepcopy(model)
        nn.init.constant_(model.weight, 2)
        before = frozen(x)
        frozen.load_state_dict(model.state_dict())
        return before, frozen(x)

    assert_matches_eager(scenario, 1e-12)


def test_initialising_on_the_device_draws_eagers_numbers():
    def scenario(device):
        torch.manual_seed(2)
        deferred = nn.Linear(5, 3, device="meta").to_empty(device=device)
        deferred.reset_parameters()
        return [*deferred.parameters(), *nn.Embedding(6, 4, device=device).parameters()]

    assert_matches_eager(scenario)
