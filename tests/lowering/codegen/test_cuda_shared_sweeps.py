"""Reductions that share a read of their operand on CUDA. Without a GPU, the shim runs their kernels."""

import math

import pytest
import torch
import torch.nn.functional as F
from support.accuracy import assert_as_accurate_as_eager, with_gradients
from support.compare import assert_matches_eager
from support.data import noise
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("cuda_codegen")]

LONG_ROW = 12_004


def explained(program):
    """Returns the source of the program's kernels, and the bytes that they move."""
    program()  # on CUDA, some ops' first calls run immediately
    torch.braid.synchronize()
    with torch.braid.explain() as report:
        _results = program()
    kernels = [step for plan in report._findings().plans for step in plan.steps if step.is_kernel]
    return "".join(step.source for step in kernels), sum(step.bytes for step in kernels)


def hostile_rows(length):
    ramp, lowest = torch.linspace(0, 1, length), torch.finfo(torch.float32).min
    plain, is_last = noise("cpu", length), torch.arange(length) == length - 1
    rows = [plain, plain * 30, plain + 1e6, ramp, ramp * 300, ramp * -300, torch.zeros(length), plain * 1e37]
    rows += [plain.masked_fill(~is_last, masked) for masked in (-math.inf, lowest)]
    rows += [plain.masked_fill(is_last, value) for value in (math.inf, math.nan, -math.inf, 200)]
    return torch.stack([*rows, torch.full((length,), -math.inf), torch.full((length,), lowest)])


@pytest.mark.parametrize("length", [LONG_ROW, LONG_ROW + 1])
def test_an_online_softmax_is_as_accurate_as_eagers(length):
    def scenario(device, cast):
        x = cast(hostile_rows(length)).to(device)
        results = {"softmax": x.softmax(1), "log_softmax": x.log_softmax(1)}
        by_hand = (x - x.amax(1, keepdim=True)).exp().sum(1)
        rows = {f"{name}, row {k}": row for name, result in results.items() for k, row in enumerate(result)}
        return {"by hand": by_hand, **rows}

    assert_as_accurate_as_eager(scenario, torch.float32)
    x = noise(DEVICE, 16, length)
    assert "fold_exp_sum" in explained(lambda: x.softmax(1))[0]


def test_a_row_with_one_large_element_gives_it_exactly_one():
    x = hostile_rows(LONG_ROW)[[8, 9, 13]]
    assert_matches_eager(lambda device: (x.to(device).softmax(1)[:, -1], x.to(device).log_softmax(1)[:, -1]))


def test_a_row_that_fits_in_registers_keeps_its_sweeps():
    x = noise(DEVICE, 16, 1024)
    assert "fold_exp_sum" not in explained(lambda: x.softmax(1))[0]


def norm_gradients(x, grad, weight, has_bias):
    mean, rstd = x[:, :1] / 4, x[:, 1:2].abs() + 0.5
    wanted = [True, True, has_bias]
    return torch.ops.aten.native_layer_norm_backward(grad, x, x.shape[1:], mean, rstd, weight, weight, wanted)


@pytest.mark.parametrize(("rows", "columns", "has_bias"), [(2736, 768, True), (2048, 1027, True), (2048, 2048, False)])
def test_the_gradient_of_a_layer_norm_reads_its_operands_once(rows, columns, has_bias):
    def scenario(device, cast):
        shapes = [(rows, columns), (rows + 1, columns), (columns,)]
        x, grad, weight = (cast(noise("cpu", *shape)).to(device) for shape in shapes)
        gradients = norm_gradients(x, grad[1:], weight, has_bias)
        return {f"gradient {k}": gradient for k, gradient in enumerate(gradients[: 2 + has_bias])}

    x, grad, weight = noise(DEVICE, rows, columns), noise(DEVICE, rows, columns), noise(DEVICE, columns)
    source, moved = explained(lambda: norm_gradients(x, grad, weight, has_bias))
    assert "band" in source
    assert moved < 3.5 * x.nbytes
    assert_as_accurate_as_eager(scenario, torch.float32)


def test_bands_serve_every_count_of_rows_that_fills_them():
    def program(x):
        return x - x.amax(1, keepdim=True), x.sum(0)

    for rows, has_bands in [(16_384, True), (16_400, True), (16_416, True), (16_417, False)]:
        x = (noise("cpu", rows, 128) * 3).round()
        assert_matches_eager(lambda device, x=x: program(x.to(device)))
        on_device = x.to(DEVICE)
        assert ("band" in explained(lambda x=on_device: program(x))[0]) == has_bands


def test_bands_that_would_take_too_much_memory_cost_no_other_fusion():
    x, grad, weight = noise(DEVICE, 2048, 4096), noise(DEVICE, 2048, 4096), noise(DEVICE, 4096)
    source, moved = explained(lambda: norm_gradients(x, grad, weight, has_bias=True))
    assert "band" not in source
    assert moved < 5.1 * x.nbytes


def test_columns_of_what_a_kernel_of_rows_stores_are_summed_in_it_across_a_product():
    def program(x, weight):
        centred = (x - x.amax(1, keepdim=True)).add_(x)
        return centred @ weight, centred.sum(0), (x * x).sum(0)

    def whole_numbers(device):
        return (noise("cpu", 16_384, 128) * 3).round().to(device), torch.eye(128, 8).to(device)

    x, weight = whole_numbers(DEVICE)
    assert explained(lambda: program(x, weight))[1] < 2.5 * x.nbytes
    assert_matches_eager(lambda device: program(*whole_numbers(device)))


def test_a_bias_gradient_is_summed_by_the_kernel_that_makes_its_terms():
    def scenario(device, cast):
        x, weight, bias = (
            cast(noise("cpu", *shape)).to(device).requires_grad_() for shape in [(2048, 8), (1024, 8), (1024,)]
        )
        return with_gradients("layer", F.linear(x, weight, bias).tanh(), [x, weight, bias])

    def gradients(grad, y, weight):
        before_tanh = grad * (1 - y * y)
        return before_tanh @ weight, before_tanh.sum(0)

    grad, y, weight = noise(DEVICE, 2048, 1024), noise(DEVICE, 2048, 1024), noise(DEVICE, 1024, 8)
    assert explained(lambda: gradients(grad, y, weight))[1] < 3.5 * y.nbytes
    assert_as_accurate_as_eager(scenario, torch.float32, backward=True)


def test_the_pieces_of_a_cat_each_sum_their_own_columns():
    def program(parts, weight):
        whole = torch.cat(parts, 1)
        return whole @ weight, whole.sum(0)

    def whole_numbers(device):
        return [(noise("cpu", 2048, 384) * scale).round().to(device) for scale in (1, 2, 3)], torch.eye(1152, 8).to(
            device
        )

    parts, weight = whole_numbers(DEVICE)
    assert explained(lambda: program(parts, weight))[1] < 2.1 * sum(part.nbytes for part in parts)
    assert_matches_eager(lambda device: program(*whole_numbers(device)))


def test_a_sum_does_not_move_across_a_write_to_its_operand():
    def program(device):
        x, other = ((noise("cpu", 16_384, 128) * scale).round().to(device) for scale in (3, 2))
        peaks = (x - x.amax(1, keepdim=True)) @ torch.eye(128, 8).to(device)
        x.copy_(other.sort(1).values)
        return peaks, x.sum(0)

    assert_matches_eager(program)
