"""Makes, moves and loads tensors on braid where CUDA is named."""

import copyreg
from typing import Any

import torch
import torch.utils._device
from torch.nn.utils.rnn import PackedSequence

from torch_braid._redirect.devices import is_asked_by_pytorch, redirected, redirected_type, redirected_with_index
from torch_braid._wrapping import AnyFunction, class_like, convert_arguments, wrap

# Factories to redirect, besides those that obey torch.set_default_device.
_FACTORIES = ("empty_like", "full_like", "normal", "ones_like", "rand_like", "randint_like", "randn_like", "zeros_like")
_METHODS = ("new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")
_LEGACY_PREFIX = "torch.cuda."
# The priority of the deserializer for torch.load. CUDA's is 20, and the lowest is tried first.
_RESTORE_PRIORITY = 19


def _make(make: AnyFunction, /, *arguments: Any, **keywords: Any) -> Any:
    if "device" in keywords:
        keywords["device"] = redirected(keywords["device"])
    return make(*arguments, **keywords)


def _as_tensor(as_tensor: AnyFunction, /, data: Any, dtype: Any = None, device: Any = None) -> Any:
    """It is the one factory that takes its device by position too."""
    return as_tensor(data, dtype=dtype, device=redirected(device))


def _to(to: AnyFunction, tensor: torch.Tensor, /, *arguments: Any, **keywords: Any) -> Any:
    return _make(to, tensor, *map(redirected, arguments[:1]), *arguments[1:], **keywords)


def _cuda(
    _: AnyFunction, tensor: torch.Tensor, /, device: Any = None, non_blocking: bool = False, **keywords: Any
) -> Any:
    return tensor.to("cuda" if device is None else device, non_blocking=non_blocking, **keywords)


def _legacy_dtype(kind: Any) -> torch.dtype | None:
    """Return the dtype of a type such as torch.cuda.FloatTensor, or of its name."""
    if isinstance(kind, str) and kind.startswith(_LEGACY_PREFIX):
        kind = getattr(torch.cuda, kind.removeprefix(_LEGACY_PREFIX))
    return kind.dtype if getattr(kind, "is_cuda", False) else None


def _type(convert: AnyFunction, tensor: torch.Tensor, /, dtype: Any = None, *arguments: Any, **keywords: Any) -> Any:
    legacy = _legacy_dtype(dtype)
    return convert(tensor, dtype, *arguments, **keywords) if legacy is None else tensor.to("braid", legacy)


def _set_default_tensor_type(set_type: AnyFunction, kind: Any, /) -> None:
    dtype = _legacy_dtype(kind)
    if dtype is None:
        set_type(kind)
    else:
        torch.set_default_dtype(dtype)
    torch.set_default_device(None if dtype is None else "braid")


def _is_cuda(value: torch.Tensor | PackedSequence) -> bool:
    device_type = (value.data if isinstance(value, PackedSequence) else value).device.type
    return device_type == "cuda" or (device_type == "braid" and not is_asked_by_pytorch())


def _map_location(location: Any) -> Any:
    """A checkpoint may come from any GPU, so its index chooses none."""
    return "braid" if str(location).startswith("cuda") else location


def _for_saved_gpus(map_location: Any) -> Any:
    """What the script saved from a GPU has braid's name in the file, and its `map_location` expects the GPU's."""
    if isinstance(map_location, dict):
        return {str(key).replace("cuda", "braid"): place for key, place in map_location.items()} | map_location
    if callable(map_location):
        return lambda storage, location: map_location(storage, location.replace("braid", "cuda"))
    return map_location


def _restore(storage: Any, location: str) -> Any:
    mapped = _map_location(location)
    return None if mapped == location else torch.serialization.default_restore_location(storage, mapped)


def _redirect_factories() -> None:
    # This call also caches PyTorch's set of factories that obey the default device, before they are replaced.
    factories = {*torch.utils._device._device_constructors(), *(getattr(torch, name) for name in _FACTORIES)}
    identities = set(map(id, factories))
    for module in (torch, torch.fft, torch.nested):
        for name in [name for name, value in vars(module).items() if id(value) in identities]:
            wrap(module, name)(_as_tensor if name == "as_tensor" else _make)


def _redirect_generators() -> None:
    generator = torch.Generator
    stand_in = class_like("torch.Generator", generator, lambda device="cpu": generator(redirected(device)))
    torch.Generator = stand_in  # type: ignore[misc, assignment]
    # The real class is pickled by the name that the stand-in now has.
    copyreg.pickle(generator, lambda instance: (stand_in, *instance.__reduce__()[1:]))
    convert_arguments(torch.random, "fork_rng", device_type=redirected_type)


def redirect_tensors() -> None:
    _redirect_factories()
    for name in _METHODS:
        wrap(torch.Tensor, name)(_make)
    wrap(torch.Tensor, "to")(_to)
    wrap(torch.Tensor, "cuda")(_cuda)
    wrap(torch.Tensor, "type")(_type)
    wrap(torch, "set_default_tensor_type")(_set_default_tensor_type)
    torch.Tensor.is_cuda = PackedSequence.is_cuda = property(_is_cuda)  # type: ignore[assignment, method-assign]
    # A storage's cuda() comes through its to(), which copies unless the index is the same too.
    convert_arguments(torch.UntypedStorage, "to", device=redirected_with_index)
    convert_arguments(torch.utils._device.DeviceContext, "__init__", device=redirected)
    _redirect_generators()
    convert_arguments(torch.serialization, "_get_restore_location", map_location=_for_saved_gpus)
    convert_arguments(torch.jit._serialization, "validate_map_location", map_location=_map_location)
    torch.serialization.register_package(_RESTORE_PRIORITY, lambda storage: None, _restore)
