"""Plans that recur on a GPU run as CUDA graphs, with the numbers that they give uncaptured.

Without a GPU these run on its stand-in.
"""

import pytest
import torch
import torch.nn.functional as F
from support import null_cuda
from support.compare import assert_holds
from support.counters import counting
from support.data import integers
from support.device import DEVICE, TARGET, on_a_gpu
from torch import nn

pytestmark = pytest.mark.braid_only
CLOSE = {"rtol": 1e-4, "atol": 1e-3}


@pytest.fixture(autouse=True)
def gpu():
    with on_a_gpu():
        yield


def layers(x, weight, scale):
    return ((x * scale).tanh() @ weight).relu() @ weight + scale


def operands(device):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(32, 32, generator=generator).to(device) for _ in range(2)]


def test_changing_scalars_reach_a_captured_graph():
    ours, eagers = operands(DEVICE), operands(TARGET)
    with counting() as counts:
        for step in range(30):
            torch.testing.assert_close(layers(*ours, step / 7).cpu(), layers(*eagers, step / 7).cpu(), **CLOSE)
    assert counts["cuda_graphs_replayed"] >= 25
    assert counts["cuda_graphs_captured"] <= 2


def test_results_that_are_kept_are_never_overwritten_and_end_up_staged():
    ours, eagers, kept = operands(DEVICE), operands(TARGET), []
    with counting() as counts:
        for step in range(200):
            kept.append(layers(*ours, step / 50))
            torch.braid.synchronize()
    assert counts["cuda_graphs_replayed"] >= 50
    assert counts["cuda_graphs_captured"] <= 4
    for step, result in enumerate(kept):
        torch.testing.assert_close(result.cpu(), layers(*eagers, step / 50).cpu(), **CLOSE)


def test_replayed_dropout_draws_what_eager_draws():
    def run(device):
        x, weight = operands(device)
        torch.manual_seed(3)
        dropped = (torch.nn.functional.dropout(x @ weight, 0.5) * torch.rand(32, device=device) for _ in range(20))
        return [result.cpu() for result in dropped]

    with counting() as counts:
        actual = run(DEVICE)
    assert counts["cuda_graphs_replayed"] >= 8
    torch.testing.assert_close(actual, run(TARGET), **CLOSE)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pooling_and_convolutions_write_where_a_graph_wants_their_results(layout):
    def windows(x, weight):
        features = F.conv2d(x, weight, weight[:, 0, 0, 0].clone(), padding=1)
        larger = (F.interpolate(features, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear"))
        return features, *F.max_pool2d(features, 2, return_indices=True), F.avg_pool2d(features, 2), *larger

    def inputs(device):
        return [
            integers("cpu", 5, *sizes).float().to(device, memory_format=layout)
            for sizes in ((2, 8, 6, 6), (8, 8, 3, 3))
        ]

    ours, expected = inputs(DEVICE), [result.cpu() for result in windows(*inputs(TARGET))]
    with counting() as counts:
        for _ in range(8):
            torch.testing.assert_close([result.cpu() for result in windows(*ours)], expected, **CLOSE)
    assert counts["cuda_graphs_replayed"] > 0
    if null_cuda.IS_LOADED:
        with null_cuda.counting() as calls:
            results = windows(*ours)
            torch.braid.synchronize()
        assert (len(results), calls["graph_launches"], calls["copied_bytes_d2d"]) == (6, 1, 0)


def test_an_op_that_cannot_be_captured_splits_the_plan():
    ours, eagers = operands(DEVICE), operands(TARGET)

    def split(x, weight):
        return layers(layers(x, weight, 0.5).sort(0).values, weight, 0.01).cpu()

    with counting() as counts:
        for _ in range(12):
            torch.testing.assert_close(split(*ours), split(*eagers), **CLOSE)
    assert counts["cuda_graphs_replayed"] >= 10


@pytest.mark.parametrize("width", [32, 16])
def test_slices_that_move_through_a_tensor_share_their_graphs(width):
    def run(device):
        rows = torch.randn(2400, width, generator=torch.Generator().manual_seed(1)).to(device)
        weight, history = operands(device)[1][:width, :width], torch.full((600, 64), 7.0, device=device)
        for step in range(600):
            history[step, 1:5] = layers(rows[4 * step : 4 * step + 4], weight, 0.5).sum(1)
            torch.braid.synchronize()
        return history.cpu()

    with counting() as counts:
        actual = run(DEVICE)
    torch.testing.assert_close(actual, run(TARGET), **CLOSE)
    assert counts["cuda_graphs_replayed"] >= 450
    assert counts["cuda_graphs_captured"] <= 4


def test_sizes_that_never_recur_capture_nothing():
    (x, weight), (eager_x, eager_weight) = operands(DEVICE), operands(TARGET)
    with counting() as counts:
        for rows in range(2, 32):
            torch.testing.assert_close(
                layers(x[:rows], weight, 0.5).cpu(), layers(eager_x[:rows], eager_weight, 0.5).cpu(), **CLOSE
            )
    assert counts["ops_fused"] > 0
    assert counts["cuda_graphs_captured"] == 0


def decode(device, tokens, first_length=1):
    """Yields the state of a decoder with six layers after each token."""
    (x, weight), heads = operands(device), 2
    x, weight = x[:1], weight / 6
    caches = [[x.view(1, heads, 1, -1).repeat(1, 1, first_length, 1)] * 2 for _ in range(6)]
    for _ in range(tokens):
        for cache in caches:
            query, key, value = ((x @ weight + k).tanh().view(1, heads, 1, -1) for k in range(3))
            cache[:] = torch.cat([cache[0], key], 2), torch.cat([cache[1], value], 2)
            x = x + layers(F.scaled_dot_product_attention(query, *cache).view(1, -1), weight, 0.5)
            x = F.layer_norm(x, x.shape[1:])
        yield x.cpu()


def test_the_steps_around_a_growing_cache_are_replayed():
    steps = decode(DEVICE, 100)
    states = [next(steps) for _ in range(60)]
    with counting() as counts:
        states += steps
    torch.testing.assert_close(states, list(decode(TARGET, 100)), **CLOSE)
    assert counts["cuda_graphs_replayed"] >= 40 * 6
    assert counts["cuda_graphs_captured"] == 0


def test_a_long_cache_grows_in_place(cuda_codegen):
    positions_in_8_mib = 1 << 16
    with counting() as counts:
        states = list(decode(DEVICE, 6, positions_in_8_mib))
    torch.testing.assert_close(states, list(decode(TARGET, 6, positions_in_8_mib)), **CLOSE)
    assert counts["appends_in_place"] >= 3 * 8


def test_a_builtin_with_another_number_gets_another_graph():
    def run(device):
        x, weight = operands(device)
        return [torch.addmm(x, layers(x, weight, 0.5), weight, alpha=step % 3).cpu() for step in range(30)]

    with counting() as counts:
        actual = run(DEVICE)
    torch.testing.assert_close(actual, run(TARGET), rtol=1e-4, atol=1e-2)
    assert counts["cuda_graphs_replayed"] >= 20


def test_a_long_training_step_replays_in_segments():
    def train(device, steps):
        torch.manual_seed(0)
        blocks = [layer for _ in range(40) for layer in (nn.Linear(8, 8), nn.Tanh(), nn.LayerNorm(8))]
        model, x = nn.Sequential(*blocks).double().to(device), torch.randn(4, 8).double().to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 1e-5 / (1 + step)
            optimizer.zero_grad()
            loss = (model(x) - x).square().mean()
            loss.backward()
            optimizer.step()
            yield loss.item()

    steps = train(DEVICE, 20)
    losses = [next(steps) for _ in range(16)]
    before = torch.braid.stats()  # counting() would flush, and so move the cuts
    losses += steps
    counts = {name: total - before[name] for name, total in torch.braid.stats().items()}
    torch.testing.assert_close(losses, list(train("cpu", 20)), rtol=1e-6, atol=0)
    assert counts["graphs_run"] >= 4 * 5
    # Backward's last segment and the optimizer may have too few launches to gain from a graph.
    assert counts["cuda_graphs_replayed"] >= counts["graphs_run"] - 4 * 2
    assert counts["cuda_graphs_captured"] == 0


@pytest.mark.parametrize("habit", ["keeps its gradients", "copies its batches", "sums its losses"])
def test_loops_that_hold_the_last_step_soon_replay_every_step(habit):
    def train(device):
        torch.manual_seed(0)
        model = nn.Sequential(*[layer for _ in range(12) for layer in (nn.Linear(8, 8), nn.Tanh())]).to(device)
        optimizer, batches, total = torch.optim.SGD(model.parameters(), 0.1), torch.randn(30, 4, 8), 0.0
        x = batches[0].to(device)
        for batch in batches:
            if habit == "copies its batches":
                x = batch.to(device)
            if habit != "keeps its gradients":
                optimizer.zero_grad()
            out = model(x)
            loss = (out - x).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total = total + loss.detach() if habit == "sums its losses" else loss
            yield total.item()

    steps = train(DEVICE)
    losses = [next(steps) for _ in range(10)]
    before = torch.braid.stats()
    losses += steps
    counts = {name: total - before[name] for name, total in torch.braid.stats().items()}
    torch.testing.assert_close(losses, list(train("cpu")), rtol=1e-4, atol=0)
    assert counts["graphs_run"] >= 20 * 2
    assert counts["cuda_graphs_replayed"] >= counts["graphs_run"] - 20  # the optimizer alone is too short for a graph


def test_emptying_the_cache_releases_graphs_and_they_come_back():
    ours, expected = operands(DEVICE), layers(*operands(TARGET), 0.5).cpu()
    for _ in range(2):
        torch.braid.empty_cache()
        with counting() as counts:
            for _ in range(6):
                torch.testing.assert_close(layers(*ours, 0.5).cpu(), expected, **CLOSE)
        assert counts["cuda_graphs_captured"] >= 1


@pytest.mark.cpu_target
def test_a_capture_that_fails_leaves_right_results_and_a_reason():
    ours, expected = operands(DEVICE), layers(*operands(TARGET), 0.5)
    torch.ops.braid_shim.fail_captures(True)
    try:
        with torch.braid.explain() as report:
            for _ in range(6):
                torch.testing.assert_close(layers(*ours, 0.5).cpu(), expected, **CLOSE)
    finally:
        torch.ops.braid_shim.fail_captures(False)
    assert "capturing its section failed: the stand-in was told to refuse" in str(report)


@pytest.mark.cpu_target
def test_memory_that_only_graphs_need_is_released_before_anything_fails(native_codegen):
    mebibyte = 1 << 20
    x, weight = torch.ones(3 * mebibyte // 32, 32, device=DEVICE), torch.eye(32, device=DEVICE)
    with counting() as counts:
        for _ in range(8):
            layers(x, weight, 0.5)[0, 0].item()
    assert counts["cuda_graphs_captured"] > 0
    torch.ops.braid_shim.limit_memory(4 * mebibyte)
    try:
        fits = torch.ones(14 * mebibyte, dtype=torch.int8, device=DEVICE) * 2
        assert fits[-1].item() == 2
        with pytest.raises(torch.OutOfMemoryError):
            too_large = fits.float()
            torch.braid.synchronize()
        with pytest.raises(torch.OutOfMemoryError):
            too_large[0].item()
        assert fits[0].item() == 2
    finally:
        torch.ops.braid_shim.limit_memory(-1)
    assert layers(x, weight, 0.5)[0, 0].item() == pytest.approx(0.9621, abs=1e-4)


def test_explain_names_the_op_that_cannot_be_captured():
    x, weight = operands(DEVICE)
    with torch.braid.explain() as report:
        for _ in range(6):
            layers(layers(x, weight, 0.5).sort(0).values, weight, 0.01).cpu()
    assert any("sort" in line and "not known to be safe in a CUDA graph" in line for line in str(report).splitlines())


def test_an_optimizer_takes_a_few_launches_for_all_parameters(cuda_codegen):
    parameters = [torch.nn.Parameter(torch.ones(100 + k, device=DEVICE)) for k in range(40)]
    optimizer = torch.optim.AdamW(parameters)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        with counting() as counts:
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
    assert counts["kernels_launched"] <= 6


@pytest.mark.cuda_target
def test_the_process_goes_on_after_running_out_of_memory():
    good = torch.ones(4, device=DEVICE) * 2
    with pytest.raises(torch.OutOfMemoryError):
        huge = torch.ones(1 << 40, device=DEVICE)
        torch.braid.synchronize()
    with pytest.raises(torch.OutOfMemoryError):
        huge[0].item()
    assert_holds(good + 1, [3] * 4)
