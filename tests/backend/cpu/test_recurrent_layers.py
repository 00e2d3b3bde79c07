"""LSTMs, GRUs and plain RNNs run a layer at a time, whatever the length of the sequence."""

import copy
import random

import pytest
import torch
from support.compare import assert_matches_eager, to_host
from support.counters import counting
from support.device import DEVICE, seed_generators, synchronize
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.filterwarnings("ignore:LSTM with projections")]

KINDS = {
    "lstm": nn.LSTM,
    "projected": lambda inputs, width, *more, **options: nn.LSTM(inputs, width + 3, *more, proj_size=width, **options),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
TOLERANCE = 1e-4


def make(kind, *sizes, **options):
    torch.manual_seed(0)
    return KINDS[kind](*sizes, **options)


def on(device, layer):
    return copy.deepcopy(layer).to(device)


def results_of(layer, *arguments):
    output, states = layer(*arguments)
    return [output.data if isinstance(output, PackedSequence) else output, *tree_leaves(states)]


def loss_of(results):
    return sum((result * normal_numbers(*result.shape).to(result)).sum() for result in results)


def sweeps_in(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return sum(event.name.startswith("braid::sweep") for event in profile.events())


@each_kind
@pytest.mark.parametrize("seed", range(8))
def test_random_layers(kind, seed, threads):
    draw = random.Random(f"{kind} {seed}")
    steps, batch, width = draw.choice([1, 3, 7, 20]), draw.choice([1, 2, 5, 33]), draw.choice([1, 7, 16, 70, 130])
    options = {name: draw.random() < 0.5 for name in ("bias", "batch_first", "bidirectional")}
    layers = draw.choice([1, 2, 3])
    layer = make(kind, 5, width, layers, dropout=0.3 if layers == 3 else 0, **options)
    data = normal_numbers(*((batch, steps) if layer.batch_first else (steps, batch)), 5)
    lengths = [draw.randint(1, steps) for _ in range(batch)] if draw.random() < 0.5 else None
    given_states = [torch.randn_like(state) for state in results_of(layer, data)[1:]]

    def scenario(device):
        own = on(device, layer)
        x, *states = (tensor.to(device, copy=True).requires_grad_() for tensor in (data, *given_states))
        sequence = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False) if lengths else x
        arguments = sequence, tuple(states) if len(states) == 2 else states[0]
        seed_generators(device, 1)
        results = results_of(own, *arguments)
        gradients = torch.autograd.grad(loss_of(results), [x, *states, *own.parameters()])
        with torch.inference_mode():
            return results, [gradient.contiguous() for gradient in gradients], results_of(own.eval(), *arguments)

    assert sweeps_in(lambda: assert_matches_eager(scenario, TOLERANCE)) == 3 * layers * (1 + layer.bidirectional)


# Threads take sequences of their own in the first, and share each step in the second. The third has sums in parts.
@pytest.mark.parametrize(("batch", "width"), [(100, 48), (2, 400), (110, 260)])
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_as_accurate_as_eager(kind, batch, width, threads):
    layer, data = make(kind, 32, width), normal_numbers(12, batch, 32)

    def run(own, x):
        results = results_of(own, x)
        return [*results, *torch.autograd.grad(loss_of(results), own.parameters())]

    exact = run(on("cpu", layer).double(), data.double())
    for ours, eagers, truth in zip(run(on(DEVICE, layer), data.to(DEVICE)), run(layer, data), exact, strict=True):
        assert (to_host(ours) - truth).norm() <= 2 * (eagers - truth).norm()


@pytest.mark.parametrize("autocasts", [False, True])
def test_a_bfloat16_lstm_runs_whole_and_is_as_accurate_as_eager(autocasts):
    layer, data = make("lstm", 16, 48, 2, bidirectional=True).bfloat16(), normal_numbers(20, 5, 16).bfloat16()

    def run(device, dtype):
        own = on(device, layer).to(dtype)
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.float32):
            results = results_of(own, data.to(device, dtype))
        return [*results, *torch.autograd.grad(loss_of(results), own.parameters())]

    dtype, ours = torch.float32 if autocasts else torch.bfloat16, []
    assert sweeps_in(lambda: ours.extend(run(DEVICE, dtype))) == 8
    for result, eagers, truth in zip(ours, run("cpu", torch.bfloat16), run("cpu", torch.float64), strict=True):
        assert (to_host(result) - truth).norm() <= (eagers - truth).norm()
    assert [result.dtype for result in ours] == [torch.bfloat16] * 3 + [dtype] * (len(ours) - 3)


@pytest.mark.parametrize(("steps", "trains", "sweeps"), [(7, True, 0), (8, True, 1), (8, False, 0), (16, False, 1)])
def test_a_bfloat16_lstm_is_widened_only_for_enough_steps(steps, trains, sweeps):
    layer = on(DEVICE, make("lstm", 4, 256)).bfloat16()
    with torch.set_grad_enabled(trains):
        assert sweeps_in(lambda: layer(normal_numbers(steps, 1, 4).to(DEVICE, torch.bfloat16))) == sweeps


@each_kind
def test_a_longer_sequence_records_no_more_ops(kind):
    layer = on(DEVICE, make(kind, 8, 16))

    def ops_for(steps):
        x = normal_numbers(steps, 8, 8).to(DEVICE)
        with counting() as counts:
            layer.zero_grad()
            layer(x)[0].sum().backward()
            synchronize()
        return counts["ops_recorded"] + counts["ops_immediate"]

    ops_for(10)
    assert ops_for(1000) == ops_for(10)


@each_kind
def test_gradients_of_gradients(kind):
    layer = make(kind, 4, 6, bidirectional=True)

    def scenario(device):
        own, x = on(device, layer), normal_numbers(5, 3, 4).to(device).requires_grad_()
        (slope,) = torch.autograd.grad(loss_of(results_of(own, x)), x, create_graph=True)
        second = torch.autograd.grad(slope.square().sum(), own.parameters(), materialize_grads=True)
        return [gradient.contiguous() for gradient in (slope, *second)]

    assert_matches_eager(scenario, TOLERANCE)


@pytest.mark.parametrize("create_graph", [False, True])
def test_one_tensor_for_both_states_and_a_layer_used_twice(create_graph):
    layer = make("lstm", 4, 4)

    def scenario(device):
        own, state = on(device, layer).requires_grad_(False), normal_numbers(1, 3, 4).to(device).requires_grad_()
        own.weight_hh_l0.requires_grad_()
        output = own(own(normal_numbers(7, 3, 4).to(device), (state, state))[0], (state, state))[0]
        gradients = torch.autograd.grad(loss_of([output]), [state, own.weight_hh_l0], create_graph=create_graph)
        return [gradient.contiguous() for gradient in gradients]

    assert_matches_eager(scenario, TOLERANCE)


def twice_through_one_graph(function, x):
    loss = loss_of([function(x.requires_grad_())])
    return torch.autograd.grad(loss, x, retain_graph=True)[0] + torch.autograd.grad(loss, x)[0]


def with_saved_tensors_on_the_host(function, x):
    with torch.autograd.graph.save_on_cpu():
        output = function(x.requires_grad_())
    return torch.autograd.grad(loss_of([output]), x)


def with_a_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


USES = {
    "retained graph": twice_through_one_graph,
    "hooks": with_saved_tensors_on_the_host,
    "forward mode": with_a_tangent,
    "output changed": lambda f, x: torch.autograd.grad(loss_of([f(x.requires_grad_()).mul_(2)]), x),
    "checkpoint": lambda f, x: torch.autograd.grad(checkpoint(f, x.requires_grad_(), use_reentrant=False).sum(), x),
    "batched gradients": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "torch.func": lambda f, x: torch.func.grad(lambda x: f(x).square().sum())(x),
    "no batch": lambda f, x: f(x[:, 0]),
    "empty batch": lambda f, x: f(x[:, :0]),
}


@pytest.mark.parametrize("use", USES)
def test_ways_to_differentiate(use):
    layer = make("gru", 3, 4)

    def scenario(device):
        own = on(device, layer)
        results = USES[use](lambda x: own(x)[0], normal_numbers(7, 2, 3).to(device))
        return [result.contiguous() for result in tree_leaves(results)]

    assert_matches_eager(scenario, TOLERANCE)


@pytest.mark.parametrize("kind", ["lstm", "gru", "tanh"])
def test_gates_saturate_and_a_nan_stays_in_its_sequence(kind):
    layer, data = make(kind, 1, 20), normal_numbers(8, 4, 1)
    data[2, 0], data[3, 1], data[4, 2] = 1e30, -1e30, torch.nan

    def scenario(device):
        with torch.backends.mkldnn.flags(enabled=False):
            return results_of(on(device, layer), data.to(device))

    assert_matches_eager(scenario, TOLERANCE)


def test_a_weight_that_changed_after_forward_is_reported():
    layer = on(DEVICE, make("gru", 3, 4))
    loss = layer(normal_numbers(7, 2, 3).to(DEVICE))[0].sum()
    with torch.no_grad():
        layer.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_sizes_that_do_not_fit_are_refused():
    weights = [torch.ones(12, 3, device=DEVICE), torch.ones(12, 5, device=DEVICE)]
    x, state = torch.ones(7, 2, 3, device=DEVICE), torch.ones(1, 2, 4, device=DEVICE)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.gru(x, state, weights, False, 1, 0.0, False, False, False)
