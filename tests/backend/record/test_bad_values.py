"""On the CPU target a value that eager refuses raises at the call, and a valid one costs no flush."""

import random

import pytest
import torch
from support.compare import assert_holds, to_host
from support.counters import counting
from support.data import noise
from support.device import DEVICE
from torch.nn import functional as F

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target, pytest.mark.filterwarnings("ignore:index_reduce")]

ROWS = 4
# Each takes a square table and two integers.
CALLS = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "index": lambda x, i: x[i],
    "second index": lambda x, i: x[:, i],
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(1, i, x[:, :2]),
    "index_fill": lambda x, i: x.index_fill(0, i, 2),
    "index_reduce": lambda x, i: x.index_reduce(0, i, x[:2], "amax"),
    "scatter": lambda x, i: x.scatter(0, i[None], 3.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[None], x),
    "nll_loss": lambda x, i: F.nll_loss(x[:2], i),
    "nll_loss of pixels": lambda x, i: F.nll_loss(x[:2].view(1, ROWS, 1, 2), i.view(1, 1, 2)),
    "remainder": lambda x, i: (x[0, :2] * 9).long() % i,
    "floor_divide": lambda x, i: (x[0, :2] * 9).long() // i,
}
# These have no rule, so they run at once.
UNCHECKED_CALLS = {
    "take": lambda x, i: x[0].take(i),
    "one_hot": lambda x, i: F.one_hot(i, ROWS),
    "embedding_bag": lambda x, i: F.embedding_bag(i[None], x),
    "bincount": lambda x, i: i.clamp(max=9).bincount(),
    "cross entropy of probabilities": lambda x, i: F.binary_cross_entropy(i / ROWS, x[0, :2].sigmoid()),
    "multinomial": lambda x, i: i.float().multinomial(1) * 0,
}
VALUES = [2, 0, ROWS - 1, ROWS, -1, -ROWS, -ROWS - 1, -100, 1 << 40]


def outcome_of(call, device, make_indices):
    """The class of the call's error, or its result, which has not been read."""
    try:
        return call(noise(device, ROWS, ROWS), make_indices(device))
    except (IndexError, RuntimeError) as error:
        return type(error)


def assert_same_outcome(call, make_indices):
    ours, eagers = (outcome_of(call, device, make_indices) for device in (DEVICE, "cpu"))
    if isinstance(eagers, type):
        assert ours is eagers
    else:
        torch.testing.assert_close(to_host(ours), eagers)


@pytest.mark.parametrize("name", [*CALLS, *UNCHECKED_CALLS])
@pytest.mark.parametrize("is_pending", [False, True])
def test_each_value_raises_at_the_call_or_gives_eagers_result(codegen, name, is_pending):
    for value in VALUES:

        def make_indices(device, value=value):
            return (torch.tensor([0, value - 1]).to(device) + 1) if is_pending else torch.tensor([1, value]).to(device)

        assert_same_outcome({**CALLS, **UNCHECKED_CALLS}[name], make_indices)


# How valid indices come about, from the table and the integers 1 and 2.
SOURCES = {
    "memory": lambda x, i: i,
    "a view of memory beside bad values": lambda x, i: torch.tensor([99, 1, -99, 2]).to(x.device)[1::2],
    "arange": lambda x, i: torch.arange(1, 3, device=x.device),
    "arithmetic": lambda x, i: i * 2 - 1,
    "argmax": lambda x, i: (x[:2] * 2).argmax(1).clamp(min=1),
    "topk": lambda x, i: (x[0] * 2).topk(2).indices.clamp(min=1),
    "clamped floats": lambda x, i: (x[0, :2] * 100).long().clamp(1, ROWS - 1),
    "a remainder": lambda x, i: (x[0, :2] * 100).long() % (ROWS - 1) + 1,
    "a choice": lambda x, i: torch.where(x[0, :2] > 0, i, 3),
    "a sum that only computing bounds": lambda x, i: i.cumsum(0),
    "a write to a part": lambda x, i: torch.cat([i * 1, i])[1:3].copy_(i + 1),
}


@pytest.mark.parametrize("source", SOURCES)
def test_valid_values_cause_no_flush(codegen, source):
    def program(x, i):
        return [call(x * 2, SOURCES[source](x, i)) for call in CALLS.values()]

    x, i = noise("cpu", ROWS, ROWS), torch.tensor([1, 2])
    for _ in range(2):  # some kinds of call are learned by running at once
        inputs = x.to(DEVICE), i.to(DEVICE)
        with counting() as counts:
            results = program(*inputs)
    assert (counts["graphs_run"], counts["ops_immediate"]) == (1, 0)
    assert [result.shape for result in results] == [result.shape for result in program(x, i)]


def test_ignored_labels_cause_no_flush(codegen):
    x, labels = noise(DEVICE, 3, ROWS), torch.tensor([1, -100, 2]).to(DEVICE)
    for _ in range(2):
        with counting() as counts:
            loss = F.cross_entropy(x, F.pad(labels.masked_fill(labels == 1, -100), (0, 1), value=-100)[1:])
            loss = loss + 0 * F.cross_entropy(x, labels.masked_fill(x[:, 0] > 9, -100))
    assert (counts["graphs_run"], counts["ops_immediate"]) == (1, 0)
    torch.testing.assert_close(loss.cpu(), F.cross_entropy(x.cpu()[1:2], torch.tensor([2])))


# Each keeps a tensor of two integers, and has a rule for its bounds or writes to its storage.
STEPS = [
    lambda i, n: i + n,
    lambda i, n: torch.sub(i, i.flip(0), alpha=n),
    lambda i, n: i * n,
    lambda i, n: i * (1 << 62) * 4 + n,
    lambda i, n: i // (n or 1),
    lambda i, n: torch.div(i, n or 1, rounding_mode="trunc"),
    lambda i, n: i % (n or 1),
    lambda i, n: i.clamp(n, 3),
    lambda i, n: i.clamp(max=n),
    lambda i, n: torch.maximum(i, i.flip(0) - n),
    lambda i, n: torch.minimum(i, torch.full_like(i, n)),
    lambda i, n: torch.where(i > 1, i, n),
    lambda i, n: i.masked_fill(i == 1, n),
    lambda i, n: (i * 100).to(torch.int8).long() // 30,
    lambda i, n: (i - n).to(torch.uint8).long(),
    lambda i, n: (i > n).long(),
    lambda i, n: i.sort(descending=n > 0).values,
    lambda i, n: i.argsort() * n,
    lambda i, n: torch.arange(n, n + 2, device=i.device),
    lambda i, n: torch.bucketize(i, i.sort().values) * n,
    lambda i, n: (i[:1].fill_(n), i)[1],
    lambda i, n: (i.view(torch.int32)[1:2].fill_(n), i)[1],
    lambda i, n: i.mul_(n),
    lambda i, n: i.scatter_(0, torch.zeros_like(i[:1]), n),
]


@pytest.mark.parametrize("seed", range(4))
def test_bounds_on_pending_integers_never_pass_a_bad_one(seed):
    chance = random.Random(seed)
    for _ in range(150):
        steps = [(chance.choice(STEPS), chance.randint(-3, 5)) for _ in range(chance.randint(1, 4))]

        def make_indices(device, steps=steps):
            indices = torch.tensor([1, 3]).to(device)
            for step, number in steps:
                indices = step(indices, number)
            return indices

        assert_same_outcome(CALLS[chance.choice(["embedding", "index", "nll_loss", "remainder"])], make_indices)


def test_a_refused_call_leaves_pending_work_and_its_destination_alone(codegen):
    table, total = torch.ones(5, 4).to(DEVICE), torch.zeros(4).to(DEVICE)
    for rounds in (1, 2, 3):
        total += table[torch.tensor([1]).to(DEVICE)][0]
        with pytest.raises(IndexError):
            total += table[torch.tensor([9]).to(DEVICE)][0]
        assert_holds(total, [rounds] * 4)


def test_a_bad_token_raises_though_nothing_would_read_its_row(codegen):
    table = noise(DEVICE, 10, 8)
    for _ in range(3):
        F.embedding(torch.tensor([1, 2, 3]).to(DEVICE), table)[-1].sum().item()
    with pytest.raises(IndexError):
        F.embedding(torch.tensor([99, 2, 3]).to(DEVICE), table)
