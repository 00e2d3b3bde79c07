"""Takes braid tensors through multiprocessing's queues, pipes and spawn arguments.

As PyTorch does on the CPU, sending a tensor moves it to shared memory, and its ops run at once from then on. What a
DataLoader's worker sends need not stay shared, so it is sent as a copy, whose ops are deferred like any tensor's.
"""

import os
from multiprocessing import context, reduction
from typing import Any, NoReturn

import torch
from torch.multiprocessing import reductions

from torch_braid._wrapping import AnyFunction, wrap

# A view of a storage this many times its size, as a sample of a data set is, crosses without the rest.
_MOST_STORAGE_PER_VIEW = 8


def _is_shared(is_shared: AnyFunction, storage: torch.UntypedStorage, /) -> bool:
    if storage.device.type != "braid":
        return bool(is_shared(storage))
    return torch.ops.braid._shared_file_of(storage) is not None


def _share_memory(share_memory: AnyFunction, storage: torch.UntypedStorage, /) -> Any:
    if storage.device.type != "braid":
        return share_memory(storage)
    torch.ops.braid._share_memory(storage)
    return storage


def _rebuild_copy(values: torch.UntypedStorage) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(values.nbytes(), device="braid")
    storage.copy_(values)
    return storage


def _rebuild_shared(file: Any, size: int) -> Any:
    descriptor = file.detach()
    try:
        return torch.ops.braid._storage_on_shared_file(descriptor, size)
    finally:
        os.close(descriptor)


def _raise_on_arrival(error: Exception) -> NoReturn:
    raise error


def _is_in_a_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    if storage.device.type != "braid":
        return reductions.reduce_storage(storage)
    try:
        if storage.nbytes() == 0 or (_is_in_a_worker() and not storage.is_shared()):
            return _rebuild_copy, (storage.cpu(),)
        storage.share_memory_()
    except Exception as error:
        if context.get_spawning_popen() is not None:
            raise
        # A queue pickles on a thread that only prints exceptions, so its reader would wait forever. Send it the error.
        return _raise_on_arrival, (error,)
    return _rebuild_shared, (reduction.DupFd(torch.ops.braid._shared_file_of(storage)), storage.nbytes())


def _is_small_view(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.requires_grad or tensor.is_shared():
        return False
    return tensor.untyped_storage().nbytes() > _MOST_STORAGE_PER_VIEW * tensor.nbytes


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    # In a fork that cannot use the device, it is the storage that reports that.
    is_copied = tensor.device.type == "braid" and _is_in_a_worker() and not torch.ops.braid._is_in_bad_fork()
    if is_copied and _is_small_view(tensor):
        tensor = tensor.clone()
    return reductions.reduce_tensor(tensor)


def carry_tensors_between_processes() -> None:
    wrap(torch.UntypedStorage, "is_shared")(_is_shared)
    wrap(torch.UntypedStorage, "share_memory_")(_share_memory)
    reduction.register(torch.UntypedStorage, _reduce_storage)
    reduction.register(torch.Tensor, _reduce_tensor)
