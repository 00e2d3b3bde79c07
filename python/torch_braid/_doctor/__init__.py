"""`python -m torch_braid doctor`: what Braid runs with in this environment, and whether it works."""

from torch_braid._doctor.report import main

__all__ = ["main"]
