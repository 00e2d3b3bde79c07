"""On the CPU target a write that needs a failed op is not carried out, so a bad batch leaves the model whole."""

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import seeded_module
from support.device import DEVICE
from torch import nn
from torch.nn import functional as F

pytestmark = [pytest.mark.cpu_target, pytest.mark.usefixtures("codegen")]

OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.1),
    "sgd_foreach": lambda parameters: torch.optim.SGD(parameters, 0.1, foreach=True),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.1),
}
GOOD, OTHER = ([1, 2], [0, 1]), ([0, 4], [2, 2])
BAD_BATCHES = {"token": ([1, 9], [0, 1]), "label": ([1, 2], [0, 7])}


def train(device, optimizer_name, batches):
    model = seeded_module(device, lambda: nn.Sequential(nn.Embedding(5, 4), nn.Tanh(), nn.Linear(4, 3)))
    optimizer, skipped = OPTIMIZERS[optimizer_name](model.parameters()), 0
    for tokens, labels in batches:
        try:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(torch.tensor(tokens).to(device)), torch.tensor(labels).to(device))
            loss.backward()
            optimizer.step()
            loss.item()
        except IndexError:
            skipped += 1
    return skipped, [parameter.detach() for parameter in model.parameters()]


@pytest.mark.parametrize("bad", BAD_BATCHES)
@pytest.mark.parametrize("optimizer", ["sgd", "sgd_foreach"])
def test_a_bad_batch_is_skipped_as_in_eager(optimizer, bad):
    def scenario(device):
        skipped, weights = train(device, optimizer, [GOOD, OTHER, BAD_BATCHES[bad], GOOD, BAD_BATCHES[bad], OTHER])
        assert skipped == 2
        return weights

    with counting() as counts:
        assert_matches_eager(scenario, tolerance=1e-5)
    assert counts["ops_fused"] > 0


@pytest.mark.parametrize("bad", BAD_BATCHES)
def test_training_with_optimizer_state_goes_on_after_a_bad_batch(bad):
    """Weight decay and the decay of the moments do not need the failed op, so they still happen."""
    skipped, weights = train(DEVICE, "adamw", [GOOD, OTHER, BAD_BATCHES[bad], GOOD, OTHER])
    assert skipped == 1
    for ours, eagers in zip(weights, train("cpu", "adamw", [GOOD, OTHER, GOOD, OTHER])[1], strict=True):
        torch.testing.assert_close(ours.cpu(), eagers, atol=0.1, rtol=0)


def row_of(table, index):
    return table[torch.tensor([index]).to(DEVICE)][0]


@pytest.fixture
def table():
    table = torch.ones(5, 4).to(DEVICE)
    row_of(table, 0).cpu()  # The first call of its kind would run, and raise, at once.
    return table


def test_a_failed_write_to_one_row_keeps_every_row(table):
    out = torch.full((2, 4), 7.0).to(DEVICE)
    with pytest.raises(IndexError):
        out[1] = row_of(table, 9)
        out[1].cpu()
    assert_holds(out, [[7] * 4] * 2)


def test_a_write_before_the_failed_one_is_kept(table):
    total = torch.zeros(4).to(DEVICE)
    with pytest.raises(IndexError):
        total += row_of(table, 1)
        total += row_of(table, 9)
        total.cpu()
    assert_holds(total, [1] * 4)
    total += row_of(table, 2)
    assert_holds(total, [2] * 4)


@pytest.mark.braid_only
def test_the_earlier_value_cannot_be_read_until_the_error_has_been_raised(table):
    total, other = torch.zeros(4).to(DEVICE), table * 2
    total += row_of(table, 9)
    assert_holds(other[0], [2] * 4)  # flushes, and does not depend on the error
    with pytest.raises(IndexError):
        (total + 1).cpu()
    assert_holds(total, [0] * 4)


@pytest.mark.braid_only
def test_a_result_that_could_not_be_computed_never_reads_as_a_value(table):
    lost, total = row_of(table, 9) * 2, torch.zeros(4).to(DEVICE)
    for _ in range(2):
        with pytest.raises(IndexError):
            lost.cpu()
    total += lost
    with pytest.raises((RuntimeError, IndexError), match="skipped"):
        total.cpu()
    assert_holds(total, [0] * 4)
