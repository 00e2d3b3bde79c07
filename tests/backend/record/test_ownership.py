"""Memory that is not Braid's own never stands behind a braid tensor, and memory that is does not leave for good."""

import weakref

import numpy as np
import pytest
import torch
from support.compare import assert_holds
from support.device import DEVICE, TARGET, synchronize

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_values]

# Above the size from which plans reuse memory.
SIDE = 128
bodies = []


@torch.library.custom_op("braid_tests::foreign", mutates_args=(), device_types=TARGET)
def foreign_op(x: torch.Tensor) -> torch.Tensor:
    return bodies[-1](x)


@torch.library.custom_op("braid_tests::foreign_", mutates_args=("x",), device_types=TARGET)
def foreign_op_(x: torch.Tensor) -> None:
    bodies[-1](x)


def as_custom_op(body, x, op=foreign_op):
    bodies.append(body)
    try:
        return op(x)
    finally:
        bodies.pop()


def through_numpy(kept):
    if TARGET != "cpu":
        pytest.skip("NumPy has host memory only")
    return torch.from_numpy(kept.numpy())


@pytest.mark.parametrize("wrap", [lambda kept: kept, torch.Tensor.detach, torch.from_dlpack, through_numpy])
def test_a_result_that_the_op_keeps_is_neither_written_nor_followed(wrap, codegen):
    kept = torch.ones(SIDE, SIDE, device=TARGET)
    w = torch.ones(SIDE, SIDE).to(DEVICE)
    for _ in range(3):
        product = as_custom_op(lambda _: wrap(kept), w) @ w @ w
        updated = as_custom_op(lambda _: wrap(kept), w).add_(5)
        synchronize()
        assert kept.eq(1).all()
    pending = as_custom_op(lambda _: wrap(kept), w) + 1
    kept.zero_()
    assert [x[0, 0].item() for x in (product, updated, pending)] == [SIDE * SIDE, 6, 2]


def test_a_row_of_a_kept_table_costs_a_row():
    table = torch.arange(4000.0, device=TARGET).view(1000, 4)
    row = as_custom_op(lambda _: table[2], torch.ones(1).to(DEVICE))
    table.zero_()
    assert_holds(row, [8, 9, 10, 11])
    assert row.untyped_storage().nbytes() == 16


def test_a_fresh_result_is_taken_over_without_a_copy():
    addresses = []

    def note_address(tensor):
        addresses.append(tensor.untyped_storage().data_ptr())
        return tensor

    made = as_custom_op(lambda x: note_address(x + 1), torch.ones(SIDE).to(DEVICE))
    as_custom_op(note_address, made, op=foreign_op_)
    assert addresses[0] == addresses[1]
    assert_holds(made, [2] * SIDE)


@pytest.mark.cpu_target
def test_nothing_that_needs_the_gil_is_left_for_a_flush_to_free():
    watched = []

    def body(x):
        array = np.ones(4, "f")
        watched.extend([weakref.ref(array), weakref.ref(x.untyped_storage())])
        return torch.from_numpy(array)

    x = torch.ones(4).to(DEVICE)
    result = as_custom_op(body, x)
    assert [reference() for reference in watched] == [None, None]
    assert_holds(result + x, [2] * 4)


def test_an_input_that_the_op_keeps_is_not_reused():
    kept = []
    w = torch.ones(SIDE, SIDE).to(DEVICE)
    for _ in range(3):
        x = w + 1
        as_custom_op(kept.append, x, op=foreign_op_)
        x = x @ w @ w
        synchronize()
    assert all(tensor.eq(2).all() for tensor in kept)


@pytest.mark.cpu_target
def test_a_host_argument_that_comes_back_as_a_view_is_not_written():
    library = torch.library.Library("braid_tests", "FRAGMENT")
    library.define("second(Tensor x, Tensor host) -> Tensor")
    library.impl("second", lambda _, host: host.view(-1), "CPU")
    host = torch.ones(4)
    assert_holds(torch.ops.braid_tests.second(torch.ones(1).to(DEVICE), host).add_(1), [2] * 4)
    assert host.tolist() == [1] * 4


def test_an_op_may_resize_its_argument_or_give_it_other_memory():
    kept = torch.full((3,), 7.0, device=TARGET)
    grown, moved = torch.ones(2).to(DEVICE), torch.ones(2).to(DEVICE)
    as_custom_op(lambda x: x.resize_(4)[2:].fill_(3), grown, op=foreign_op_)
    as_custom_op(lambda x: x.set_(kept), moved, op=foreign_op_)
    assert_holds(grown, [1, 1, 3, 3])
    assert_holds(moved.add_(1), [8] * 3)
    assert kept.tolist() == [7] * 3
