"""Program.save: names a program's weights and gives it a `forward`, and the library writes the archive."""

from __future__ import annotations

import itertools
import keyword
import os
import re

import torch
from torch import nn

from torch_braid._archive.forward import Placeholder, forward_source
from torch_braid._program import Program
from torch_braid._program.pytrees import TensorSlot


def _numbered(leaves: list[object]) -> list[object]:
    count = itertools.count()
    return [Placeholder(next(count)) if leaf is TensorSlot else leaf for leaf in leaves]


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


def save(program: Program, path: str | os.PathLike[str]) -> None:
    args, kwargs = program._input_spec.unflatten(_numbered(program._input_leaves))
    recording = program._recording
    forward = forward_source(args, kwargs, recording.output_spec.unflatten(_numbered(recording.output_leaves)))
    weights = _named_weights(recording.watch.modules)
    torch.ops.braid._save_archive(recording.handle, forward, list(weights), list(weights.values()), os.fspath(path))
