"""torch.braid.trace, the programs that it returns, and the watch that notices when one is out of date."""

from torch_braid._program.program import Program, trace

__all__ = ["Program", "trace"]
