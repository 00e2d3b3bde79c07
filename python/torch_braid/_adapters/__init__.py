"""Adapters for the libraries that have no way to learn of a device. docs/guide/libraries.md says what each one changes.

An adapter's file is loaded, and its functions are applied, only once the modules that they change have been imported.
"""

import functools
import importlib
import os
import sys
import warnings
from dataclasses import dataclass
from types import ModuleType

import torch

_SWITCH = "BRAID_ADAPTERS_OFF"


@dataclass(frozen=True)
class _Adapter:
    # The major version that it was written for.
    major_version: int
    # By module of the library, the function in the adapter's file that changes it.
    changes: dict[str, str]


def _lightning_changes(trainer: str, fabric: str) -> dict[str, str]:
    return {
        f"{trainer}.accelerators": "register_for_trainer",
        f"{trainer}.trainer.connectors.accelerator_connector": "adapt_trainer_connector",
        f"{trainer}.strategies.ddp": "adapt_trainer_ddp",
        f"{fabric}.accelerators": "register_for_fabric",
        f"{fabric}.connector": "adapt_fabric_connector",
        f"{fabric}.strategies.ddp": "adapt_fabric_ddp",
        f"{fabric}.strategies.launchers.subprocess_script": "adapt_launcher",
        f"{fabric}.utilities.seed": "adapt_generator_states",
    }


# By the name of their files.
_ADAPTERS = {
    "accelerate": _Adapter(1, {"accelerate.state": "adapt_state"}),
    "lightning": _Adapter(
        2,
        _lightning_changes("lightning.pytorch", "lightning.fabric")
        | _lightning_changes("pytorch_lightning", "lightning_fabric"),
    ),
    "safetensors": _Adapter(0, {"safetensors": "adapt_safe_open"}),
    "torchao": _Adapter(0, {"torchao.prototype.quantization.int4.int4_opaque_tensor": "adapt_packed_int4"}),
    "transformers": _Adapter(
        5,
        {
            "transformers.cache_utils": "adapt_offloading",
            "transformers.generation.utils": "adapt_generation",
            "transformers.modeling_utils": "adapt_compiled_calls",
            "transformers.pipelines.base": "adapt_pipelines",
            "transformers.trainer": "adapt_trainer",
            "transformers.training_args": "adapt_arguments",
        },
    ),
}


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=1)


def _apply(name: str, function: str, module: ModuleType) -> None:
    """A library's import must succeed whatever becomes of its adapter."""
    package = module.__name__.partition(".")[0]
    version = str(getattr(sys.modules[package], "__version__", "of unknown version"))
    known = _ADAPTERS[name].major_version
    cure = f"{_SWITCH}={name} switches the adapter off"
    if not version.startswith(f"{known}."):
        _warn_once(f"braid: the adapter for {package} knows version {known}, and this is {package} {version}. {cure}.")
    try:
        getattr(importlib.import_module(f"{__name__}.{name}"), function)(module)
    except Exception as error:
        _warn_once(
            f"braid: {package} {version} may not work on braid: adapting {module.__name__} raised {error!r}. {cure}."
        )


def _switched_off() -> set[str]:
    names = {name.strip() for name in os.environ.get(_SWITCH, "").split(",")} - {""}
    if unknown := names - {"all", *_ADAPTERS}:
        raise ValueError(f"braid: {_SWITCH} has '{min(unknown)}'; use a list of: all, {', '.join(_ADAPTERS)}")
    return set(_ADAPTERS) if "all" in names else names


def adapt_libraries_on_import() -> None:
    for name in sorted(_ADAPTERS.keys() - _switched_off()):
        for module, function in _ADAPTERS[name].changes.items():
            torch.get_device_module("braid")._when_imported(module, functools.partial(_apply, name, function))
