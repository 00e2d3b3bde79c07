"""torch.compile on braid tensors."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_holds
from support.counters import counting
from support.fresh_process import output_of, run_source
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.braid_only


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="braid", **options)


def random(*size):
    return torch.randn(size).to("braid")


def assert_runs_as_programs(call):
    with counting() as counts:
        result = call()
    assert counts["ops_recorded"] == counts["ops_immediate"] == 0
    assert counts["ops_fused"] > 0
    return result


@pytest.mark.parametrize("options", [{"backend": "braid"}, {}, {"mode": "reduce-overhead"}])
def test_inference(options):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.LayerNorm(4)).to("braid"), random(2, 3)
    fast = torch.compile(model, fullgraph=True, **options)
    with torch.no_grad():
        fast(random(2, 3))
        model[0].weight.mul_(2)
        torch.testing.assert_close(assert_runs_as_programs(lambda: fast(x)), model(x))


def test_other_devices_still_go_to_inductor(monkeypatch):
    graphs = []
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda graph, *_, **__: graphs.append(graph) or graph)
    assert torch.compile(lambda x: x + 1)(torch.ones(1)).item() == 2
    assert len(graphs) == 1


def test_loading_braid_does_not_import_dynamo():
    assert output_of(run_source("import sys, torch_braid; print('torch._dynamo' in sys.modules)")) == "False"


def test_training_with_channels_last_and_batch_norm():
    layers = [nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)]
    ours = nn.Sequential(*layers).to("braid", memory_format=torch.channels_last)
    plain = copy.deepcopy(ours)
    fast = compiled(ours, fullgraph=True)
    for step in range(3):
        x, gradient = random(4, 2, 3, 3).contiguous(memory_format=torch.channels_last), random(4, 2)
        for model in (ours, plain):
            model.zero_grad()
        plain(x).backward(gradient)
        if step == 0:
            fast(x).backward(gradient)
        else:
            assert_runs_as_programs(lambda x=x, gradient=gradient: fast(x).backward(gradient))
        for model in (ours, plain):
            torch.optim.SGD(model.parameters(), lr=0.1).step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)


def test_the_strides_of_a_convolution_are_predicted():
    def function(x, weight):
        y = F.conv2d(x, weight)
        return y.permute(0, 2, 3, 1).view(2, -1), y.contiguous()

    x, weight = random(2, 2, 3, 3).contiguous(memory_format=torch.channels_last), random(3, 2, 2, 2).requires_grad_()
    torch.testing.assert_close(compiled(function)(x, weight), function(x, weight), check_stride=True)


@pytest.mark.parametrize("trains", [False, True])
def test_dynamic_sizes(trains):
    def function(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True).flatten(1) * x.shape[2], x.shape[2] + 1

    fast = compiled(function, dynamic=True, fullgraph=True)
    graphs_before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    for length in (5, 6, 7) * 2:
        x = random(2, 3, length, 8).requires_grad_(trains)
        actual, expected = fast(x), function(x)
        torch.testing.assert_close(actual, expected)
        if trains:
            torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y, _ in (actual, expected)))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs_before + 1
    torch.testing.assert_close(assert_runs_as_programs(lambda: fast(x)), expected)


def test_numbers_that_change():
    fast = compiled(lambda x, n, scale, shift: (x + n) * scale + shift)
    x, shift = torch.ones(1, device="braid"), torch.zeros(())
    for n, scale, value in [(1, 0.5, 0), (2, 1.5, 1), (3, 2.5, 1), (3, 3.5, 1), (3, 3.5, 2)] * 3:
        assert_holds(fast(x, n, scale, shift.fill_(value)), [(1 + n) * scale + value])
    assert_runs_as_programs(lambda: fast(x, 3, 3.5, shift))


def test_writes_to_inputs_that_may_overlap():
    def function(a, b):
        a.add_(1)
        return a * b, a[:1]

    fast = compiled(function)
    for first, second in [(0, 2), (2, 0), (0, 1), (1, 0), (0, 2)] * 2:
        ours, plain = (torch.arange(4.0, device="braid") for _ in range(2))
        actual = fast(ours[first : first + 2], ours[second : second + 2])
        expected = function(plain[first : first + 2], plain[second : second + 2])
        for _, alias in (actual, expected):
            alias.fill_(9)
        torch.testing.assert_close((actual, ours), (expected, plain))


@pytest.mark.needs_values
def test_graph_breaks_and_sizes_from_data():
    def function(x):
        y = x[x > 0] * 2
        return y + 1 if y.sum() > 5 else y - 1

    for settings in ({}, {"capture_dynamic_output_shape_ops": True}):
        torch.compiler.reset()
        with torch._dynamo.config.patch(settings):
            fast = compiled(function)
            for values, expected in [([1, -1], [1]), ([-1, 3], [7]), ([1, 2], [3, 5])] * 2:
                assert_holds(fast(torch.tensor(values, dtype=torch.float32, device="braid")), expected)


@pytest.mark.needs_values
def test_a_custom_op_runs_at_every_call():
    calls = []

    @torch.library.custom_op("braid_compile_test::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return x + len(calls)

    count.register_fake(torch.empty_like)
    fast = compiled(lambda x: count(x) * 2, fullgraph=True)
    assert [fast(torch.zeros(1, device="braid")).item() for _ in range(3)] == [2, 4, 6]


@pytest.mark.parametrize(
    "dropout", [F.dropout, lambda x: checkpoint(lambda y: F.dropout(y).abs(), x, use_reentrant=False)]
)
def test_dropout_draws_anew_and_backward_uses_the_same_mask(dropout):
    fast = compiled(lambda x: dropout(x), fullgraph=True)
    x = torch.ones(64, device="braid", requires_grad=True)
    results = [fast(x) for _ in range(3)]
    for result in results:
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], result)
    assert not torch.equal(results[1], results[2])


@pytest.mark.parametrize("trains", [False, True])
def test_autocast(trains):
    model, x = nn.Linear(3, 2).to("braid"), random(4, 3)
    fast = compiled(model)
    for enabled in (True, False) * 2:
        with torch.set_grad_enabled(trains), torch.autocast("braid", dtype=torch.bfloat16, enabled=enabled):
            torch.testing.assert_close(fast(x), model(x))
        model.weight.data.add_(1)


def test_a_compiled_function_inside_a_trace():
    fast = compiled(lambda x: x * 2)
    x = torch.ones(2, device="braid")
    programs = [torch.braid.trace(lambda x: fast(x) + 1, x)]
    with torch.no_grad():
        fast(x)
    programs.append(torch.braid.trace(lambda x: fast(x) + 1, x))
    for program in programs:
        assert_holds(program(x + 1), [5, 5])


def test_options_are_refused():
    with pytest.raises(Exception, match="takes no options"):
        compiled(lambda x: x + 1, options={"max_autotune": True})(random(1))
