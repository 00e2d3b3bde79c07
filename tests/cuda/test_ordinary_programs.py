"""Ordinary programs run on the CUDA target, fuse and replay. On a GPU, BRAID_CHECK compares all that they compute."""

import contextlib
import itertools

import pytest
import torch
from support import null_cuda
from support.device import DEVICE, checking
from support.ordinary import PROGRAMS

pytestmark = [pytest.mark.braid_only, pytest.mark.cuda_target, pytest.mark.filterwarnings("error:braid")]

# A loop that holds its last step's tensors goes through a few sets of addresses, each of which is captured in turn.
SETTLING_STEPS = 32
STEADY_STEPS = 4


def take(steps, count):
    return [result.item() for result in itertools.islice(steps, count)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_fused_and_replayed(name):
    program = PROGRAMS[name]
    torch.manual_seed(0)
    with (
        null_cuda.answering(program.answers),
        null_cuda.counting() if null_cuda.IS_LOADED else checking() as calls,
        contextlib.closing(program.steps_on(DEVICE)) as steps,
    ):
        take(steps, SETTLING_STEPS)
        before = torch.braid.stats()  # a flush here would give the next step other graphs
        results = take(steps, STEADY_STEPS)
        counts = {counter: total - before[counter] for counter, total in torch.braid.stats().items()}
    assert counts["ops_fused"] > 0
    assert counts["cuda_graphs_replayed"] > 0 or not program.replays
    if null_cuda.IS_LOADED:
        assert null_cuda.faults_in(calls) == {}
    else:
        assert torch.tensor(results).isfinite().all()
