"""Lightning and Fabric have a registry for accelerators, but then take any device that they do not know for the CPU
when they choose a strategy, and for CUDA when they choose a precision or start DistributedDataParallel.
"""

import functools
import importlib
import itertools
import sys
import warnings
from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import AnyFunction, rebind, wrap


class _BraidAccelerator:
    """Lightning comes as four packages, so each one's own base class is mixed in when it is imported."""

    package: str

    def __reduce__(self) -> Any:
        return _new_accelerator, (self.package,)

    def setup_device(self, device: torch.device) -> None:
        if device.type != "braid":
            raise ValueError(f"braid: the accelerator was given the device {device}")
        torch.accelerator.set_device_index(device)

    def teardown(self) -> None:
        pass

    def get_device_stats(self, device: torch.device) -> dict[str, Any]:
        return dict(torch.accelerator.memory_stats())

    @staticmethod
    def parse_devices(devices: int | str | list[int]) -> list[int]:
        """Take a count or a list of indices. The CPU target takes any count, and gives each process braid:0."""
        if isinstance(devices, str):
            devices = [int(index) for index in devices.split(",") if index.strip()] if "," in devices else int(devices)
        present = torch.accelerator.device_count()
        indices = list(range(present if devices == -1 else devices)) if isinstance(devices, int) else list(devices)
        is_cpu = torch.ops.braid._target() == "cpu"
        if not indices or min(indices) < 0 or (not is_cpu and max(indices) >= present):
            raise ValueError(
                f"braid: devices={devices!r} does not fit this machine, whose count of devices is {present}"
            )
        return indices

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device("braid", index % torch.accelerator.device_count()) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        return torch.accelerator.device_count()

    @staticmethod
    def is_available() -> bool:
        return True

    @staticmethod
    def name() -> str:
        return "braid"


@functools.cache
def _accelerator_class(package: str) -> type:
    base = importlib.import_module(package).Accelerator
    return type("BraidAccelerator", (_BraidAccelerator, base), {"package": package})


def _new_accelerator(package: str) -> Any:
    return _accelerator_class(package)()


def register_for_trainer(accelerators: ModuleType) -> None:
    accelerators.AcceleratorRegistry.register("braid", _accelerator_class(accelerators.__name__), "Braid")


def register_for_fabric(accelerators: ModuleType) -> None:
    accelerators.ACCELERATOR_REGISTRY.register("braid", _accelerator_class(accelerators.__name__), "Braid")


def _adapt_connector(module: ModuleType, connector: type, users_plugin: str) -> None:
    connector._choose_auto_accelerator = staticmethod(lambda: "braid")  # type: ignore[attr-defined]

    @wrap(connector, "_choose_strategy")
    def choose_strategy(choose: AnyFunction, self: Any, /) -> Any:
        strategy = choose(self)
        if isinstance(self.accelerator, _BraidAccelerator) and isinstance(strategy, module.SingleDeviceStrategy):
            return module.SingleDeviceStrategy(device=self._parallel_devices[0])
        return strategy

    @wrap(connector, "_check_and_init_precision")
    def choose_precision(choose: AnyFunction, self: Any, /) -> Any:
        if not isinstance(self.accelerator, _BraidAccelerator) or getattr(self, users_plugin) is not None:
            return choose(self)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*GradScaler is enabled, but CUDA is not available")
            plugin = choose(self)
        return module.MixedPrecision(plugin.precision, "braid") if type(plugin) is module.MixedPrecision else plugin


def adapt_trainer_connector(module: ModuleType) -> None:
    _adapt_connector(module, module._AcceleratorConnector, "_precision_plugin_flag")


def adapt_fabric_connector(module: ModuleType) -> None:
    _adapt_connector(module, module._Connector, "_precision_instance")


def _ddp_device_ids(device_ids: AnyFunction, strategy: Any, /) -> Any:
    """With any ids, the strategy would make a CUDA stream."""
    return None if strategy.root_device.type == "braid" else device_ids(strategy)


def adapt_trainer_ddp(ddp: ModuleType) -> None:
    wrap(ddp.DDPStrategy, "determine_ddp_device_ids")(_ddp_device_ids)


def adapt_fabric_ddp(ddp: ModuleType) -> None:
    wrap(ddp.DDPStrategy, "_determine_ddp_device_ids")(_ddp_device_ids)


def adapt_generator_states(seed: ModuleType) -> None:
    """These snapshots seed spawned ranks, and hide the draws of the sanity check from training."""
    braid = torch.get_device_module("braid")
    collect_others, set_others = seed._collect_rng_states, seed._set_rng_states

    def collect(include_cuda: bool = True) -> dict[str, Any]:
        states: dict[str, Any] = collect_others(include_cuda)
        if braid.target() == "cpu" or (include_cuda and not braid._is_in_bad_fork()):
            states["torch.braid"] = braid.get_rng_state()
        return states

    def restore(states: dict[str, Any]) -> None:
        set_others(states)
        if "torch.braid" in states:
            braid.set_rng_state(states["torch.braid"])

    rebind("_collect_rng_states", collect_others, collect)
    rebind("_set_rng_states", set_others, restore)


def _is_under_run() -> bool:
    return ("torch_braid", "run") in itertools.pairwise(sys.orig_argv)


def adapt_launcher(launcher: ModuleType) -> None:
    """The other ranks run the script again, which under `python -m torch_braid run` does not import Braid itself."""
    plain_command = launcher._basic_subprocess_cmd

    def command() -> list[str]:
        python, *script = plain_command()
        return [python, "-m", "torch_braid", "run", *script] if _is_under_run() else [python, *script]

    rebind("_basic_subprocess_cmd", plain_command, command)
