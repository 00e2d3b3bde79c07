"""What `import torch_braid` replaces in PyTorch. docs/process.md lists every change to the process."""

from torch_braid._patches.cuda_backward import explain_cuda_backward
from torch_braid._patches.optimizers import launch_optimizer_steps_at_once
from torch_braid._patches.process_groups import extend_process_groups
from torch_braid._patches.settings import flush_before_settings_change

__all__ = [
    "explain_cuda_backward",
    "extend_process_groups",
    "flush_before_settings_change",
    "launch_optimizer_steps_at_once",
]
