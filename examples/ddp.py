"""Trains one model in several processes with DistributedDataParallel, and compares it with training in one.

torchrun --nproc-per-node 2 examples/ddp.py
"""

import copy
import os

import torch
import torch.distributed as dist
import torch_braid  # noqa: F401
from torch import nn


def train(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for x, y in zip(inputs, targets, strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


def main() -> None:
    # One GPU for each process. On the CPU target there is one device, which each process has to itself.
    torch.braid.set_device(int(os.environ["LOCAL_RANK"]) % torch.braid.device_count())
    dist.init_process_group()  # NCCL on GPUs, Gloo on the CPU
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 1))
    inputs = torch.randn(50, 32 * ranks, 16)
    targets = inputs.sin().mean(-1, keepdim=True)

    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(model).to("braid"))
    weights = train(shared, inputs[:, rank::ranks].to("braid"), targets[:, rank::ranks].to("braid"))
    difference = (weights - train(model, inputs, targets)).abs().max().item()
    print(f"rank {rank}: {torch.braid.stats()['ops_fused']} ops fused; weights within {difference:.1e} of one process")
    dist.destroy_process_group()
    if not difference < 1e-5:
        raise SystemExit("the weights differ")


if __name__ == "__main__":
    main()
