"""What each of two ranks does in tests/register/device/test_distributed.py. Importing this does not load Braid."""

import contextlib
import copy
import json
import os
import traceback
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def join(rank, store, backend="gloo", **options):
    torch.set_num_threads(1)
    timeout = timedelta(seconds=60)
    dist.init_process_group(backend, f"file://{store}", timeout, world_size=2, rank=rank, **options)


def run_checks(rank, store):
    """Prints each check's failure, or null. A failure leaves the ranks out of step, so it is the last."""
    join(rank, store)
    outcomes = {}
    for name, function in CHECKS.items():
        try:
            outcomes[name] = function(rank)
        except Exception:
            outcomes[name] = traceback.format_exc()
            break
    print(json.dumps(outcomes))


def pending(rank, device="braid"):
    """[0, 1, 2, 3] on rank 0 and [10, 11, 12, 13] on rank 1, not yet computed."""
    return torch.arange(4.0).to(device) + 10 * rank


def every_collective(rank, device):
    def blanks(size=4):
        return [torch.zeros(size, device=device) for _ in range(2)]

    def after(call, *arguments, **options):
        call(*arguments, **options)
        result = arguments[0]
        return [(tensor * 2).tolist() for tensor in (result if isinstance(result, list) else [result])]

    def x():
        return pending(rank, device)

    gathered = blanks() if rank == 1 else None
    dist.gather(x(), gathered, dst=1)
    reduced = after(dist.reduce, x(), dst=0)
    return {
        "all_reduce": after(dist.all_reduce, x()),
        "all_reduce of integers": after(dist.all_reduce, x().long(), dist.ReduceOp.MAX),
        "all_reduce of bfloat16": after(dist.all_reduce, x().bfloat16()),
        "all_reduce of a slice": after(dist.all_reduce, x()[1:3]),
        "all_reduce of nothing": after(dist.all_reduce, x()[:0]),
        "all_reduce of complex": after(dist.all_reduce, torch.complex(x(), x())),
        "broadcast": after(dist.broadcast, x(), src=1),
        "reduce": reduced if rank == 0 else None,
        "all_gather": after(dist.all_gather, blanks(), x()),
        "all_gather_into_tensor": after(dist.all_gather_into_tensor, blanks(8)[0], x()),
        "gather": gathered and [tensor.tolist() for tensor in gathered],
        "scatter": after(dist.scatter, blanks()[0], [x(), -x()] if rank == 0 else None, src=0),
        "reduce_scatter": after(dist.reduce_scatter, blanks()[0], [x(), -x()]),
        "reduce_scatter_tensor": after(dist.reduce_scatter_tensor, blanks(2)[0], x()),
        "all_to_all_single": after(dist.all_to_all_single, blanks()[0], x()),
    }


@check
def collectives_match_eager(rank):
    assert every_collective(rank, "braid") == every_collective(rank, "cpu")


@check
def earlier_ops_see_the_old_value_and_later_ones_the_new(rank):
    x = pending(rank)
    x.tolist()
    before = x * 2
    with torch.inference_mode():
        work = dist.all_reduce(x, async_op=True)
    meanwhile = before + 1
    work.wait()
    assert (x + 1).tolist() == [11, 13, 15, 17]
    assert meanwhile.tolist() == (pending(rank, "cpu") * 2 + 1).tolist()


@check
def results_and_futures_hold_braid_tensors(rank):
    x = pending(rank)
    work = dist.all_reduce(x, async_op=True)
    halved = work.get_future().then(lambda future: future.value()[0] / 2).wait()
    assert (halved.device.type, halved.tolist()) == ("braid", [5, 6, 7, 8])
    assert work.get_future().wait()[0].is_set_to(x)
    work.wait()
    assert work.is_completed()
    assert work.result()[0].is_set_to(x)
    gathered = torch.zeros(8, device="braid")
    pieces = dist.all_gather_into_tensor(gathered, pending(rank), async_op=True).get_future().wait()
    assert {piece.device.type for piece in pieces} == {"braid"}
    assert torch.cat(pieces).tolist() == gathered.tolist() == [0, 1, 2, 3, 10, 11, 12, 13]


@check
def both_ranks_may_receive_first(rank):
    peer, expected = 1 - rank, pending(1 - rank, "cpu").tolist()
    inbox = torch.zeros(3, 4, device="braid")
    for work in [dist.irecv(inbox[0], peer), dist.isend(pending(rank), peer)]:
        work.wait()
    batch = [dist.P2POp(dist.irecv, inbox[1], peer), dist.P2POp(dist.isend, pending(rank), peer)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    sending = dist.isend(pending(rank), peer)
    assert dist.recv(inbox[2]) == peer
    sending.wait()
    assert inbox.tolist() == [expected] * 3


@check
def a_storage_may_move_while_part_of_it_is_being_received(rank):
    """A stencil over most of a storage writes to new memory, once its graph has a plan."""
    for step in range(4):
        grid = torch.arange(32.0).to("braid")
        receiving = dist.irecv(grid[:4], 1 - rank)
        grid[5:] = grid[4:-1] * 2
        torch.braid.synchronize()
        dist.barrier()
        dist.send(pending(rank) + step, 1 - rank)
        receiving.wait()
        assert grid.tolist() == [*(pending(1 - rank, "cpu") + step).tolist(), 4, *range(8, 62, 2)]


@check
def barriers_objects_and_subgroups_work(rank):
    dist.barrier(device_ids=[0])
    dist.monitored_barrier()
    names = [None, None]
    dist.all_gather_object(names, f"rank {rank}")
    assert names == ["rank 0", "rank 1"]
    objects = [{"from": rank}]
    dist.broadcast_object_list(objects, src=1, device=torch.device("braid"))
    assert objects == [{"from": 1}]
    group = dist.new_group([1])
    if rank == 1:
        x = pending(rank)
        dist.all_reduce(x, group=group)
        assert x.tolist() == [10, 11, 12, 13]


@check
def functional_collectives_work(rank):
    from torch.distributed import _functional_collectives as functional

    assert (functional.all_reduce(pending(rank), "sum", dist.group.WORLD) + 1).tolist() == [11, 13, 15, 17]


@check
def a_program_refuses_to_hold_a_collective(rank):
    def total(x):
        dist.all_reduce(y := x * 1)
        return y + 0

    with pytest.raises(RuntimeError, match=r"cannot be traced, because it calls c10d::allreduce_"):
        torch.braid.trace(total, pending(rank))


@check
def mixing_devices_raises(rank):
    with pytest.raises(RuntimeError, match="same device"):
        dist.all_gather_into_tensor(torch.zeros(8), pending(rank))


class Network(nn.Module):
    def __init__(self, has_unused):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
        self.unused = nn.Linear(2, 2) if has_unused else None
        self.register_buffer("scale", torch.rand(2))

    def forward(self, x):
        return self.layers(x) * self.scale


def train(model, batches, accumulate=False):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        for piece in batch.chunk(2) if accumulate else ():
            with model.no_sync() if isinstance(model, DistributedDataParallel) else contextlib.nullcontext():
                model(piece).square().mean().backward()
        model(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    whole = [weight.full_tensor() if hasattr(weight, "full_tensor") else weight for weight in model.parameters()]
    return nn.utils.parameters_to_vector(whole).detach().cpu()


def assert_trains_as_one_process(rank, hook=None, accumulate=False, **options):
    torch.default_generator.manual_seed(0)
    batches, reference = torch.randn(6, 8, 6), Network(options.get("find_unused_parameters"))
    # Only rank 0 starts with the right weights.
    model = copy.deepcopy(reference) if rank == 0 else Network(options.get("find_unused_parameters"))
    model = DistributedDataParallel(model.to("braid"), **options)
    if hook is not None:
        model.register_comm_hook(None, hook)
    fused = torch.braid.stats()["ops_fused"]
    weights = train(model, batches[:, rank::2].to("braid"), accumulate)
    assert torch.braid.stats()["ops_fused"] > fused
    torch.testing.assert_close(weights, train(reference, batches, accumulate), atol=1e-5, rtol=0)
    both = [torch.empty_like(weights) for _ in range(2)]
    dist.all_gather(both, weights)
    assert torch.equal(*both)
    return model


@check
def ddp_matches_one_process(rank):
    model = assert_trains_as_one_process(rank)
    assert model._get_ddp_logging_data()["avg_backward_compute_time"] > 0


@check
def ddp_with_small_buckets_as_views(rank):
    assert_trains_as_one_process(rank, gradient_as_bucket_view=True, bucket_cap_mb=1e-4, device_ids=[0])


@check
def ddp_with_unused_parameters_and_no_sync(rank):
    assert_trains_as_one_process(rank, accumulate=True, find_unused_parameters=True)


@check
def ddp_with_a_static_graph(rank):
    assert_trains_as_one_process(rank, static_graph=True)


@check
def ddp_with_a_communication_hook(rank):
    def average(state, bucket):
        summing = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
        return summing.then(lambda future: future.value()[0] / 2)

    assert_trains_as_one_process(rank, hook=average, bucket_cap_mb=1e-4)


@check
def fully_shard_matches_one_process(rank):
    from torch.distributed.fsdp import fully_shard

    torch.default_generator.manual_seed(0)
    batches, reference = torch.randn(3, 8, 6), Network(has_unused=False)
    model = copy.deepcopy(reference).to("braid")
    fully_shard([model.layers[0]])
    fully_shard(model)
    weights = train(model, batches[:, rank::2].to("braid"))
    torch.testing.assert_close(weights, train(reference, batches), atol=1e-5, rtol=0)


@check
def ddp_takes_the_local_rank_for_its_device(rank):
    assert_trains_as_one_process(rank, device_ids=[rank], output_device=rank)


@check
def ddp_averages_sparse_gradients(rank):
    table = DistributedDataParallel(nn.Embedding(4, 1, sparse=True).to("braid"))
    table(torch.tensor([rank, 3], device="braid")).sum().backward()
    assert table.module.weight.grad.to_dense().flatten().tolist() == [0.5, 0.5, 0, 1]


@check
def shards_draw_their_own_numbers_and_replicas_the_same(rank):
    from torch.distributed import tensor as dtensor

    mesh = dist.init_device_mesh("braid", (2,))

    def draw(placement):
        drawn = dtensor.randn(8, 4, device_mesh=mesh, placements=[placement]).to_local()
        dist.all_gather(both := [torch.empty_like(drawn), torch.empty_like(drawn)], drawn)
        return both

    draw(dtensor.Replicate())
    torch.manual_seed(1)
    shards, later_shards, replicas = draw(dtensor.Shard(0)), draw(dtensor.Shard(0)), draw(dtensor.Replicate())
    assert torch.cat([*shards, *later_shards]).unique().numel() == 64
    assert torch.equal(*replicas)
    torch.manual_seed(1)
    assert torch.equal(draw(dtensor.Shard(0))[1], shards[1])


@check
def fully_shard_initializes_from_the_meta_device(rank):
    from torch.distributed.fsdp import fully_shard

    layer = fully_shard(nn.Linear(16, 8, device="meta")).to_empty(device="braid")
    layer.reset_parameters()
    weight = layer.weight.full_tensor()
    assert weight.unique().numel() == 128 and weight.abs().max() <= 0.25


def name_the_backend_in_each_way(rank, store):
    device = torch.device("braid", 0)
    ways = [(None, None), (None, device), ("gloo", device), ("cpu:gloo", None), ("braid:gloo", None)]
    for index, (backend, device_id) in enumerate(ways):
        join(rank, f"{store}{index}", backend, device_id=device_id)
        for x in (pending(rank), pending(rank, "cpu")):
            dist.all_reduce(x, group=dist.new_group())
            assert x.tolist() == [10, 12, 14, 16]
        inbox = torch.zeros(4, device="braid")
        batch = [dist.P2POp(dist.irecv, inbox, 1 - rank), dist.P2POp(dist.isend, pending(rank), 1 - rank)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert inbox.tolist() == pending(1 - rank, "cpu").tolist()
        dist.barrier()
        dist.destroy_process_group()


def outlive_the_peer(rank, store):
    join(rank, store)
    model = DistributedDataParallel(nn.Linear(4, 1).to("braid"))
    loss = model(pending(rank)).sum()
    dist.barrier()
    if rank == 1:
        os._exit(0)
    bystander = pending(rank) * 2
    for call in (
        loss.backward,
        lambda: dist.all_reduce(pending(rank)),
        lambda: dist.all_reduce(pending(rank), async_op=True).get_future().wait(),
        lambda: dist.recv(pending(rank), 1),
    ):
        with pytest.raises(RuntimeError, match=r"(?i)by peer|broken pipe|closed"):
            call()
    print(bystander.tolist())
