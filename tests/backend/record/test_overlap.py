"""On the CPU the layers that have been recorded run while Python records the next ones."""

import os
import random
import threading

import pytest
import torch
import torch.nn.functional as F
from support.counters import counting
from support.device import DEVICE, REPOSITORY
from support.fresh_process import output_of, run_source
from support.own_kernels import NEEDS_OWN_KERNELS, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")]

WIDTH, LAYERS = 1152, 100
WEIGHT = whole_numbers(WIDTH, WIDTH, most=1)

DECODER = """
    import os, sys, pytest, torch, torch_braid
    import torch.nn.functional as F

    torch.set_num_threads(2)
    torch.manual_seed(0)
    weight, start = (torch.randn(1152, 1152) / 16).to("braid"), torch.randn(1, 1152).to("braid")

    def layers(x, count=100):
        for _ in range(count):
            x = F.linear(F.layer_norm(x, [1152]), weight).tanh() * 2 + x
        return x

    def overlapped():
        return torch.braid.stats()["graphs_overlapped"]
"""


def run_decoder(source, **variables):
    return output_of(run_source(DECODER + source, BRAID_CODEGEN="cpu", **{"BRAID_COMPILE": "sync", **variables}))


@pytest.fixture(autouse=True)
def two_threads(native_codegen):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def layer(x, weight):
    return (F.linear(x, weight) + x.roll(1, 1)).remainder(7) - 3


def decode(device, between_layers=lambda state, number: None):
    state = {"x": whole_numbers(1, WIDTH).to(device), "weight": WEIGHT.to(device, copy=True), "seen": []}
    state["total"] = torch.zeros(1, WIDTH).to(device)
    for number in range(LAYERS):
        state["x"] = layer(state["x"], state["weight"])
        state["seen"].append(state["x"])
        between_layers(state, number)
    return [tensor.cpu() for tensor in (state["x"], state["total"], *state["seen"][::7])]


def assert_decodes_as_eager(between_layers):
    with counting() as counts:
        ours = decode(DEVICE, between_layers)
    torch.testing.assert_close(ours, decode("cpu", between_layers), rtol=0, atol=0)
    return counts["graphs_overlapped"]


def test_layers_run_in_the_background():
    decode(DEVICE)
    assert assert_decodes_as_eager(lambda state, number: None) == 3


def test_one_thread_gets_one_graph():
    torch.set_num_threads(1)
    with counting() as counts:
        decode(DEVICE)
    assert (counts["graphs_run"], counts["graphs_overlapped"]) == (1, 0)


def read_from_another_thread(state):
    values = []
    reader = threading.Thread(target=lambda: values.append((state["seen"][len(state["seen"]) // 2] + state["x"]).cpu()))
    reader.start()
    reader.join()
    state["total"] += values[0].to(state["x"].device)


def drop_what_was_seen(state):
    state["seen"][:] = state["seen"][-1:]


INTERRUPTIONS = [
    lambda state: state["total"].add_(state["seen"][0].cpu().to(state["x"].device)),
    lambda state: state["total"].add_(state["x"].sum().item()),
    lambda state: state["total"].add_(state["seen"][len(state["seen"]) // 2]),
    lambda state: state["seen"][0].neg_(),
    lambda state: state["weight"][5].neg_(),
    lambda state: state["weight"].copy_(WEIGHT.flip(0)),
    lambda state: state["total"].add_(state["x"][:, state["seen"][0][0].long() + 3]),
    lambda state: state["total"].add_(state["seen"][0].nonzero().numel()),
    read_from_another_thread,
    drop_what_was_seen,
]


@pytest.mark.parametrize("seed", range(12))
def test_anything_may_happen_while_layers_run(seed):
    chance = random.Random(seed)
    # The first cut comes in layer 26.
    events = {number: chance.choice(INTERRUPTIONS) for number in (26 + seed % 3, *chance.sample(range(30, LAYERS), 4))}

    def between_layers(state, number):
        events.get(number, lambda state: None)(state)

    assert_decodes_as_eager(between_layers)
    assert assert_decodes_as_eager(between_layers) > 0


def test_the_bits_are_the_same_before_and_after_there_are_plans():
    source = """
    results = [layers(start).cpu() for _ in range(150)]
    assert all(result.equal(results[0]) for result in results)
    print(overlapped())
    """
    assert int(run_decoder(source, BRAID_COMPILE="background")) > 0


def test_fork_and_exit_while_layers_run():
    source = """
    expected = layers(start).cpu()
    for _ in range(5):
        before, pending = overlapped(), layers(start)
        assert overlapped() > before
        if os.fork() == 0:
            os._exit(0 if pending.cpu().equal(expected) and layers(start).cpu().equal(expected) else 1)
        assert os.wait()[1] == 0 and pending.cpu().equal(expected)
    unread = layers(start)
    """
    run_decoder(source)


def test_another_number_of_threads_while_layers_run():
    source = """
    expected = layers(start).cpu()
    for threads in (1, 5, 2, 3):
        pending = layers(start)
        torch.set_num_threads(threads)
        torch.testing.assert_close(pending.cpu(), expected, rtol=1e-3, atol=1e-3)
        torch.set_num_threads(2)
    """
    run_decoder(source)


def test_running_out_of_memory_in_the_background_spoils_only_what_depends_on_it():
    source = f"""
    sys.path.append("{REPOSITORY / "tests"}")
    from support import faults

    large, older = torch.ones(faults.LARGE_ELEMENTS).to("braid"), torch.zeros(1, 1152).to("braid")

    def program():
        apart = layers(start, 2)
        kept = large + apart.sum()
        spoiled = layers(apart + kept[:1152], 30)
        return apart, kept, spoiled, older.add_(spoiled), layers(apart, 2)

    expected = [tensor[:1].cpu() for tensor in program()]
    before = overlapped()
    with faults.room_for(2 * faults.LARGE_ELEMENTS):
        apart, kept, spoiled, _, later = program()
        with pytest.raises(RuntimeError, match="allocate"):
            torch.braid.synchronize()
    assert overlapped() > before
    with pytest.raises(RuntimeError, match="allocate"):
        spoiled.cpu()
    assert [tensor.cpu().equal(expected[k]) for k, tensor in ((0, apart), (3, older), (4, later))] == [True] * 3
    """
    run_decoder(source)
