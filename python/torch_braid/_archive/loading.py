"""torch.braid.load."""

from __future__ import annotations

import os
import zipfile

import torch
from torch.jit._recursive import wrap_cpp_module


def load(path: str | os.PathLike[str]) -> torch.jit.ScriptModule:
    """Load an archive written by Program.save or torch.jit.save, to run fused on the braid device.

    A file that is missing, damaged, of another kind or too new raises ValueError with the cause. An archive is code:
    load only those that you trust.
    """
    module: torch.jit.ScriptModule = wrap_cpp_module(torch.ops.braid._load_archive(os.fspath(path)))
    with zipfile.ZipFile(path) as archive:  # LibTorch's reader skips the checksums
        if damaged := archive.testzip():
            raise ValueError(f"braid: cannot load '{os.fspath(path)}': it is damaged: {damaged} fails its checksum")
    return module
