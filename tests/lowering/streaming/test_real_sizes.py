"""Streaming with the costs that users get, from the first step of a fresh process."""

import json

import pytest
import torch
from benchmark.weight_formats import FORMATS
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.data import noise
from support.device import DEVICE
from support.explaining import page_of, table
from support.fresh_process import output_of, run_source
from torch.nn import functional as F

pytestmark = pytest.mark.braid_only

MIB = 2**20
# Eager holds three values of 256 MiB at once.
FIRST_STEPS = """
    import json, resource, sys, torch, torch_braid

    def peak_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    def step(x, rows):
        x = x.detach().requires_grad_()
        loss = ((x[:rows] @ x.T).softmax(1) @ x).square().sum()
        loss.backward()
        return [loss.item(), x.grad.norm().item()]

    x = torch.randn(8192, 4, generator=torch.Generator().manual_seed(0))
    step(x, 8)  # PyTorch loads modules for its first backward
    before = peak_mib()
    values = step(x.to("braid"), 8192)
    print(json.dumps({"grown": peak_mib() - before, "values": values, "eager": step(x, 8192), **torch.braid.stats()}))
"""


@pytest.mark.cpu_target
def test_the_first_step_is_streamed_with_no_compiler(tmp_path):
    variables = {"BRAID_COMPILE": "background", "BRAID_CODEGEN": "cpu", "BRAID_CACHE_DIR": str(tmp_path)}
    process = run_source(FIRST_STEPS, CXX=str(tmp_path / "missing"), **variables)
    found = json.loads(output_of(process))
    assert found["kernels_interpreted"] > 0
    assert found["grown"] < 128 and found["blocks_streamed"] > 0
    assert found["values"] == pytest.approx(found["eager"], rel=1e-4)


def test_a_step_that_is_longer_than_a_trace_keeps_no_scores_for_backward(native_codegen):
    """On a GPU it is many segments long, too."""
    rows = 16384 if torch.braid.target() == "cuda" else 2304
    x = noise(DEVICE, rows, 4).requires_grad_()

    def step():
        y = (x @ x.T).softmax(1) @ x
        for _ in range(1100):
            y = y.flip(1).cumsum(1)[:, -1:].expand(-1, 4) / 4
        return torch.autograd.grad(y.sum(), x)

    with torch.braid.explain() as report:
        gradient = step()  # noqa: F841
    scores = [value for plan in report._findings().plans for value in plan.wide_values if value.bytes == rows**2 * 4]
    assert scores and not any(value.why_whole for value in scores)


@pytest.mark.cpu_target
@pytest.mark.parametrize(
    "program",
    [lambda a, b: sum(c @ b for c in a), lambda a, b: torch.stack([(c @ b)[-1].clone() for c in a])],
    ids=["running_sum", "last_rows"],
)
def test_a_loop_does_not_keep_every_large_temporary(native_codegen, program):
    a, b = noise(DEVICE, 20, 1024, 8), noise(DEVICE, 8, 1024)
    with torch.braid.explain() as report:
        result = program(a, b)  # noqa: F841
    assert max(plan.peak_bytes for plan in report._findings().plans) < 3.3 * 4 * MIB


@pytest.mark.cpu_target
@pytest.mark.parametrize(
    "nearest",
    [lambda distances: distances.topk(8, largest=False).values, lambda distances: distances.min(1).values],
    ids=["topk", "min"],
)
def test_an_operand_that_is_wide_itself_does_not_keep_the_distances_whole(native_codegen, nearest):
    queries, points = 400, 126_000

    def gradients(device):
        x, y = (noise(device, queries, 32) + 1).requires_grad_(), noise(device, points, 32).requires_grad_()
        return torch.autograd.grad(nearest(torch.cdist(x, y)).sum(), (x, y))

    with torch.braid.explain() as report:
        assert_matches_eager(gradients, tolerance=1e-3, backward=True)
    assert max(plan.peak_bytes for plan in report._findings().plans) < queries * points * 4 * 0.75


@pytest.mark.cpu_target
def test_a_process_streams_its_first_scatter_into_wide_zeros():
    source = """
        import torch, torch_braid

        x = torch.randn(4096, 4).to("braid").requires_grad_()
        with torch.braid.explain() as report:
            (x @ x.T).topk(2).values.sum().backward()
        print(max(plan.peak_bytes for plan in report._findings().plans))
    """
    assert int(output_of(run_source(source, BRAID_CODEGEN="cpu"))) < 16 * MIB


@pytest.mark.cpu_target
def test_ops_in_place_on_a_new_tensor_take_no_second_buffer(native_codegen):
    a = noise(DEVICE, 1024, 8)
    with torch.braid.explain() as report:
        result = (a @ a.T).mul_(0.1).exp_()  # noqa: F841
    assert table(report, "Graphs")[0]["peak"] == "4.2 MB"


@pytest.mark.cpu_target
def test_cheap_activations_are_computed_again_in_a_graph_that_peaks_high(native_codegen):
    def gradient(device):
        x, weight = noise(device, 16384, 128), (noise(device, 128, 128) / 16).requires_grad_()
        for _ in range(36):
            x = F.silu(x @ weight) * 1.5
        return torch.autograd.grad(x.square().mean(), weight)

    with torch.braid.explain() as report:
        assert_matches_eager(gradient, tolerance=1e-4, backward=True)
    plan = report._findings().plans[0]
    assert plan.peak_bytes < 0.6 * plan.peak_bytes_as_recorded


@pytest.mark.cpu_target
def test_a_streamed_scatter_has_eagers_bits_with_any_number_of_threads(native_codegen):
    def messages(device):
        x, weights = noise(device, 1000, 64), noise(device, 100_000, 1)
        source, sink = torch.randint(1000, (2, 100_000), generator=torch.Generator().manual_seed(0)).to(device)
        return torch.zeros_like(x).index_add_(0, sink, x[source] * weights)

    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            with counting() as counts:
                ours = to_host(messages(DEVICE))
            assert counts["blocks_streamed"] > 0
            assert torch.equal(ours, messages("cpu"))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.cpu_target
def test_explain_shows_the_peak_and_the_blocks_and_counts_each_product_once(native_codegen, tmp_path):
    x = noise(DEVICE, 3001, 16)
    with torch.braid.explain() as report:
        result = (x @ x.T).softmax(1).T @ x  # noqa: F841
    (plan,) = report._findings().plans
    assert plan.peak_bytes < 8 * MIB < 2 * 3001**2 * 4 <= plan.peak_bytes_as_recorded
    row = table(report, "Wide values")[0]
    assert (row["size"], row["value"]) == ("36.0 MB", "float32[3001, 3001]") and row["it is"].startswith("streamed in")
    assert sum(work.operations for step in plan.steps for work in step.work) == pytest.approx(2 * 2 * 3001**2 * 16)
    assert "where its ops one by one would hold 72.0 MB" in page_of(report, tmp_path).text


@pytest.mark.cuda_target
@pytest.mark.parametrize("name", ["int8", "nibbles_in_halves", "codebook"])
@pytest.mark.parametrize(("rows", "outputs"), [(16, 151_936), (4096, 151_936), (512, 50_257)])
@pytest.mark.parametrize("is_backward", [False, True])
def test_a_large_quantized_weight_reaches_the_library_in_blocks(name, rows, outputs, is_backward):
    inputs = 4096
    with torch.device(DEVICE):
        tensors, weight_of = FORMATS[name](outputs, inputs, 32, torch.bfloat16)
        x = torch.zeros(rows, outputs if is_backward else inputs, dtype=torch.bfloat16)
    for _ in range(2):
        torch.braid.synchronize()
        torch.braid.reset_peak_memory_stats()
        with counting() as counts:
            result = x @ weight_of(*tensors) if is_backward else F.linear(x, weight_of(*tensors))
        beside_tensors = torch.braid.max_memory_allocated() - torch.braid.memory_allocated()
        del result
    assert counts["blocks_streamed"] > 1
    assert beside_tensors < outputs * inputs * x.element_size() / 2
