"""Braid, a lazy device for PyTorch. Importing this package makes the device "braid" and the module torch.braid."""

from pathlib import Path

import torch

from torch_braid import _cuda_backward, _process_groups

__all__ = ["library_path"]


def library_path() -> Path:
    """Return the path of libbraid.so."""
    return Path(__file__).with_name("libbraid.so").resolve()


if not library_path().exists():
    raise ImportError(f"{library_path()} is missing. Build it with scripts/build.")
torch.ops.load_library(str(library_path()))
torch.ops.braid._target()  # raises for a bad BRAID_ variable
_cuda_backward.install()
_process_groups.install()
