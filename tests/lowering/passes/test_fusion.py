"""What fuses into one kernel, and that fusing changes no number and no layout."""

import math

import torch
from support.compare import assert_holds, assert_matches_eager
from support.counters import counting
from support.data import integers, noise
from support.device import DEVICE


def ten_ops(x, y):
    return (((x * 1.5 + y).relu() - 0.25).abs() * y / 4).neg().clamp(-2, 2) + x


def test_ten_pointwise_ops_are_one_launch(codegen):
    x, y = noise(DEVICE, 9, 33), noise(DEVICE, 9, 33, seed=1)
    with counting() as counts:
        result = ten_ops(x, y)
    assert torch.equal(result.cpu(), ten_ops(x.cpu(), y.cpu()))
    assert (counts["kernels_launched"], counts["ops_fused"], counts["ops_builtin"]) == (1, 10, 0)


def test_nothing_runs_before_a_read():
    x = noise(DEVICE, 8)
    with counting() as counts:
        result = ten_ops(x, x)
        assert result[2:].view(2, 3).t().stride() == (1, 3)
    assert (counts["graphs_run"], counts["ops_recorded"]) == (1, 10)


def test_dead_results_are_not_computed():
    x = noise(DEVICE, 8, 8)
    with counting() as counts:
        (x @ x).tanh()
    assert (counts["kernels_launched"], counts["ops_builtin"]) == (0, 0)


def test_matmul_runs_as_a_builtin_between_two_kernels(codegen):
    def layer(x):
        return ((x * 2 + 1) @ x).relu() - 3

    x = integers(DEVICE, 5, 6, 6).float()
    with counting() as counts:
        result = layer(x)
    torch.testing.assert_close(result.cpu(), layer(x.cpu()), rtol=0, atol=0)
    assert (counts["kernels_launched"], counts["ops_fused"], counts["ops_builtin"]) == (2, 4, 1)


def test_casts_fills_copies_and_cat_need_no_builtin(codegen):
    def assemble(x):
        padded = torch.zeros(4, 8, device=x.device)
        padded[:, 1:7].copy_(x.half() * 2)
        return torch.cat([padded, x.abs()], 1).double()

    x = noise(DEVICE, 4, 6)
    with counting() as counts:
        result = assemble(x)
    assert torch.equal(result.cpu(), assemble(x.cpu()))
    assert counts["ops_builtin"] == 0


def test_heavily_shared_graph_takes_linear_time(codegen):
    """A walk of this graph as a tree would take 2**60 steps."""
    x = torch.ones(3, device=DEVICE)
    for _ in range(60):
        x = x + x
    assert_holds(x, [2.0**60] * 3)


def test_multiply_then_add_rounds_twice(codegen):
    def scenario(device):
        x, y = noise(device, 257), noise(device, 257, seed=1)
        product = (x * y).cpu().to(device)
        return x * y - product, (x + 1e8) - 1e8, x / 3 * 3

    assert_matches_eager(scenario)


def test_simplification_keeps_nan_and_negative_zero(codegen):
    def scenario(device):
        x = torch.tensor([math.nan, math.inf, -0.0, 0.0, -2.0] * 7, device=device)
        results = [x * 0, x - x, x / x, x + 0, x * 1, 0 - x, x.neg().neg()]
        return results, [result.reciprocal() for result in results], x == x

    assert_matches_eager(scenario)


def test_half_precision_rounds_after_every_op(codegen):
    big = torch.tensor([2048.0, 60000.0], dtype=torch.float16, device=DEVICE)
    wide = torch.tensor([513.0, 1.0], device=DEVICE)
    results = big + 1 - big, big * 2 / 2, wide.bfloat16().float() - wide
    assert_holds(results[0], [0, 0], torch.float16)
    assert_holds(results[1], [2048, math.inf], torch.float16)
    assert_holds(results[2], [-1, 0])


def test_integers_wrap_after_every_op(codegen):
    def scenario(device):
        byte = torch.tensor([1, 130, 255], dtype=torch.uint8, device=device)
        short = torch.tensor([30000, -30000, 2], dtype=torch.int16, device=device)
        lowest = torch.tensor([-(2**31), 0, 2**31 - 1], dtype=torch.int32, device=device)
        flags = byte > 100
        widened = (byte * 2) / 4, (1 - byte).long(), (short * 2).float(), (flags + flags) * 1.5
        return widened, -byte[2] + short, lowest - 1 < lowest, lowest.abs() >= 0, lowest * 2 // 2

    assert_matches_eager(scenario)


def test_floor_division_is_not_the_floor_of_a_rounded_quotient(codegen):
    def scenario(device):
        whole = torch.arange(-20.0, 21.0, device=device)
        tenth = torch.full((41,), 0.1, device=device)
        counts = torch.arange(-20, 21, device=device) * 3
        return whole // tenth - 1, whole % -tenth, counts // -7 + 1, counts % -7, counts.fmod(7), counts // (counts | 1)

    assert_matches_eager(scenario)


def test_results_take_the_layout_of_their_inputs(codegen):
    def scenario(device):
        columns, rows = noise(device, 7, 5).t(), noise(device, 5, 7, seed=1)
        image = noise(device, 2, 6, 3, 5).to(memory_format=torch.channels_last)
        return [
            *(columns * rows, rows * columns, columns // (rows.abs() + 1), columns.copysign(rows), columns > 0),
            *(torch.where(rows > 0, columns, 0), columns[::2].abs(), columns.long(), torch.ones_like(columns)),
            *(noise(device, 6, 1, 1) * image, image[:, 1::2].half(), image.contiguous(), torch.cat([image, image], 1)),
        ]

    assert_matches_eager(scenario)


def test_large_kernels_cover_every_element(native_codegen):
    def scenario(device):
        x, row = noise(device, 1031, 517), noise(device, 517, seed=1)
        return ten_ops(x, row), ten_ops(x.t(), x[:, 0]), x.flatten()[3:] * 2

    assert_matches_eager(scenario)
