"""What `import torch_braid` replaces in PyTorch. docs/internals/process.md lists every change to the process."""

from torch_braid._patches.autocast import give_autocast_its_defaults
from torch_braid._patches.autograd_engine import replace_autograd_engine
from torch_braid._patches.data_parallel import keep_replicas_on_one_device
from torch_braid._patches.exports import export_backing_memory
from torch_braid._patches.higher_order_ops import admit_to_higher_order_ops
from torch_braid._patches.host_autocast import extend_host_autocast
from torch_braid._patches.optimizers import flush_around_optimizer_steps
from torch_braid._patches.process_groups import extend_process_groups
from torch_braid._patches.processes import carry_tensors_between_processes
from torch_braid._patches.settings import flush_before_settings_change
from torch_braid._patches.sharded_draws import draw_for_each_shard


def patch_pytorch() -> None:
    admit_to_higher_order_ops()
    carry_tensors_between_processes()
    draw_for_each_shard()
    export_backing_memory()
    extend_host_autocast()
    extend_process_groups()
    flush_before_settings_change()
    give_autocast_its_defaults()
    keep_replicas_on_one_device()
    flush_around_optimizer_steps()
    replace_autograd_engine()
