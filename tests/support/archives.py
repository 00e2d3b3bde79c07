"""Builds TorchScript archives for tests, of any version."""

import io
import textwrap
import zipfile

import torch

CLASS_HEAD = """\
class Blank(Module):
  __parameters__ = []
  training : bool
"""
# The pickle of a `__torch__.Blank` whose `training` is False, and that of an empty tuple.
BLANK_MODULE = b"\x80\x02c__torch__\nBlank\n)\x81}(X\x08\x00\x00\x00training\x89ub."
NO_CONSTANTS = b"\x80\x02)."


def write_archive(path, version, arguments, *lines):
    """Writes an archive whose forward has these lines, as the PyTorch of that operator version would have."""
    method = f"def forward(self: __torch__.Blank, {arguments}) -> Tensor:\n" + textwrap.indent("\n".join(lines), "  ")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("old/version", f"{version}\n")
        archive.writestr("old/data.pkl", BLANK_MODULE)
        archive.writestr("old/constants.pkl", NO_CONSTANTS)
        archive.writestr("old/code/__torch__.py", CLASS_HEAD + textwrap.indent(method, "  ") + "\n")
    return path


def records_of(path):
    """Returns the contents of an archive's records, by their names within its one folder."""
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[1]: archive.read(name) for name in archive.namelist()}


def bytes_written_by(save, value):
    buffer = io.BytesIO()
    save(value, buffer)
    return buffer.getvalue()


def to_device(value, device):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, copy=True), value)
