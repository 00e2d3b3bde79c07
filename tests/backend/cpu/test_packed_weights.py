"""A weight that only products read is kept packed, and is plain to everything else."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, checking
from support.fresh_process import output_of, run_python
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers, saved_and_loaded, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

# More than it takes, with a first call that may run at once.
USES = 11


def packings_in(scenario):
    with counting() as counts:
        assert_matches_eager(scenario)
    return counts["weights_packed"]


def serve(function, weight, sizes, times=USES):
    """Each result is read before the next is asked for."""
    inputs = [(whole_numbers(*sizes) + k % 3).to(weight.device) for k in range(times)]
    return [to_host(function(x, weight)).to(weight.device) for x in inputs]


@pytest.mark.parametrize("depth", [90, 384, 401, 5000])
@pytest.mark.parametrize("function", [F.linear, torch.mm], ids=["adjacent terms", "adjacent columns"])
def test_any_number_of_rows_reads_it(function, depth, threads):
    def scenario(device):
        weight = whole_numbers(*((320, depth) if function is F.linear else (depth, 320))).to(device)
        first = serve(function, weight, (20, depth))
        return first, [serve(function, weight, (rows, depth), 1) for rows in (2, 5, 49, 128)], weight

    assert packings_in(scenario) == 1


def test_many_rows_with_an_epilogue(threads):
    def scenario(device):
        return serve(lambda x, w: F.linear(x, w, x[0, :128]).relu(), whole_numbers(128, 200).to(device), (1000, 200))

    assert packings_in(scenario) == 1


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("taps", [(1, 1), (3, 3), (1, 5)])
def test_convolutions(taps, memory_format, threads):
    def scenario(device):
        weight = whole_numbers(192, 100, *taps).contiguous(memory_format=memory_format).to(device)
        return serve(partial(F.conv2d, padding=1), weight, (2, 100, 7, 9)), weight

    assert packings_in(scenario) == 1


@pytest.mark.parametrize("trains_first", [False, True])
def test_a_frozen_weight_serves_forward_and_backward(trains_first):
    def gradient(x, weight):
        x = x.detach().requires_grad_()
        y = F.linear(x, weight)
        return torch.autograd.grad(y, x, y.detach().sign())[0]

    def scenario(device):
        weight = whole_numbers(256, 192).to(device)
        order = [gradient, F.linear, gradient] if trains_first else [F.linear, gradient, F.linear]
        return [serve(function, weight, (30, 192)) for function in order], weight

    assert packings_in(scenario) == (1 if trains_first else 2)


USES_OF_A_WEIGHT = {
    "kernel": lambda weight: weight * 2,
    "builtin": lambda weight: weight.sort(0).values,
    "at once": lambda weight: weight[weight > 2],
    "one row": lambda weight: F.linear(weight.new_ones(1, 128), weight),
    "left factor": lambda weight: weight @ weight.new_ones(128, 20),
    "part": lambda weight: F.linear(weight.new_ones(20, 128), weight[64:]),
    "other shape": lambda weight: F.linear(weight.new_ones(20, 256), weight.view(128, 256)),
    "own epilogue": lambda weight: weight.new_ones(128, 128) @ weight.T * weight.view(128, 256),
    "saved": saved_and_loaded,
    "copied": copy.deepcopy,
    "written": lambda weight: weight.add_(1).clone(),
    "written through a view": lambda weight: weight.data[3].zero_().clone(),
    "loaded": lambda weight: weight.copy_(whole_numbers(256, 128).flip(0)).clone(),
}


@pytest.mark.parametrize("use", USES_OF_A_WEIGHT)
def test_any_other_use_sees_plain_values(use):
    def scenario(device):
        weight = whole_numbers(256, 128).to(device)
        before = serve(F.linear, weight, (20, 128))
        used = to_host(USES_OF_A_WEIGHT[use](weight)).to(device)
        return before, used, serve(F.linear, weight, (20, 128)), weight

    assert packings_in(scenario) == 2


def test_a_weight_that_changes_at_every_step_is_not_packed():
    def step(x, weight):
        result = F.linear(x, weight)
        weight.neg_()
        return result

    assert packings_in(lambda device: serve(step, whole_numbers(256, 128).to(device), (20, 128), 3 * USES)) == 0


@pytest.mark.parametrize("depth", [90, 401, 1500, 5000])
@pytest.mark.parametrize("rows", [2, 20, 500])
@pytest.mark.parametrize("function", [F.linear, torch.mm], ids=["adjacent terms", "adjacent columns"])
def test_packing_changes_no_bits(function, rows, depth, threads):
    weight = normal_numbers(*((320, depth) if function is F.linear else (depth, 320))).to(DEVICE)
    x = normal_numbers(rows, depth).to(DEVICE)
    plain = function(x, weight).cpu()
    with counting() as counts:
        serve(function, weight, (20, depth))
    assert counts["weights_packed"] == 1
    assert torch.equal(function(x, weight).cpu(), plain)


def test_threads_multiply_while_others_unpack():
    def scenario(device):
        weight = whole_numbers(256, 512).to(device)
        serve(F.linear, weight, (20, 512))

        def work(number):
            return serve(F.linear, weight, (20, 512), 20 + number), to_host(weight).to(device)

        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(work, range(16)))

    assert packings_in(scenario) >= 1


def test_it_passes_the_checks():
    weight = whole_numbers(256, 128).to(DEVICE)
    serve(F.linear, weight, (20, 128))
    with checking(), counting() as counts:
        serve(lambda x, w: F.linear(x, w) + 1, weight, (20, 128))
    assert counts["checks_passed"] > 0
    assert counts["checks_failed"] == 0


def test_packing_leaves_no_second_copy():
    script = """
import resource, torch, torch_braid
weights = [torch.ones(2048, 1024, device="braid") for _ in range(32)]
x = torch.ones(8, 1024, device="braid")
def peak_mib(steps):
    for _ in range(steps):
        sum((x @ weight.T).amax() for weight in weights).item()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
before = peak_mib(4)
print(peak_mib(8) - before, torch.braid.stats()["weights_packed"])
"""
    growth, packed = map(int, output_of(run_python("-c", script)).split())
    assert packed == 32
    assert growth < 256 / 4
