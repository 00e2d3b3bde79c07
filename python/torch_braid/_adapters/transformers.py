"""Transformers goes by fixed lists of devices: in Trainer, pipelines, offloaded caches and compiled generation."""

import copy
import inspect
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


def adapt_pipelines(base: ModuleType) -> None:
    """A pipeline takes no device, or an index, for the machine's accelerator, and would move its model to the CPU."""
    signature = inspect.signature(base.Pipeline.__init__)

    @wrap(base.Pipeline, "__init__")
    def initialize(initialize: AnyFunction, /, *arguments: Any, **keywords: Any) -> None:
        call = signature.bind(*arguments, **keywords)
        device = call.arguments.get("device")
        is_placed = getattr(call.arguments["model"], "hf_device_map", None) is not None
        if not is_placed and (device is None or (type(device) is int and device >= 0)):
            if device is not None and torch.ops.braid._target() == "cuda":
                torch.accelerator.set_device_index(device)
            call.arguments["device"] = torch.device("braid", torch.accelerator.current_device_index())
        initialize(*call.args, **call.kwargs)


def adapt_offloading(caches: ModuleType) -> None:
    """An offloaded cache asks CUDA for the default stream of its tensors' device, whatever that is."""

    @wrap(torch.cuda, "default_stream")
    def default_stream(of_cuda: AnyFunction, /, device: Any = None) -> Any:
        is_braid = isinstance(device, torch.device) and device.type == "braid"
        return torch.get_device_module("braid").default_stream() if is_braid else of_cuda(device)


def adapt_generation(generation: ModuleType) -> None:
    """generate() ignores a compile_config on a device that it does not know."""

    @wrap(generation.GenerationMixin, "_valid_auto_compile_criteria")
    def may_compile(decide: AnyFunction, self: Any, /, model_kwargs: Any, generation_config: Any) -> Any:
        config = generation_config.compile_config
        if config is not None and self.device.type == "braid":
            config = generation_config.compile_config = copy.copy(config)
            config._compile_all_devices = True
        return decide(self, model_kwargs, generation_config)


def adapt_compiled_calls(modeling: ModuleType) -> None:
    """A longer prompt gets a longer static cache, for which Dynamo would trace the model a second time."""
    sized_by_the_cache = r".*\.(keys|values|max_cache_len)$,.*attention_mask.*"

    @wrap(modeling.PreTrainedModel, "get_compiled_call")
    def compiled_call(compile_call: AnyFunction, self: Any, /, compile_config: Any) -> Any:
        call = compile_call(self, compile_config)
        if self.device.type != "braid" or compile_config is None or compile_config.dynamic is not None:
            return call
        sources = f"{sized_by_the_cache},{torch.compiler.config.dynamic_sources}"
        return torch.compiler.config.patch(dynamic_sources=sources)(call)  # type: ignore[attr-defined]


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
        elif braid.target() != "cpu":  # there it is the host's, which Trainer has restored
            warnings.warn(
                f"braid: {checkpoint} has no state of Braid's generator on the {braid.target()} target, so dropout "
                "will draw other numbers than the run that saved it would have",
                stacklevel=1,
            )
