"""Finds and loads libbraid.so."""

import contextlib
import ctypes
import functools
import sys
from pathlib import Path

import torch

from torch_braid._adapters import adapt_libraries_on_import
from torch_braid._patches import patch_pytorch


def library_path() -> Path:
    """Return the path of libbraid.so. In an installed package, its folder is the prefix for find_package(Braid)."""
    return Path(__file__).with_name("libbraid.so").resolve()


@functools.cache
def load() -> None:
    """Load the library and patch PyTorch, or raise the reason why Braid cannot run here."""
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
    adapt_libraries_on_import()
    patch_pytorch()


def _is_starting_the_doctor() -> bool:
    # While Python imports the package that -m names, sys.argv has "-m" in its place.
    names_this_package = "torch_braid" in sys.orig_argv or "-mtorch_braid" in sys.orig_argv
    return names_this_package and sys.argv[:2] == ["-m", "doctor"]


def load_at_import() -> None:
    try:
        load()
    except Exception:
        # `python -m torch_braid doctor` imports this package before it runs, and reports such an error itself.
        if not _is_starting_the_doctor():
            raise
