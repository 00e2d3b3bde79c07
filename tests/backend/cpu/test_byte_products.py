"""An int32 product of int8 matrices reads the bytes."""

import pytest
import torch
from support.device import DEVICE
from support.explaining import table
from support.fresh_process import output_of, run_source

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target]


def random_bytes(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8, generator=torch.Generator().manual_seed(sum(shape)))


def reads_bytes(program, *inputs):
    for _ in range(2):
        with torch.braid.explain() as report:
            result = program(*(tensor.to(DEVICE) for tensor in inputs))
    assert torch.equal(result.cpu(), program(*(tensor.clone() for tensor in inputs)))
    (product,) = table(report, "Builtins")
    return "int8" in product["not fused because"]


@pytest.mark.parametrize("sizes", [(40, 2500, 24), (1, 64, 64), (33, 33, 33), (5, 9, 1), (3, 1001, 515)], ids=str)
def test_a_weight_that_is_transposed_and_copied(sizes):
    rows, depth, columns = sizes
    assert reads_bytes(
        lambda x, w: x.int() @ w.T.contiguous().int(), random_bytes(rows, depth), random_bytes(columns, depth).flip(0)
    )


def test_sums_beyond_a_floats_precision_are_exact():
    left = torch.full((3, 5001), -128, dtype=torch.int8)
    left[:, 0] = 1
    assert reads_bytes(lambda x, w: x.int() @ w.int(), left, left.T.contiguous())


@pytest.mark.parametrize("rows", [2, 70])
@pytest.mark.parametrize("extremes", [(-128, -128), (-128, 127), (127, -128), (127, 127)], ids=str)
def test_no_pair_of_extreme_products_saturates(rows, extremes):
    left, right = (
        torch.full((count, 333), value, dtype=torch.int8) for count, value in zip((rows, 9), extremes, strict=True)
    )
    assert reads_bytes(lambda x, w: x.int() @ w.int().T, left, right)


def test_few_rows_wrap_as_eager_does():
    lowest = torch.full((2, 140_000), -128, dtype=torch.int8)
    assert reads_bytes(lambda x, w: x.int() @ w.int().T, lowest, lowest)


def test_bytes_that_change_after_their_copy_are_not_read():
    def program(x, w):
        wide = x.int()
        x.neg_()
        return wide @ w.int() + x[:, :1]

    assert not reads_bytes(program, random_bytes(8, 16), random_bytes(16, 9))


def test_other_integers_are_left_alone():
    assert not reads_bytes(lambda x, w: x.byte().int() @ w.int(), random_bytes(8, 16), random_bytes(16, 9))


@pytest.mark.parametrize("is_outer", [False, True])
def test_an_axis_of_size_one_may_have_any_stride(is_outer):
    def program(column, matrix):
        return column.int() @ column.t().int() if is_outer else column.t().int() @ matrix.int()

    reads_bytes(program, random_bytes(64, 1), random_bytes(64, 32))


def test_sums_are_exact_when_onednn_is_held_to_an_instruction_set_that_saturates():
    source = """
        import torch, torch_braid
        a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((33, 300), (300, 17)))
        for _ in range(3):
            assert torch.equal((a.to("braid").int() @ b.to("braid").int()).cpu(), a.int() @ b.int())
    """
    output_of(run_source(source, ONEDNN_MAX_CPU_ISA="AVX2"))
