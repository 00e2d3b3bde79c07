"""torch.braid.explain: what was fused, what was not and why, and which lines forced a flush."""

from torch_braid._explain.explanation import explain

__all__ = ["explain"]
