"""Runs a function with the codegen in this folder: BRAID_CODEGEN=closures python run.py path/to/libclosures.so"""

import sys

import torch
import torch_braid  # noqa: F401

torch.ops.load_library(sys.argv[1])  # before the first op on the device, which looks the codegen up


def arithmetic(x: torch.Tensor) -> torch.Tensor:
    return (x * 0.5 - x[0]).tanh() / (x * x + 3)


def reduction(x: torch.Tensor) -> torch.Tensor:
    return x.sin().sum(dim=1)


for rows in [8, 8, 8, 9, 20]:
    x = torch.randn(16, rows).t()
    for function in arithmetic, reduction:
        torch.testing.assert_close(function(x.to("braid")).cpu(), function(x))
print("The results match eager's. Ops fused:", torch.braid.stats()["ops_fused"])
