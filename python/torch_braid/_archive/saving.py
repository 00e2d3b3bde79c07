"""Program.save: names a program's weights and gives it a `forward`, and the library writes the archive."""

from __future__ import annotations

import keyword
import os
import re
from typing import Any

import torch
from torch import nn

from torch_braid._archive.forward import forward_source


def _outermost(modules: list[tuple[nn.Module, str]]) -> dict[str, nn.Module]:
    """The modules that are no other's child, by distinct identifiers."""
    inner = {id(child) for module, _ in modules for child in module.children()}
    roots: dict[str, nn.Module] = {}
    for module, name in modules:
        if id(module) in inner:
            continue
        stem = re.sub(r"\W+", "_", name).strip("_")
        if stem in roots:
            stem = f"{stem}_{len(roots)}"
        roots[stem] = module
    return roots


def _without_keywords(dotted_name: str) -> str:
    """TorchScript would print `self.in`, which it cannot parse."""
    return ".".join(f"{atom}_" if keyword.iskeyword(atom) else atom for atom in dotted_name.split("."))


def _named_weights(modules: list[tuple[nn.Module, str]]) -> dict[str, torch.Tensor]:
    """Name tensors as in their outermost module, after that module's own name if there are several."""
    roots = _outermost(modules)
    weights = {}
    for stem, root in roots.items():
        prefix = stem if len(roots) > 1 else ""
        for name, tensor in (*root.named_parameters(prefix), *root.named_buffers(prefix)):
            weights[_without_keywords(name)] = tensor
    return weights


def save(
    handle: Any,
    call: tuple[tuple[Any, ...], dict[str, Any]],
    output: Any,
    modules: list[tuple[nn.Module, str]],
    path: str | os.PathLike[str],
) -> None:
    """The call's arguments and its output have a Placeholder for each tensor."""
    forward = forward_source(*call, output)
    weights = _named_weights(modules)
    torch.ops.braid._save_archive(handle, forward, list(weights), list(weights.values()), os.fspath(path))
