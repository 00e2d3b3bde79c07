"""torch.braid.explain: where a block's time went, by line and module, and what to change."""

from torch_braid._explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
