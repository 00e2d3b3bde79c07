"""The results of Fourier transforms have eager's strides, whatever the layout of their input."""

import random

import pytest
import torch
from support.compare import assert_matches_eager
from support.data import noise

VIEWS = [lambda x: x, lambda x: x[..., ::2], lambda x: x[:1].expand_as(x), torch.conj]


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"])
def test_random_layouts(name):
    choices = random.Random(name)

    def check(sizes, order, dims, view):
        strides = set()

        def scenario(device):
            x = noise(device, *sizes)
            x = view((x if name in ("rfftn", "ihfftn") else torch.complex(x, -x)).permute(order))
            result = getattr(torch.fft, name)(x, s=[x.size(dim) for dim in dims], dim=dims)
            strides.add(result.stride())
            return result

        assert_matches_eager(scenario, 1e-4)
        assert len(strides) == 1  # even those of dimensions of size 1

    for _ in range(300):
        rank = choices.randint(1, 4)
        order, dims = choices.sample(range(rank), rank), choices.sample(range(rank), choices.randint(1, rank))
        check(choices.choices([1, 2, 3, 8], k=rank), order, dims, choices.choice(VIEWS))
