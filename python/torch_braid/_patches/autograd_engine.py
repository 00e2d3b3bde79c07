"""Softens two effects that any accelerator has on autograd, which bear on programs that never use Braid."""

import functools
from typing import Any

import torch


class _ExplainingEngine(torch._C._ImperativeEngine):
    """Replaces PyTorch's internal assert on backward() through plain "cuda" tensors with its cause and cure."""

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().run_backward(*arguments, **keywords)
        except RuntimeError as error:
            engine_assert, message = torch.ops.braid._cuda_backward_assert_and_message()
            if engine_assert not in str(error):
                raise
            raise RuntimeError(message) from None


@functools.cache
def _start_without_device_thread() -> None:
    torch.ops.braid._start_autograd_without_device_thread()


class _ThreadlessEngine(_ExplainingEngine):
    """Starts no thread for the device, so that a fork can run backward after its parent has, as it can on the CPU."""

    def run_backward(self, *arguments: Any, **keywords: Any) -> Any:
        _start_without_device_thread()
        with torch.autograd.set_multithreading_enabled(False):
            return super().run_backward(*arguments, **keywords)


def replace_autograd_engine() -> None:
    is_cpu = torch.ops.braid._target() == "cpu"
    torch.autograd.Variable._execution_engine = _ThreadlessEngine() if is_cpu else _ExplainingEngine()
