"""A loop with a pointwise body becomes one launch, also where its state is a tensor of short records."""

import random

import pytest
import torch
from support.device import DEVICE
from support.own_kernels import counts_of, normal_numbers, whole_numbers

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_values]


def slope(u):
    x, y, z = u.unbind(-1)
    return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 2 * z], -1)


def midpoint_steps(u, count, dt=1 / 128):
    for _ in range(count):
        u = u + dt * slope(u + dt / 2 * slope(u))
    return u


def oscillate(x, v, count):
    for step in range(count):
        v = v - x / (1 + x * x) / (8 + step)
        x = x + v / 8
    return x, v


def test_a_step_on_records_is_one_kernel(codegen):
    assert counts_of(lambda u: midpoint_steps(u, 2), normal_numbers(100, 3))["kernels_launched"] == 1


@pytest.mark.cpu_target
@pytest.mark.parametrize("records", [33, 64, 257, 5000, 20_011])
def test_a_long_loop_is_one_launch(records, native_codegen):
    assert counts_of(lambda u: midpoint_steps(u, 30), normal_numbers(records, 3))["kernels_launched"] == 1


@pytest.mark.cpu_target
def test_a_traced_loop_is_one_launch_however_long(native_codegen):
    start = normal_numbers(256, 3)
    program = torch.braid.trace(lambda u: midpoint_steps(u, 200), start.to(DEVICE))
    counts = counts_of(lambda u: program(u) if u.device.type == DEVICE else midpoint_steps(u, 200), start / 2)
    assert counts["kernels_launched"] == 1


@pytest.mark.parametrize("length", [1, 7, 63, 65, 4097, 9000])
def test_tiles_of_any_length_stride_and_dtype(length, cpu_rounding_codegen):
    def program(x, v):
        middle = oscillate(x[::2].double(), v.flip(0), 30)
        return middle, oscillate(middle[0].float(), middle[1].bfloat16(), 40)

    counts_of(program, normal_numbers(2 * length), normal_numbers(length))


def test_a_loop_that_reads_its_neighbours_or_updates_in_place(cpu_rounding_codegen):
    def program(x, v, total):
        for _ in range(3):
            x, v = oscillate(x, v, 30)
            total += x
            x = x.flip(0) + x[:1]
        return x, v, total

    counts_of(program, normal_numbers(5000).double(), whole_numbers(5000).double(), torch.zeros(5000))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_chains_of_tiny_matrices(size, codegen):
    def program(matrices, points):
        total = matrices[0]
        for matrix in matrices[1:]:
            total = (total @ matrix.mT + matrix).remainder(5)
        moved = (points @ total[0]).remainder(5) @ total[1].T
        return total.sum(-1), moved, total[2] @ moved.T

    counts = counts_of(program, whole_numbers(4, 70, size, size), whole_numbers(300, size))
    assert counts["ops_builtin"] == 0 or "cuda" in codegen


def update_a_field(a, b, field):
    a = a.clone()
    a[..., field] -= b[..., 0]
    return a


RECORD_OPS = [
    lambda a, b, field: a + 2 * b,
    lambda a, b, field: a * b[..., field, None],
    lambda a, b, field: a - b.sum(-1, keepdim=True),
    lambda a, b, field: torch.stack([p * q for p, q in zip(a.unbind(-1), b.unbind(-1)[::-1], strict=True)], -1),
    lambda a, b, field: a.roll(1, -1) + b.roll(field + 1, 0),
    lambda a, b, field: a.flip(-1) - b.amax(0),
    lambda a, b, field: torch.cat([a[..., field:], b[..., :field]], -1),
    lambda a, b, field: (a[..., :, None] * b[..., None, :]).amax(-2),
    lambda a, b, field: a.flatten().roll(1).view(a.shape) + b.cumsum(0),
    update_a_field,
]


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_on_records(seed, codegen):
    chance = random.Random(seed)
    fields = chance.choice([2, 3, 4, 6])
    steps = [(chance.choice(RECORD_OPS), *chance.choices(range(3), k=3), chance.randrange(fields)) for _ in range(10)]

    def program(x):
        state = [x, x * 2, x.flip(0)]
        for op, into, first, second, field in steps:
            state[into] = op(state[first], state[second], field).remainder(11).contiguous()
        x[..., 0] += state[1][..., -1]
        return x, state[0], state[2].sum()

    for sizes in [(40,), (53,), (67,), (5, 13)]:
        counts_of(program, whole_numbers(*sizes, fields))
