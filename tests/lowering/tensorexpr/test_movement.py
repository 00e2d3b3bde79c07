"""Flips, look-ups, cats and repeated ops: that they cost no pass over memory of their own, and keep eager's values."""

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import integers, noise
from support.device import DEVICE, TARGET


def run_counted(function, *inputs):
    """Checks function(*inputs) against eager, and returns (kernels launched, builtins called)."""
    assert_matches_eager(lambda device: function(*(x.to(device, copy=True) for x in inputs)))
    moved = [x.to(DEVICE, copy=True) for x in inputs]
    with counting() as counts:
        result = function(*moved)
    assert result is not None
    return counts["kernels_launched"], counts["ops_builtin"] + counts["ops_immediate"]


def test_flip_fuses_with_both_neighbours(codegen):
    assert run_counted(lambda x: (x * 2).flip(0, 2) + x.flip(1), noise("cpu", 5, 6, 19)) == (1, 0)


LOOKUPS = {
    "embedding": lambda x, i: F.embedding(i, x[0]),
    "index_select": lambda x, i: x.index_select(1, i[0]),
    "index_select, last axis": lambda x, i: x.index_select(2, i[0].int()),
    "gather": lambda x, i: x.gather(2, i.expand(4, 3, 21)),
    "index": lambda x, i: x[:, i - 6],
    "two indices": lambda x, i: x[:, i, i[0]],
    "two indices apart": lambda x, i: x[i, :, i[0] - 3],
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_lookup_fuses_with_its_reader(codegen, name):
    kernels, builtins = run_counted(
        lambda x, i: LOOKUPS[name](x, i) * 2 + 1, noise("cpu", 6, 7, 20), integers("cpu", 6, 3, 21)
    )
    assert builtins == 0
    assert kernels <= 2  # an index that is computed and then broadcast has a kernel of its own


@pytest.mark.cpu_target
@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("bad", [1 << 30, -30])
def test_a_bad_index_raises_eagers_error_and_spares_its_neighbours(codegen, name, bad):
    x, indices = noise("cpu", 6, 7, 20), integers("cpu", 6, 3, 21)
    for _ in range(2):
        LOOKUPS[name](x.to(DEVICE), indices.to(DEVICE)).cpu()
    indices[0, 4] = bad
    with pytest.raises((IndexError, RuntimeError)) as eagers:
        LOOKUPS[name](x, indices)
    source = x.to(DEVICE)
    spared = source + 1
    with pytest.raises(eagers.type) as ours:
        LOOKUPS[name](source, indices.to(DEVICE))
    assert str(ours.value) == str(eagers.value)
    assert torch.equal(spared.cpu(), x + 1)


def test_a_lookup_sees_its_source_before_a_write_to_it(codegen):
    def shuffle(x, i):
        x.copy_(x[i])
        return x

    assert run_counted(shuffle, noise("cpu", 9, 17), torch.arange(9).flip(0))[1] == 0


@pytest.mark.parametrize("by_mask", [False, True])
@pytest.mark.needs_values
def test_puts_of_changing_sizes_match_eager(by_mask):
    def program(device):
        x = noise(device, 9, 4)
        for count in (2, 3, 5, 3):
            rows = torch.arange(count).to(device)
            places = torch.arange(9).to(device) < count if by_mask else rows
            x[places] = noise(device, count, 4, seed=count)
            x.index_put_((places,), noise(device, 4), accumulate=True)
        return x

    assert_matches_eager(program)


def test_rotating_halves_is_one_kernel(codegen):
    def rotate(x, angle):
        return x * angle + torch.cat([-x[..., 8:], x[..., :8]], -1) * (angle - 1)

    assert run_counted(rotate, noise("cpu", 3, 5, 16), noise("cpu", 5, 16, seed=1)) == (1, 0)


def laplacian_by_rolls(u):
    u += 0.25 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)
    return u


def laplacian_by_pad(u):
    p = F.pad(u, (1, 1, 1, 1), value=2.0)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


@pytest.mark.parametrize("stencil", [laplacian_by_rolls, laplacian_by_pad])
def test_a_large_stencil_stores_no_shifted_copy(native_codegen, stencil):
    grid = noise("cpu", *((2048, 1100) if TARGET == "cuda" else (300, 260)))
    assert run_counted(stencil, grid)[1] == 0
    on_device = grid.to(DEVICE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        stencil(on_device).cpu()
    kernels = [event.name for event in profile.events() if event.name.startswith("braid::fused")]
    assert kernels
    assert all("add" in name for name in kernels), kernels


def test_a_repeated_op_runs_once(codegen):
    x = integers(DEVICE, 5, 24, 24).float()  # a smaller product would fuse
    x.cpu()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        result = x @ x - (x @ x).t()
        values = result.cpu()
    flush = next(event for event in profile.events() if event.name == "braid::flush")
    assert sum(event.name in ("aten::mm", "braid::cublasLt") for event in flush.cpu_children) == 1
    assert torch.equal(values, x.cpu() @ x.cpu() - (x.cpu() @ x.cpu()).t())


def test_an_op_is_not_merged_across_a_write(codegen):
    def program(x):
        before = x.abs()
        x += 1
        changed = x.abs()
        changed *= 2
        return before + x.abs() + changed

    assert run_counted(program, noise("cpu", 40))[1] == 0


def test_pairwise_distances_repack_the_small_operand(native_codegen):
    a, b = integers("cpu", 9, 300, 16).float(), integers("cpu", 9, 70, 16, seed=1).float()
    assert run_counted(lambda a, b: (a[:, None] - b).square().sum(-1), a, b) == (2, 0)


def test_columns_of_many_rows_are_summed_across_tiles(native_codegen):
    assert run_counted(lambda x: x.sum(0), integers("cpu", 9, 4100, 1030).float()) == (1, 0)


def test_out_forms_fuse(codegen):
    def program(x, out, total):
        torch.mul(x, x, out=out)
        torch.add(out, x, alpha=2, out=out)
        torch.amax(out, 1, out=total[1:])
        return out, total

    assert run_counted(program, noise("cpu", 6, 33), torch.empty(6, 33), torch.zeros(7)) == (1, 0)
