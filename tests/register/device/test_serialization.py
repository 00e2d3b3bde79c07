"""Saving, loading and copying tensors whose values are still pending."""

import copy
import io
import pickle

import pytest
import torch
from support.compare import assert_holds
from support.device import DEVICE
from support.fresh_process import output_of, run_source


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def pending_grid():
    return torch.arange(6.0, device=DEVICE).view(2, 3) + 1


@pytest.mark.parametrize(
    "duplicate",
    [saved_and_loaded, lambda value: saved_and_loaded(value, weights_only=False), copy.deepcopy],
    ids=["weights_only", "full_pickle", "deepcopy"],
)
def test_duplicates_keep_sharing_among_themselves_only(duplicate):
    grid = pending_grid()
    for added in (10, 20):
        grid.add_(10)
        whole, column = duplicate([grid, grid[:, 1]])
        column.zero_()
        assert (column.stride(), column.storage_offset()) == ((3,), 1)
        assert_holds(whole - added, [[1, -added, 3], [4, -added, 6]])
    assert_holds(grid, [[21, 22, 23], [24, 25, 26]])


def test_pickle():
    assert_holds(pickle.loads(pickle.dumps(pending_grid().t())), [[1, 4], [2, 5], [3, 6]])


@pytest.mark.needs_values
def test_map_location_moves_either_way():
    on_host = saved_and_loaded(pending_grid(), map_location="cpu")
    assert (on_host.device.type, on_host.tolist()) == ("cpu", [[1, 2, 3], [4, 5, 6]])
    assert_holds(saved_and_loaded(on_host, map_location=DEVICE), [[1, 2, 3], [4, 5, 6]])


@pytest.mark.needs_values
def test_checkpoint_opens_where_braid_is_not_loaded(tmp_path):
    torch.save({"grid": torch.nn.Parameter(pending_grid())}, tmp_path / "checkpoint.pt")
    source = "import sys, torch; print(torch.load(sys.argv[1], map_location='cpu')['grid'].tolist())"
    assert output_of(run_source(source, tmp_path / "checkpoint.pt")) == "[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]"


def test_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"single": pending_grid(), "half": pending_grid().half()}, tmp_path / "model.safetensors")
    loaded = safetensors.load_file(tmp_path / "model.safetensors")
    assert_holds(loaded["single"].to(DEVICE), [[1, 2, 3], [4, 5, 6]])
    assert_holds(loaded["half"].to(DEVICE), [[1, 2, 3], [4, 5, 6]], torch.float16)
