"""Tensors cross queues and spawn arguments in shared memory. What a DataLoader's worker sends is a copy."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing as mp
from support.compare import assert_holds
from support.counters import counting
from support.data import noise
from support.device import DEVICE
from support.fresh_process import output_of, run_python
from torch.utils.data import DataLoader, TensorDataset

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore")]


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.mark.cpu_target
def test_writes_on_either_side_reach_the_other_and_its_views(native_codegen):
    base = torch.arange(4.0, device=DEVICE) * 2
    whole, turned, learned, empty = sent([base, base.view(2, 2).t(), torch.nn.Parameter(base + 1), base[:0]])
    whole.add_(1)
    assert_holds(base, [1, 3, 5, 7])
    base.mul_(2)
    assert_holds(turned, [[2, 10], [6, 14]])
    assert_holds(empty, [])
    assert isinstance(learned, torch.nn.Parameter) and learned.requires_grad and base.is_shared()


@pytest.mark.cpu_target
def test_a_workers_sample_crosses_without_its_storage_and_its_ops_are_deferred(native_codegen):
    (row,) = next(iter(DataLoader(TensorDataset(noise(DEVICE, 100, 8)), None, num_workers=1, timeout=120)))
    assert row.untyped_storage().nbytes() == row.nbytes
    with counting() as counts:
        row.add_(1)
    assert counts["ops_fused"] == 1
    assert_holds(row, (noise("cpu", 100, 8)[0] + 1).tolist())


@pytest.mark.cpu_target
@pytest.mark.parametrize("batch_size", [None, 4])
def test_forked_workers_return_device_tensors(batch_size, native_codegen):
    data = noise(DEVICE, 8, 3) * 2
    batches = [batch for (batch,) in DataLoader(TensorDataset(data), batch_size, num_workers=2, timeout=120)]
    assert_holds(torch.vstack(batches), data.tolist())


@pytest.mark.cuda_target
@pytest.mark.parametrize("batch_size", [None, 4])
def test_forked_workers_cannot_use_a_gpu_and_say_so(batch_size):
    loader = DataLoader(TensorDataset(noise(DEVICE, 80, 3)), batch_size, num_workers=1, timeout=120)
    with pytest.raises(RuntimeError, match="spawn"):
        next(iter(loader))


@pytest.mark.cuda_target
def test_the_reader_of_a_queue_learns_that_a_gpu_tensor_cannot_be_sent():
    queue = mp.Queue()
    queue.put(noise(DEVICE, 4))
    with pytest.raises(NotImplementedError, match="cannot share memory on the CUDA target"):
        queue.get(timeout=120)


def take_steps(model):
    optimizer = torch.optim.SGD(model.parameters(), 1)
    for _ in range(4):
        optimizer.zero_grad()
        model(torch.ones(2, device=DEVICE)).backward()
        optimizer.step()


@pytest.mark.cpu_target
def test_a_fork_trains_a_shared_model(native_codegen):
    model = torch.nn.Linear(2, 1, bias=False, device=DEVICE)
    torch.nn.init.ones_(model.weight)
    assert model.share_memory().weight.is_shared()
    model(torch.ones(2, device=DEVICE)).backward()
    before = model.weight * 1
    child = mp.get_context("fork").Process(target=take_steps, args=(model,))
    child.start()
    child.join(120)
    assert_holds(torch.cat([before, model.weight]), [[1, 1], [-3, -3]])


@pytest.mark.cpu_target
def test_memory_that_an_array_is_on_does_not_move():
    x = noise(DEVICE, 4)
    array = x.numpy()
    with pytest.raises(RuntimeError, match="delete the array"):
        x.share_memory_()
    del array
    x.share_memory_().numpy()[:] = 3
    assert_holds(sent(x), [3] * 4)


@pytest.mark.cuda_target
def test_sharing_on_a_gpu_raises_and_says_why():
    with pytest.raises(NotImplementedError, match="cannot share memory on the CUDA target"):
        noise(DEVICE, 4).share_memory_()


SPAWNING = """
import torch, torch.multiprocessing as mp

def child(argument, replies, done):
    argument += 1
    replies.put(argument * 2)
    done.wait()

if __name__ == "__main__":
    import torch_braid
    context = mp.get_context("spawn")
    argument, replies, done = torch.ones(2, device="braid") * 5, context.Queue(), context.Event()
    process = context.Process(target=child, args=(argument, replies, done))
    process.start()
    reply = replies.get(timeout=90)
    done.set()
    process.join()
    print(reply.device.type, torch.cat([reply, argument]).tolist())
"""


@pytest.mark.cpu_target
def test_a_spawned_process_loads_braid_for_its_arguments(tmp_path):
    (script := tmp_path / "spawning.py").write_text(SPAWNING)
    assert output_of(run_python(script, BRAID_COMPILE="off")) == "braid [12.0, 12.0, 6.0, 6.0]"
