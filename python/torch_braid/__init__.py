"""Braid, a lazy device for PyTorch. Importing this package makes the device "braid" and the module torch.braid.

help(torch.braid) describes the functions. This package has them under the same names, as in torch_braid.synchronize(),
where an editor or a type checker can find them.

    _library.py  loads libbraid.so
    _device.py   torch.braid, which the library holds a copy of
    _patches/    what importing this package replaces in PyTorch
    _adapters/   what it changes in other libraries, when they are imported
    _redirect/   torch.braid.redirect_cuda and python -m torch_braid run
    _compile.py  the torch.compile backend
    _program/    torch.braid.trace
    _archive/    Program.save and torch.braid.load
    _explain/    torch.braid.explain
    _doctor/     python -m torch_braid doctor

The last six load at first use.
"""

from typing import TYPE_CHECKING, Any

import torch

from torch_braid._library import library_path, load_at_import

__all__ = ["library_path"]

if TYPE_CHECKING:
    from torch_braid._device import *  # noqa: F403
else:

    def _device_names() -> list[str]:
        # The doctor imports this package even if the library did not load.
        return dir(torch.braid) if hasattr(torch, "braid") else []

    def __getattr__(name: str) -> Any:
        if name not in _device_names():
            raise AttributeError(f"module 'torch_braid' has no attribute {name!r}")
        return getattr(torch.braid, name)

    def __dir__() -> list[str]:
        return ["library_path", *_device_names()]


load_at_import()
