"""Wide values run in blocks, with eager's results. The codegens here count a few hundred bytes as wide."""

import pytest
import torch
from support.accuracy import assert_as_accurate_as_eager
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.data import noise
from support.device import DEVICE, checking, on_a_gpu, seed_generators
from support.explaining import fates_of_wide_values
from support.own_kernels import normal_numbers, whole_numbers, with_gradients
from torch.nn import functional as F

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("streaming_codegen")]

ROWS, COLUMNS = 45, 38


def attention(q, k, v, dropout=0.0):
    place = torch.arange(q.shape[-2], device=q.device)
    scores = (q @ k.mT - 0.1 * (place[:, None] - place)).masked_fill(place[:, None] < place, -torch.inf)
    return F.dropout(scores.softmax(-1), dropout) @ v


def places(count, device):
    return (torch.arange(count) * 7 % 5).to(device)


def pass_messages(x, weights):
    edges = places(len(weights), x.device)
    return torch.zeros_like(x).index_add_(0, edges.flip(0), x[edges] * weights)


# Each has the sizes of its inputs.
PROGRAMS = {
    "attention": (attention, [(2, ROWS, 3)] * 3),
    "neighbours": (lambda x, y: torch.cdist(x, y).topk(3, largest=False).values, [(ROWS, 3), (COLUMNS, 3)]),
    "distances_by_sums": (lambda x, y: torch.cdist(x, y, p=1).sort().values.cumsum(1)[:, 5] * 2, [(ROWS, 3), (20, 3)]),
    "kernel_sum": (lambda x, y: (x[:, None] - y).square().sum(-1).neg().exp() @ y, [(ROWS, 3), (COLUMNS, 3)]),
    "vocabulary": (lambda x, w: F.cross_entropy(x @ w.T, places(ROWS, x.device)), [(ROWS, 3), (COLUMNS, 3)]),
    "both_directions": (lambda x, y: ((s := x @ y.T).softmax(0) * s.softmax(1)) @ y, [(ROWS, 3), (COLUMNS, 3)]),
    "messages": (pass_messages, [(5, 8), (200, 1)]),
}


def on(device, inputs):
    return [tensor.to(device, copy=True) for tensor in inputs]


def explained(function, inputs):
    function(*on(DEVICE, inputs))
    with torch.braid.explain() as report:
        results = function(*on(DEVICE, inputs))  # noqa: F841
    return report


def peak_of(report):
    return max(plan.peak_bytes for plan in report._findings().plans)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_and_its_gradients_are_streamed(name):
    function, sizes = PROGRAMS[name]
    inputs = [normal_numbers(*size) + k for k, size in enumerate(sizes)]
    differentiated = with_gradients(function, lambda *sizes: torch.ones(sizes))
    assert_matches_eager(lambda device: differentiated(*on(device, inputs)), tolerance=1e-3, backward=True)
    (plan,) = explained(differentiated, inputs)._findings().plans
    assert plan.peak_bytes < plan.peak_bytes_as_recorded / 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sums_across_many_blocks_are_as_accurate_as_eagers(dtype):
    def scenario(device, cast):
        x, y = (cast(noise("cpu", rows, 4).abs()).to(device) for rows in (1500, 40))
        wide = (x @ y.T).tanh()
        return {"sum": wide.sum(0), "product": wide.T @ x, "mean": wide.mean()}

    with counting() as counts:
        assert_as_accurate_as_eager(scenario, dtype)
    assert counts["blocks_streamed"] > 100


@pytest.mark.needs_values
def test_a_value_that_is_computed_again_has_the_same_bits():
    x, y = on(DEVICE, [normal_numbers(ROWS, 3), normal_numbers(COLUMNS, 3)])
    for _ in range(2):
        with counting() as counts:
            wide = (x @ y.T).softmax(1)
            matches = (wide == wide.amax(0)).sum(0), (wide == wide.max()).sum()
            del wide
    assert counts["blocks_streamed"] > 0
    assert (to_host(matches[0]).tolist(), matches[1].item()) == ([1] * COLUMNS, 1)


def test_a_wide_tensor_that_the_user_holds_is_whole():
    def function(x, y):
        scores = x @ y.T
        return scores, scores.softmax(1) @ y

    inputs = [normal_numbers(ROWS, 3), normal_numbers(COLUMNS, 3)]
    assert_matches_eager(lambda device: function(*on(device, inputs)), tolerance=1e-5)
    assert fates_of_wide_values(explained(function, inputs))["mm"].startswith("whole: a tensor still refers")


def test_an_op_that_cannot_be_cut_is_named():
    report = explained(lambda x: (x @ x.T).nansum(1), [normal_numbers(ROWS, 3)])
    assert fates_of_wide_values(report)["mm"] == "whole: aten::nansum needs all of it at once"


def test_a_narrow_value_does_not_keep_a_wider_one_whole():
    report = explained(lambda x, y: (x @ F.normalize(y).T).topk(2).values, [noise("cpu", n, 2) for n in (ROWS, 90)])
    assert fates_of_wide_values(report)["mm"].startswith("streamed")


def layers_of_attention(x, weight, layers, dropout):
    for _ in range(layers):
        x = x + attention(x @ weight, x, x, dropout).tanh()
    return x


@pytest.mark.cpu_target
def test_each_layer_of_a_network_computes_its_scores_again_and_keeps_its_dropout():
    def step(x, weight, layers=3):
        seed_generators(x.device.type, 0)
        return with_gradients(lambda *given: layers_of_attention(*given, layers, dropout=0.2))(x, weight)

    inputs = [normal_numbers(96, 2) / 2, normal_numbers(2, 2)]
    assert_matches_eager(lambda device: step(*on(device, inputs)), tolerance=1e-3, backward=True)
    (plan,) = explained(step, inputs)._findings().plans
    assert plan.peak_bytes < plan.peak_bytes_as_recorded / 3


def test_a_gpus_dropout_keeps_only_its_mask_for_backward():
    def network(x):
        for _ in range(6):
            x = torch.native_dropout((x @ x.T).softmax(1), 0.25, True)[0] @ x
        return x

    def step(x):
        seed_generators(x.device.type, 0)
        return with_gradients(network)(x)

    with on_a_gpu("cuda-in-blocks" if torch.braid.target() == "cuda" else "interp-in-blocks"):
        if torch.braid.target() == "cpu":
            assert_matches_eager(lambda device: step(normal_numbers(96, 2).double().to(device)), tolerance=1e-6)
        (plan,) = explained(step, [normal_numbers(96, 2)])._findings().plans
    assert plan.peak_bytes < plan.peak_bytes_as_recorded / 3


SCATTERS = {
    "index_add": lambda x, index, rows: x.index_add(0, index, rows, alpha=2),
    "index_add_in_place": lambda x, index, rows: x.clone().index_add_(0, index, rows),
    "index_put_in_place": lambda x, index, rows: x.clone().index_put_((index,), rows, accumulate=True),
    "scatter_add": lambda x, index, rows: x.scatter_add(0, index[:, None].expand_as(rows), rows),
    "index_put": lambda x, index, rows: x.index_put((index,), rows, accumulate=True),
    **{
        f"{kind}, {includes}": lambda x, index, rows, kind=kind, includes=includes: x.scatter_reduce(
            0, index[:, None].expand_as(rows), rows, kind, include_self=includes
        )
        for kind in ("sum", "mean", "amax", "amin", "prod")
        for includes in (False, True)
    },
}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_takes_its_source_in_blocks(name):
    """Two rows of the destination get nothing."""

    def function(x, weights):
        index = places(len(weights), x.device)
        return SCATTERS[name](x, index, (x[index.flip(0)] * weights).sign())

    inputs = [whole_numbers(7, 6), whole_numbers(150, 1) + 0.5]
    assert_matches_eager(lambda device: function(*on(device, inputs)), tolerance=1e-6)
    assert peak_of(explained(function, inputs)) < 150 * 6 * 4


@pytest.mark.cpu_target
def test_a_bad_index_in_a_late_block_leaves_the_destination_as_eager_does():
    def scenario(device):
        total, x = torch.ones(5, 8, device=device), noise(device, 200, 1)
        for last in (4, 4, 5):
            index = torch.cat([places(199, "cpu"), torch.tensor([last])]).to(device)
            with pytest.raises(RuntimeError, match="index 5") if last == 5 else counting():
                total.index_add_(0, index, x * torch.arange(8, device=device))
        return total

    with counting() as counts:
        assert_matches_eager(scenario, 1e-4)
    assert counts["blocks_streamed"] > 0


def test_new_sizes_stop_compiling():
    def run(rows):
        assert_matches_eager(lambda device: attention(*on(device, [normal_numbers(rows, 3)] * 3)), tolerance=1e-4)

    for rows in range(40, 60):
        run(rows)
    with counting() as counts:
        for rows in (*range(40, 60), 61, 62):
            run(rows)
    assert counts["graphs_lowered"] == 0 < counts["blocks_streamed"]


@pytest.mark.cpu_target
def test_a_streamed_plan_passes_the_check():
    inputs = on(DEVICE, [normal_numbers(2, ROWS, 3)] * 3)
    attention(*inputs).cpu()
    with checking(), counting() as counts:
        attention(*inputs).cpu()
    assert counts["checks_failed"] == 0 < min(counts["checks_passed"], counts["blocks_streamed"])
