"""safetensors parses devices in Rust, from a fixed list. So tensors are read on the host, and moved one by one."""

from types import ModuleType
from typing import Any

import torch

from torch_braid._wrapping import class_like, rebind


class _Slice:
    def __init__(self, on_host: Any, device: Any) -> None:
        self._on_host, self._device = on_host, device

    def __getitem__(self, index: Any) -> Any:
        return self._on_host[index].to(self._device)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._on_host, name)


class _File:
    def __init__(self, on_host: Any, device: Any) -> None:
        self._on_host, self._device = on_host, device

    def __enter__(self) -> "_File":
        self._on_host.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._on_host.__exit__(*exception)

    def get_tensor(self, name: str) -> Any:
        return self._on_host.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._on_host.offset_keys()}

    def get_slice(self, name: str) -> _Slice:
        return _Slice(self._on_host.get_slice(name), self._device)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._on_host, name)


def adapt_safe_open(safetensors: ModuleType) -> None:
    safe_open = safetensors.safe_open

    def open_file(filename: Any, framework: str, device: Any = "cpu", **keywords: Any) -> Any:
        if framework in ("pt", "torch", "pytorch") and str(device).partition(":")[0] == "braid":
            return _File(safe_open(filename, framework, "cpu", **keywords), torch.device(device))
        return safe_open(filename, framework, device, **keywords)

    rebind("safe_open", safe_open, class_like("safetensors.safe_open", safe_open, open_file))
