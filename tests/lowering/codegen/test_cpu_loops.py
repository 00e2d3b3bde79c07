"""The loops that the CPU codegen has for short rows, transpositions, bytes and sweeps, at sizes that reach them."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.counters import counting
from support.data import integers, noise
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.cpu_target, pytest.mark.usefixtures("native_codegen")]

EACH_WIDTH = [torch.uint8, torch.bfloat16, torch.float32, torch.int64]


def whole_numbers(device, dtype, *shape, seed=0):
    return integers("cpu", 100, *shape, seed=seed).to(dtype).to(device)


def assert_fused_like_eager(program, make_inputs, **tolerances):
    """Twice, since an op's first call may run at once."""
    for _ in range(2):
        inputs = make_inputs(DEVICE)
        with counting() as counts:
            results = program(*inputs)
    assert counts["ops_builtin"] == 0 < counts["ops_fused"]
    expected = program(*make_inputs("cpu"))
    torch.testing.assert_close([to_host(r) for r in results], list(expected), **({"rtol": 0, "atol": 0} | tolerances))


def source_of(program, inputs, folder):
    program(*inputs)
    with torch.braid.explain() as report:
        results = program(*inputs)
    del results
    report.save(folder / "page.html")
    return (folder / "page.html").read_text()


@pytest.mark.parametrize("dtype", EACH_WIDTH, ids=str)
def test_short_rows_leave_what_lies_between_them(dtype):
    def program(x, row):
        x[:, 1 : 1 + len(row)] += row
        return x, x[:, 2 : 2 + len(row)].flip(1), x[:, : 2 * len(row) : 2] * 2, x[:, : len(row)].amax(1)

    # The first length is a constant in the code, and the others are not. The rows cross many pages.
    for length in (7, 5, 6, 9, 15, 17, 31):
        assert_fused_like_eager(
            program,
            lambda device, n=length: (whole_numbers(device, dtype, 700, 2 * n + 1), whole_numbers(device, dtype, n)),
        )


@pytest.mark.parametrize("dtype", EACH_WIDTH, ids=str)
def test_transposed_loads_and_stores(dtype, tmp_path):
    def program(x, y, z):
        z.mT.copy_(z.mT + x + y)
        return z, x.mT.contiguous()

    def inputs(device, rows=301, columns=67):
        shapes = (2, rows, columns), (2, rows, columns), (2, columns, rows)
        return [whole_numbers(device, dtype, *shape, seed=seed) for seed, shape in enumerate(shapes)]

    assert "move_patch" in source_of(program, inputs(DEVICE), tmp_path)
    for sizes in [(301, 67), (64, 512), (35, 259), (3, 2)]:
        assert_fused_like_eager(program, lambda device, sizes=sizes: inputs(device, *sizes))


@pytest.mark.parametrize("dtype", EACH_WIDTH)
def test_a_huge_transposition_streams_the_rows_that_are_aligned(dtype, tmp_path):
    def program(x):
        return [x.mT.contiguous()]

    assert "store_streamed" in source_of(program, [whole_numbers(DEVICE, dtype, 2100, 2051)], tmp_path)
    assert_fused_like_eager(program, lambda device: [whole_numbers(device, dtype, 2100, 2051)])


def test_pieces_that_share_their_rows_share_a_kernel():
    x, y = (noise("cpu", 5000, 24, seed=seed) for seed in range(2))
    ours = x.to(DEVICE), y.to(DEVICE)
    with counting() as counts:
        joined = torch.cat([ours[0] * 2, ours[1]], 1)
    assert torch.equal(joined.cpu(), torch.cat([x * 2, y], 1))
    assert counts["kernels_launched"] == 1


@pytest.mark.parametrize(
    ("program", "has_byte_lanes"),
    [
        (lambda x, y, m: [(x * y - 300).maximum(y) ^ ~x], True),
        (lambda x, y, m: [torch.where(m & (x + y < x), -x, y), (x == 200) | ~m], True),
        (lambda x, y, m: [m.to(torch.uint8) * 255 + x.clamp(3, 130)], True),
        (lambda x, y, m: [(x.int() + y > 255) & m], False),
        (lambda x, y, m: [x.to(torch.int8) < 0], False),
        (lambda x, y, m: [x // 3], False),
    ],
    ids=["wraps", "selects", "masks", "carries", "signed", "divides"],
)
def test_bytes_fill_a_register_where_no_higher_bit_counts(program, has_byte_lanes, tmp_path):
    def inputs(device, length=5003):
        x, y = (integers("cpu", 256, length, seed=seed).byte() for seed in (1, 2))
        return x.to(device), y.to(device), (x * 7 > 100).to(device)

    assert ("BYTE_VECTOR_TYPES" in source_of(program, inputs(DEVICE), tmp_path)) == has_byte_lanes
    for length in (5003, 33, 7):
        assert_fused_like_eager(program, lambda device, length=length: inputs(device, length))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32], ids=str)
def test_bundled_reductions_count_every_element_once(dtype):
    def program(x):
        return x.sum(0), x.sum(1), (x - 200).amax(0), (x + 1).amin(1), x.sum()

    for shape in [(203, 301), (3, 9001), (1001, 37), (2, 5)]:
        assert_fused_like_eager(program, lambda device, shape=shape: [whole_numbers(device, dtype, *shape)])


def test_values_of_64_bits_that_are_the_same_in_all_lanes():
    def program(x, steps, scales):
        longs = steps.expand_as(x)
        return torch.where(steps * 3 > 2**40, x, (scales.sqrt() * steps).float()), longs + 1, longs.sum(1)

    def inputs(device):
        return noise(device, 50, 41), integers(device, 2**40, 50, 1), whole_numbers(device, torch.float64, 50, 1) ** 2

    assert_fused_like_eager(program, inputs)


def test_what_is_the_same_in_every_row_is_computed_once(tmp_path):
    def program(x, row):
        return [(row.exp() * x).sum(0)]

    def inputs(device):
        return noise(device, 70, 300), noise(device, 300, seed=1)

    assert "stash" in source_of(program, inputs(DEVICE), tmp_path)
    assert_fused_like_eager(program, inputs, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_many_sweeps_become_several_kernels_that_keep_their_rows(dtype):
    def program(x):
        for _ in range(20):
            x = x / x.amax(-1, keepdim=True) * 3
        return [x]

    for columns in (300, 77, 20_000):
        assert_fused_like_eager(program, lambda device, n=columns: [noise(device, 16, n).to(dtype)])


def test_narrow_look_ups():
    def program(table, rows, places):
        return F.embedding(rows, table), table.gather(1, places), table.triu(2), table.tril(-(2**40))

    for width in (6, 5, 13):
        assert_fused_like_eager(
            program,
            lambda device, n=width: (noise(device, 90, n), integers(device, 90, 500), integers(device, n, 90, n)),
        )


@pytest.mark.parametrize("elements", [1, 40])
@pytest.mark.parametrize("integer", [torch.int32, torch.int64])
@pytest.mark.parametrize("real", [torch.float32, torch.float64])
def test_a_negative_fraction_comes_back_from_an_integer_as_plain_zero(real, integer, elements):
    with counting() as counts:
        zeros = torch.full((elements,), -0.5, dtype=real).to(DEVICE).to(integer).to(real).cpu()
    assert not zeros.signbit().any() and counts["ops_fused"] == 2
