"""Programs that never name the device go on as they did before Braid was loaded."""

import multiprocessing

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
import torch.utils.benchmark
from support.compare import assert_holds
from support.data import noise, seeded_module
from support.device import DEVICE
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.cpu_target
def test_data_parallel_leaves_a_host_model_on_the_host():
    layer, x = seeded_module("cpu", lambda: nn.Linear(4, 2)), noise("cpu", 3, 4)
    expected = layer(x)
    result = nn.DataParallel(layer)(x)
    result.sum().backward()
    assert torch.equal(result, expected) and layer.weight.grad.is_cpu


def run_backward():
    noise("cpu", 2).requires_grad_().sum().backward()


@pytest.mark.cpu_target
def test_a_fork_runs_backward_after_its_parent_has():
    run_backward()
    child = multiprocessing.get_context("fork").Process(target=run_backward)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_data_parallel_moves_the_inputs_of_a_device_model():
    layer = nn.Linear(2, 1, bias=False, device=DEVICE)
    nn.init.ones_(layer.weight)
    assert_holds(nn.DataParallel(layer)(input=torch.ones(3, 2)), [[2]] * 3)


def test_tools_that_ask_for_the_accelerator_take_host_tensors(tmp_path):
    layer, x = seeded_module("cpu", lambda: nn.Linear(4, 2)), noise("cpu", 3, 4)
    torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False).sum().backward()
    assert torch.equal(layer.bias.grad, torch.full((2,), 3.0))
    checkpoint.save(layer.state_dict(), checkpoint_id=tmp_path, no_dist=True)
    loaded = nn.Linear(4, 2).state_dict()
    checkpoint.load(loaded, checkpoint_id=tmp_path, no_dist=True)
    assert torch.equal(loaded["weight"], layer.weight)
    assert torch.utils.benchmark.Timer("layer(x)", globals={"layer": layer, "x": x}).timeit(2).mean > 0
    compiled = torch.compile(lambda x: torch.from_numpy(x.numpy() * 2), backend="eager", fullgraph=True)
    assert torch.equal(compiled(x), x * 2)
