"""Braid, a lazy device for PyTorch. Importing this package makes the device "braid" and the module torch.braid."""

import contextlib
import ctypes
import sys
from pathlib import Path

import torch

from torch_braid import _cuda_backward, _process_groups

__all__ = ["library_path"]


def library_path() -> Path:
    """Return the path of libbraid.so."""
    return Path(__file__).with_name("libbraid.so").resolve()


def _load() -> None:
    path = str(library_path())
    if not library_path().exists():
        raise ImportError(f"{path} is missing. In a checkout, build it with scripts/build.")
    # Only the first attempt to load raises a refusal, but the library keeps the reason.
    with contextlib.suppress(OSError):
        torch.ops.load_library(path)
    load_error = ctypes.CDLL(path).braid_load_error
    load_error.restype = ctypes.c_char_p
    if reason := load_error():
        raise ImportError(reason.decode(errors="replace"))
    torch.ops.braid._target()  # raises for a bad BRAID_ variable
    _cuda_backward.install()
    _process_groups.install()


try:
    _load()
except Exception:
    # `python -m torch_braid doctor` imports this package before it runs, and reports such an error itself.
    if sys.argv[:2] != ["-m", "doctor"] or not {"torch_braid", "-mtorch_braid"} & set(sys.orig_argv):
        raise
