"""A device mismatch inside TorchScript names its cure."""

import pytest
import torch
from support.device import DEVICE

pytestmark = pytest.mark.braid_only

EAGERS_MESSAGE = "Expected all tensors to be on the same device, but found at least two devices"


def test_a_traced_constant_that_stayed_behind_names_the_loaders_that_move_it(tmp_path):
    scales, path = torch.arange(4.0), tmp_path / "model.pt"
    torch.jit.trace(lambda x: x * scales, torch.ones(4)).save(str(path))
    x = torch.ones(4, device=DEVICE)
    with pytest.raises(RuntimeError, match=rf"{EAGERS_MESSAGE}.*braid::load.*torch\.braid\.load.*map_location"):
        torch.jit._serialization.load(path).to(DEVICE)(x)
    for model in (torch.braid.load(path), torch.jit._serialization.load(path, map_location=DEVICE)):
        torch.testing.assert_close(model(x).cpu(), scales)


def test_a_mismatch_outside_torchscript_says_nothing_of_it():
    with pytest.raises(RuntimeError, match=rf"{EAGERS_MESSAGE}.*\(in aten::mul\)$"):
        torch.ones(4, device=DEVICE) * torch.ones(4)
