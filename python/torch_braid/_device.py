"""The braid device, with the functions that torch.cuda has for CUDA, and Braid's own tools.

Ops on braid tensors are recorded. They run, fused, when a value is read or synchronize() is called. The work is done by
the target: a CUDA GPU if there is one, and otherwise the CPU. A process has one braid device, so a `device` argument
may be left out.

This module exists only at run time. For completion and type checking, use the same names from torch_braid.
"""

# libbraid.so holds a copy of this file, and installs it as torch.braid when it is loaded.

import contextlib
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import torch

if TYPE_CHECKING:
    from torch_braid._archive import load
    from torch_braid._explain import explain
    from torch_braid._program import Program, trace
    from torch_braid._redirect import redirect_cuda

__all__ = [
    "Event",
    "Program",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "explain",
    "get_amp_supported_dtype",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "load",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "redirect_cuda",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stats",
    "stream",
    "synchronize",
    "target",
    "trace",
]

_Device = torch.device | str | int | None

# Activation checkpointing saves the generator's state only if this is set.
_initialized = True

Stream = torch.Stream
Event = torch.Event


def _install(module: ModuleType) -> None:
    torch.utils.rename_privateuse1_backend("braid")
    torch._register_device_module("braid", module)
    torch.utils.generate_methods_for_privateuse1_backend()
    sys.meta_path.insert(0, _ImportHooks)
    _install_compile_backend()
    # A long flush calls this now and then. Running any Python lets the handlers of pending signals run.
    torch.library.define("braid::_handle_signals", "() -> ()")
    torch.library.impl("braid::_handle_signals", "CPU", lambda: None)
    # Recent Transformers swap in kernels from the Hub by default, and raise on a device that has none.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    # A bad BRAID_ variable cannot be raised from here; the first use of the device raises it.
    with contextlib.suppress(ValueError, RuntimeError):
        torch.set_autocast_dtype("braid", torch.get_autocast_dtype(target()))


def _compile(graph: Any, example_inputs: Any, **options: Any) -> Any:
    """The torch.compile backend."""
    return importlib.import_module("torch_braid._compile").compile_graph(graph, example_inputs, **options)


def _register_with_dynamo(registry: ModuleType) -> None:
    registry.register_backend(_compile, "braid")

    # Fake tensors ask this for a convolution's strides. It would say contiguous, as for any device that it does not
    # know, and graphs would then lose their calls of contiguous() and reject valid views.
    predict = torch._C._conv_determine_backend_memory_format

    def predict_by_device(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> torch.memory_format:
        if input.device.type != "braid":
            return predict(input, weight, backend)
        formats = map(torch._prims_common.suggest_memory_format, (input, weight))
        return next((found for found in formats if found != torch.contiguous_format), torch.contiguous_format)

    torch._C._conv_determine_backend_memory_format = predict_by_device


class _ImportHooks(importlib.machinery.SourceFileLoader):
    """Changes a module once something else has imported it. That can take seconds, and may never be needed."""

    waiting: ClassVar[dict[str, list[Callable[[ModuleType], None]]]] = {}

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in cls.waiting:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not cls)
        spec = next(filter(None, specs), None)
        if spec is not None and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for change in self.waiting.pop(self.name, ()):
            change(module)


def _when_imported(name: str, change: Callable[[ModuleType], None]) -> None:
    """Pass the module to `change` now if it is loaded, and otherwise right after it has been."""
    if sys.modules.get(name) is not None:
        change(sys.modules[name])
    else:
        _ImportHooks.waiting.setdefault(name, []).append(change)


def _install_compile_backend() -> None:
    _when_imported("torch._dynamo.backends.registry", _register_with_dynamo)

    # Inductor has no code generator for this device, and no hook for handing a whole graph to another backend.
    inductor = torch._TorchCompileInductorWrapper.__call__

    def compile_by_device(self: Any, graph: Any, example_inputs: Any, **options: Any) -> Any:
        values = [*example_inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        if any(isinstance(value, torch.Tensor) and value.device.type == "braid" for value in values):
            return _compile(graph, example_inputs)
        return inductor(self, graph, example_inputs, **options)

    torch._TorchCompileInductorWrapper.__call__ = compile_by_device  # type: ignore[method-assign, assignment]


def target() -> str:
    """Return the device that does the work: "cpu" or "cuda". The variable BRAID_TARGET chooses it."""
    return str(torch.ops.braid._target())


def stats() -> dict[str, int]:
    """Return the process's running totals of what was recorded, fused, compiled and launched, by counter name.

    It does not run pending work. To count what some code does, call synchronize() and stats() before and after it.
    """
    return dict(torch.ops.braid._stats())


def _lazy_init() -> None:
    """Without this, PyTorch never counts the device as initialized, and torch.accelerator.synchronize does nothing."""
    if target() == "cuda" and not _is_in_bad_fork():
        torch.cuda.init()  # or torch.cuda would report no memory in use, and not know what a fork breaks


def is_available() -> bool:
    """Return True: Braid can always run on the CPU."""
    return True


def is_initialized() -> bool:
    """Return True: the device is ready once Braid is loaded."""
    return True


def device_count() -> int:
    """Return how many devices set_device can choose from."""
    return torch.cuda.device_count() if target() == "cuda" else 1


def current_device() -> int:
    """Return the index of the GPU behind the device, or 0 on the CPU target."""
    return torch.accelerator.current_device_index()


def set_device(device: _Device) -> None:
    """Choose the GPU behind the device. A process uses one, so call this before making any braid tensor."""
    torch.accelerator.set_device_index(device)


def device(device: _Device) -> contextlib.AbstractContextManager[None]:
    """Return a context for the given braid device. There is only one to be in."""
    return contextlib.nullcontext()


def _index_of(device: _Device) -> int:
    index = None if device is None else torch.device(device).index
    return current_device() if index is None else index


def get_device_properties(device: _Device = None) -> Any:
    """Return the GPU's properties. The CPU has the common ones: threads count as multiprocessors."""
    if target() == "cuda":
        return torch.cuda.get_device_properties(_index_of(device))
    return SimpleNamespace(
        name=torch.cpu.get_capabilities()["cpu_name"],
        total_memory=mem_get_info()[1],
        multi_processor_count=torch.get_num_threads(),
        major=0,
        minor=0,
    )


def get_device_name(device: _Device = None) -> str:
    """Return the name of the GPU or the processor that does the work."""
    return str(get_device_properties(device).name)


def get_device_capability(device: _Device = None) -> tuple[int, int]:
    """Return the GPU's compute capability as (major, minor), or (0, 0) on the CPU target."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def mem_get_info(device: _Device = None) -> tuple[int, int]:
    """Return the free and the total bytes of the backing device."""
    _lazy_init()
    return torch.accelerator.get_memory_info()


def synchronize(device: _Device = None) -> None:
    """Run the pending work of all threads, and wait for it.

    Call it before starting and before stopping a timer. An op whose result nothing refers to any more is never run, so
    keep the results of the code that you time.
    """
    torch.accelerator.synchronize()


def current_stream(device: _Device = None) -> torch.Stream:
    """Return this thread's current stream. Ops run in the order of their calls, whatever their streams."""
    return torch.accelerator.current_stream()


def default_stream(device: _Device = None) -> torch.Stream:
    """Return the stream that is current until another is set."""
    current = current_stream()
    return torch.Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: torch.Stream) -> None:
    """Make `stream` this thread's current stream."""
    torch.accelerator.set_stream(stream)


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `stream` is current. With None, the context does nothing."""
    return contextlib.nullcontext() if stream is None else stream


def get_amp_supported_dtype() -> list[torch.dtype]:
    """Return the dtypes that torch.autocast("braid") can cast to."""
    return [torch.float16, torch.bfloat16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Return whether the target computes in bfloat16. The CPU target always does."""
    return target() == "cpu" or torch.cuda.is_bf16_supported(including_emulation)


def _generator() -> torch.Generator:
    generator: torch.Generator = torch.ops.braid._default_generator()
    return generator


def _is_in_bad_fork() -> bool:
    return bool(torch.ops.braid._is_in_bad_fork())


def manual_seed(seed: int) -> None:
    """Seed the device's default generator. On the CPU target that is the host's generator too."""
    _generator().manual_seed(int(seed))


def seed() -> None:
    """Seed the device's default generator with a random number."""
    _generator().seed()


def manual_seed_all(seed: int) -> None:
    """Do as manual_seed does, since a process has one braid device."""
    manual_seed(seed)


def seed_all() -> None:
    """Do as seed does, since a process has one braid device."""
    seed()


def initial_seed() -> int:
    """Return the seed that the device's default generator was last given."""
    return _generator().initial_seed()


def get_rng_state(device: _Device = None) -> torch.Tensor:
    """Return the state of the device's default generator, as a CPU tensor of bytes."""
    return _generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: _Device = None) -> None:
    """Restore the device's default generator to a state from get_rng_state."""
    _generator().set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    """Return the states of this process's generators, of which there is one."""
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Set the generator from a list of one state, or of one for each GPU."""
    states = list(new_states)
    if states:
        set_rng_state(states[current_device() if len(states) > 1 else 0])


def empty_cache() -> None:
    """Run pending work. On the CUDA target, also destroy the captured CUDA graphs and release cached memory."""
    torch.accelerator.empty_cache()


def memory_stats(device: _Device = None) -> dict[str, Any]:
    """Run pending work, and return the memory statistics under the keys that torch.cuda.memory_stats has."""
    return torch.accelerator.memory_stats(device)


def memory_allocated(device: _Device = None) -> int:
    """Run pending work, and return the bytes that braid tensors take. On CUDA, all tensors on the GPU count."""
    return torch.accelerator.memory_allocated(device)


def max_memory_allocated(device: _Device = None) -> int:
    """Return the peak of memory_allocated. On CUDA it includes idle memory that is kept for CUDA graphs."""
    return torch.accelerator.max_memory_allocated(device)


def memory_reserved(device: _Device = None) -> int:
    """Run pending work, and return the bytes that the allocator holds. On CUDA, that includes its cache."""
    return torch.accelerator.memory_reserved(device)


def max_memory_reserved(device: _Device = None) -> int:
    """Return the peak of memory_reserved."""
    return torch.accelerator.max_memory_reserved(device)


def reset_peak_memory_stats(device: _Device = None) -> None:
    """Run pending work, and measure the peaks from now on."""
    torch.accelerator.reset_peak_memory_stats(device)


def reset_accumulated_memory_stats(device: _Device = None) -> None:
    """Set the totals of allocated and freed memory in memory_stats to zero."""
    torch.accelerator.reset_accumulated_memory_stats(device)


# These live in the package, and load at first use.
_TOOLS = {
    "explain": "_explain",
    "trace": "_program",
    "Program": "_program",
    "load": "_archive",
    "redirect_cuda": "_redirect",
}


def __getattr__(name: str) -> Any:
    if name not in _TOOLS:
        raise AttributeError(f"module 'torch.braid' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torch_braid.{_TOOLS[name]}"), name)


def __dir__() -> list[str]:
    """List the public names. The tools need the package, which torch.ops.load_library does not import."""
    return [name for name in __all__ if name not in _TOOLS or "torch_braid" in sys.modules]
