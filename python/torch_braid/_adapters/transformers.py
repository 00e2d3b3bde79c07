"""Trainer chooses its device, checks for bfloat16 and saves generators by fixed lists of devices."""

import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, wrap


def adapt_arguments(training_args: ModuleType) -> None:
    @wrap(vars(training_args.TrainingArguments)["_setup_devices"], "func")
    def setup_devices(setup: AnyFunction, self: Any, /) -> Any:
        device = setup(self)
        if self.use_cpu or self.distributed_state is None or self.distributed_state.device.type != "braid":
            return device
        self._n_gpu = 1
        return torch.device("braid", torch.accelerator.current_device_index())

    @wrap(training_args, "is_torch_bf16_gpu_available")
    def is_bf16_available(_: AnyFunction, /) -> bool:
        return bool(torch.get_device_module("braid").is_bf16_supported())


def _generator_file(trainer: Any, checkpoint: str) -> Path:
    """A file of its own leaves the checkpoint as Trainer alone would write it. It holds {target: state}."""
    return Path(checkpoint, f"braid_rng_state_{trainer.args.process_index}.pth")


def adapt_trainer(trainer: ModuleType) -> None:
    braid = torch.get_device_module("braid")

    @wrap(trainer.Trainer, "_save_rng_state")
    def save_generators(save: AnyFunction, self: Any, /, output_dir: str) -> None:
        save(self, output_dir)
        if self.args.device.type == "braid":
            torch.save({braid.target(): braid.get_rng_state()}, _generator_file(self, output_dir))

    @wrap(trainer.Trainer, "_load_rng_state")
    def load_generators(load: AnyFunction, self: Any, /, checkpoint: str | None) -> None:
        load(self, checkpoint)
        if checkpoint is None or self.args.device.type != "braid":
            return
        file = _generator_file(self, checkpoint)
        states = torch.load(file, weights_only=True) if file.exists() else {}
        if braid.target() in states:
            braid.set_rng_state(states[braid.target()])
        else:
            warnings.warn(
                f"braid: {checkpoint} has no state of Braid's generator on the {braid.target()} target, so dropout "
                "will draw other numbers than the run that saved it would have",
                stacklevel=1,
            )
