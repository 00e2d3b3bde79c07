"""Ordinary PyTorch programs, small but with the dropout, loaders and optimizers that their authors would leave on."""

from support.ordinary import habits, language, numerics, vision  # noqa: F401
from support.ordinary.common import PROGRAMS

__all__ = ["PROGRAMS"]
