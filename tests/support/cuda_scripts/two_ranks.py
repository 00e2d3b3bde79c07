"""Data-parallel training as it is written for GPUs: by hand, with Accelerate, and with Fabric. torchrun starts it."""

import os

import torch
import torch.distributed as dist
from accelerate import Accelerator
from lightning.fabric import Fabric
from torch import nn

RANK = int(os.environ["LOCAL_RANK"])


def report(way, model, backward):
    """Each rank has other inputs, so only gradients that were averaged are 1.5."""
    backward(model(torch.full((1, 1), RANK + 1.0, device=f"cuda:{RANK}")).sum())
    gradient = next(model.parameters()).grad
    print(f"{way} {gradient.device.type} {gradient.item()}\n", end="", flush=True)


torch.cuda.set_device(RANK)
dist.init_process_group("nccl", device_id=torch.device("cuda", RANK))
report("by_hand", nn.parallel.DistributedDataParallel(nn.Linear(1, 1).to(RANK), [RANK]), torch.Tensor.backward)
dist.barrier(device_ids=[RANK])
assert dist.init_device_mesh("cuda", (2,)).device_type == "braid"

accelerator = Accelerator()
report("accelerate", accelerator.prepare(nn.Linear(1, 1)), accelerator.backward)
accelerator.wait_for_everyone()

fabric = Fabric(accelerator="braid", devices=2, strategy="ddp")
fabric.launch()
report("fabric", fabric.setup(nn.Linear(1, 1)), fabric.backward)
dist.destroy_process_group()
