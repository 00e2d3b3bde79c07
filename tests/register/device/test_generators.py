"""Random numbers are those of the backing device, drawn in program order."""

import pickle

import pytest
import torch
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import noise
from support.device import DEVICE, TARGET
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

DRAWS = {
    "rand": lambda x: torch.rand(x.shape, device=x.device),
    "randn_like": lambda x: torch.randn_like(x.t()),
    "randint": lambda x: torch.randint(100, (50,), device=x.device),
    "randperm": lambda x: torch.randperm(30, device=x.device),
    "bernoulli": lambda x: torch.bernoulli(x.abs().clamp(max=1)),
    "multinomial": lambda x: torch.multinomial(x.abs(), 2),
    "uniform_in_a_view": lambda x: x[:, ::2].uniform_(-1, 1),
    "exponential": lambda x: x.exponential_(),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout_transposed": lambda x: F.dropout(x.t(), 0.3),
    "dropout_in_place": lambda x: F.dropout(x, 0.3, inplace=True),
    "dropout_channels": lambda x: F.dropout1d(x, 0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_equal_the_backing_devices(name):
    def scenario(device):
        torch.manual_seed(3)
        return [DRAWS[name](noise(device, 6, 20) * 2) for _ in range(3)]

    assert_matches_eager(scenario)


def test_dropped_draws_still_advance_the_generator():
    def scenario(device):
        torch.manual_seed(3)
        for _ in range(3):
            torch.rand(40, device=device)
        return torch.rand(40, device=device)

    assert_matches_eager(scenario)


def test_reseeding_does_not_reach_back_to_pending_draws():
    def scenario(device):
        results = []
        for seed in (1, 2, 1):
            torch.manual_seed(seed)
            results.append(torch.randn(20, device=device) + 1)
        return results

    assert_matches_eager(scenario)


def test_saved_state_includes_pending_draws():
    def scenario(device):
        generator, other = torch.Generator(device).manual_seed(8), torch.Generator(device)
        draws = [torch.randn(24, device=device, generator=generator) for _ in range(2)]
        other.set_state(generator.get_state())
        return draws + [torch.randn(24, device=device, generator=source) for source in (other, generator, other)]

    assert_matches_eager(scenario)


@pytest.mark.cpu_target
@pytest.mark.parametrize("name", DRAWS)
def test_host_and_device_take_turns_on_one_stream_as_on_the_cpu(name):
    def scenario(device):
        torch.manual_seed(3)
        draws = []
        for _ in range(3):
            draws += [DRAWS[name](torch.randn(6, 20).to(device) * 2), torch.rand(3).to(device)]
        return draws

    assert_matches_eager(scenario)


@pytest.mark.parametrize("source", ["plain", "default"])
def test_a_generator_of_the_backing_device_is_accepted(source):
    def scenario(device):
        default = torch.default_generator if TARGET == "cpu" else torch.cuda.default_generators[0]
        generator = (torch.Generator(TARGET) if source == "plain" else default).manual_seed(5)
        draws = []
        for _ in range(3):
            draws.append(torch.randn(20, device=device, generator=generator))
            draws.append(torch.rand(3, device=TARGET, generator=generator).to(device))
            draws.append(torch.randperm(9, device=device, generator=generator))
            draws.append(noise(device, 9).bernoulli_(0.4, generator=generator))
        return draws

    assert_matches_eager(scenario)


@pytest.mark.braid_only
def test_a_draw_does_not_flush_the_work_before_it(codegen):
    x = noise(DEVICE, 6, 20)
    for _ in range(2):
        with counting() as counts:
            result = F.dropout(F.dropout(x * 2, 0.3) + torch.randn_like(x + 1), 0.3).exp()
    assert counts["graphs_run"] == 1 and result.shape == x.shape


@pytest.mark.braid_only
@pytest.mark.cuda_target
@pytest.mark.needs_values
def test_host_and_device_generators_are_independent():
    torch.manual_seed(4)
    alone_on_host, alone_on_device = torch.rand(8), torch.rand(8, device=DEVICE).cpu()
    torch.manual_seed(4)
    on_device = torch.rand(8, device=DEVICE).cpu()
    assert torch.equal(torch.rand(8), alone_on_host)
    assert torch.equal(on_device, alone_on_device)


@pytest.mark.braid_only
def test_fork_rng_restores_the_device_generator():
    with torch.random.fork_rng(device_type=DEVICE):
        inside = torch.rand(8, device=DEVICE)
    torch.testing.assert_close(torch.rand(8, device=DEVICE), inside, rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.needs_values
def test_checkpointing_recomputes_the_same_dropout_masks(reentrant):
    def block(x):
        return F.dropout(F.dropout(x, 0.25) * x, 0.5)

    def run(forward):
        torch.manual_seed(6)
        x = noise(DEVICE, 200).requires_grad_()
        output = forward(x)
        between = torch.rand(4, device=DEVICE)
        output.sum().backward()
        return [tensor.cpu() for tensor in (output, x.grad, between, torch.rand(4, device=DEVICE))]

    expected = run(block)
    assert 0 < expected[1].count_nonzero() < 200
    torch.testing.assert_close(run(lambda x: checkpoint(block, x, use_reentrant=reentrant)), expected)


def test_a_pickled_generator_goes_on_where_the_original_does():
    generator = torch.Generator(DEVICE).manual_seed(8)
    torch.randn(3, device=DEVICE, generator=generator)
    draws = [
        torch.randn(5, device=DEVICE, generator=source) for source in (pickle.loads(pickle.dumps(generator)), generator)
    ]
    torch.testing.assert_close(*draws, rtol=0, atol=0)
