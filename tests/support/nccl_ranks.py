"""What each of two ranks does with NCCL on the double of CUDA, whose ranks do not talk. This does not load Braid."""

import json

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from support import null_cuda, ranks

STEPS = 24


def collectives(device):
    rank, source = dist.get_rank(), torch.arange(4.0).pin_memory()
    x = source.to(device, non_blocking=True)  # NCCL's stream must wait for this copy, and the read for NCCL's stream
    gathered = torch.empty(8, device=device)
    dist.all_gather_into_tensor(gathered, x, async_op=True).wait()
    assert gathered.tolist() == source.tolist() * 2
    dist.reduce_scatter_tensor(half := torch.empty(2, device=device), x, async_op=True).get_future().wait()
    assert half.tolist() == source[2 * rank :][:2].tolist()
    dist.all_reduce(x * 2)
    dist.broadcast(x, 0)
    dist.reduce(x, 1)
    dist.all_to_all_single(torch.empty_like(x), x)
    pair = [dist.P2POp(dist.isend, x + 1, 1 - rank), dist.P2POp(dist.irecv, torch.empty_like(x), 1 - rank)]
    for work in dist.batch_isend_irecv(pair):
        work.wait()
    dist.all_reduce(x, group=dist.new_group([0, 1]))
    dist.barrier()


def futures(device):
    """Backward goes on while DistributedDataParallel holds such futures."""
    source = torch.arange(4.0).pin_memory()
    x, other = source.to(device), source.to(device)
    overlaps = 0
    for _ in range(8):  # NCCL's watchdog finishes a collective whenever it looks
        gathered = torch.empty(8, device=device)
        before = null_cuda.counters()["collectives_done"]
        future = dist.all_gather_into_tensor(gathered, x, async_op=True).get_future()
        assert other.tolist() == source.tolist()
        overlaps += null_cuda.counters()["collectives_done"] == before
        assert future.wait()[0].tolist() == gathered.tolist() == source.tolist() * 2
    assert overlaps > 0


def side_streams(device):
    """A blocking collective on a side stream, as FSDP makes them, leaves the main one free."""
    module, source = torch.get_device_module(device), torch.arange(4.0).pin_memory()
    x, other, side = source.to(device), source.to(device), module.Stream()
    overlaps = 0
    for _ in range(8):
        gathered = torch.empty(8, device=device)
        before = null_cuda.counters()["collectives_done"]
        with module.stream(side):
            dist.all_gather_into_tensor(gathered, x)
            done = side.record_event()
        assert other.tolist() == source.tolist()
        overlaps += null_cuda.counters()["collectives_done"] == before
        module.current_stream().wait_event(done)
        assert gathered.tolist() == source.tolist() * 2
    assert overlaps > 0


def dropped_handles(device):
    """The memory of a tensor that is still being sent is not given to another."""
    source = torch.arange(4.0).pin_memory()
    gathered = torch.empty(8, device=device)
    dist.all_gather_into_tensor(gathered, source.to(device), async_op=True)
    torch.accelerator.synchronize()
    assert gathered.tolist() == source.tolist() * 2
    large = torch.zeros(1 << 20)
    in_use = torch.accelerator.memory_allocated() + large.nbytes // 2
    dist.isend(large.to(device), 1 - dist.get_rank())
    assert torch.accelerator.memory_allocated() > in_use or device == "cuda"  # whose allocator holds the block back
    torch.accelerator.synchronize()
    assert torch.accelerator.memory_allocated() < in_use


def train(model, device):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8, 16).to(device)).square().mean()
        loss.backward()
        optimizer.step()
        # DDP sends its buckets' layout through the GPU, and the double would forget it if pending kernels ran then.
        torch.accelerator.synchronize()


def encoder(device):
    return nn.Sequential(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 4)).to(device)


def data_parallel(device):
    train(DistributedDataParallel(encoder(device), device_ids=[dist.get_rank()]), device)


def fully_sharded(device):
    model = encoder(device)
    fully_shard(model[0])
    train(fully_shard(model), device)


JOBS = (collectives, futures, side_streams, dropped_handles, data_parallel, fully_sharded)


def run_job(job, rank, store, device):
    """Starts as scripts do, and prints the double's counters."""
    torch.manual_seed(0)
    torch.get_device_module(device).set_device(rank)
    ranks.join(rank, store, backend="nccl")
    job(device)
    dist.destroy_process_group()
    print(json.dumps(null_cuda.counters()))
