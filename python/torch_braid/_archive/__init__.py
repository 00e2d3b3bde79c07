"""TorchScript archives: programs saved for stock PyTorch, and any archive loaded to run fused."""

from torch_braid._archive.forward import Placeholder
from torch_braid._archive.loading import load
from torch_braid._archive.saving import save

__all__ = ["Placeholder", "load", "save"]
