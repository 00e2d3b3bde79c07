"""Braid, a lazy device for PyTorch. Importing this package makes the device "braid" and the module torch.braid.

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

from torch_braid._library import library_path, load_at_import

__all__ = ["library_path"]

load_at_import()
