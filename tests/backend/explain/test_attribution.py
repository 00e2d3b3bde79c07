"""The line and the module that an explanation names for an op, and how it divides the time."""

import gc
import importlib
import sys
import threading
import time
import weakref

import pytest
import torch
from support.data import noise
from support.device import DEVICE
from support.explaining import column, line_above, table
from torch import nn
from torch_braid._explain.findings import Line, Module, Origin
from torch_braid._explain.places import place_of
from torch_braid._explain.time_split import split_time
from torch_braid._explain.wording import format_module, format_place

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("no_plans")]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def origins(report):
    """By op, the origin of its first call."""
    ops = [op for plan in sorted(report._findings().plans, key=lambda plan: plan.name) for op in plan.ops]
    return {op.name: op.origin for op in reversed(ops)}


def modules(report):
    return {name: format_module(origin.module) for name, origin in origins(report).items()}


def lines(report):
    return {name: format_place(origin.line, origin.caller) for name, origin in origins(report).items()}


def test_an_op_belongs_to_the_line_that_recorded_it_and_not_to_the_flush():
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        y = x.sin()
        expected = {"sin": line_above()}
        z = y.exp()
        expected["exp"] = line_above()
        z.cpu()
    assert lines(report) == expected
    (step,) = report._findings().plans[0].steps
    assert list(step.seconds_by_origin.values()) == [step.seconds / 2] * 2
    assert {row["code"]: row["ops"] for row in table(report, "Lines")} == {
        "y = x.sin()": "1",
        "z = y.exp()": "1",
    }


def test_modules_have_their_names_within_the_outermost():
    model = Stack(Apply(torch.sin), Stack(nn.Tanh(), Apply(lambda x: nn.ReLU()(x))))
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        model(x).neg().cpu()
    assert modules(report) == {"sin": "layers.0 (Apply)", "tanh": "layers.1.layers.0 (Tanh)", "relu": "ReLU", "neg": ""}
    assert sorted(column(report, "Modules", "module")) == ["ReLU", "layers.0 (Apply)", "layers.1.layers.0 (Tanh)"]


def test_like_layers_share_a_row():
    model, x = Stack(*(nn.Tanh() for _ in range(6))), noise(DEVICE, 8)
    with torch.braid.explain() as report:
        model(x).cpu()
    assert [(row["module"], row["ops"]) for row in table(report, "Modules")] == [("layers.* (Tanh)", "6")]


def test_one_graph_that_two_modules_record_is_divided_between_them():
    model = Stack(*(Apply(lambda x: x.sin().cpu().to(DEVICE)) for _ in range(2)))
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        model(x)
    shares = [origin.module.name for plan in report._findings().plans for origin in plan.steps[0].seconds_by_origin]
    assert sorted(shares) == ["layers.0", "layers.1"]


def test_a_gradient_belongs_to_its_forward_op():
    model, x = Stack(nn.Tanh(), nn.Sigmoid()), noise(DEVICE, 8).requires_grad_()
    early = x.relu()
    with torch.braid.explain() as report:
        loss = model(early).sum()
        loss.backward()
        backward = line_above()
    assert modules(report)["tanh_backward"] == "layers.0 (Tanh)"
    assert modules(report)["sigmoid_backward"] == "layers.1 (Sigmoid)"
    assert origins(report)["tanh_backward"].is_gradient and not origins(report)["tanh"].is_gradient
    assert lines(report)["tanh_backward"] == lines(report)["tanh"] != backward
    # Nothing is known of a forward op from before the block.
    assert lines(report)["threshold_backward"] == backward


def test_a_hook_in_backward_has_its_own_line():
    x = noise(DEVICE, 8).requires_grad_()
    with torch.braid.explain() as report:
        y = x.tanh()
        y.register_hook(lambda gradient: gradient.erf())
        hook = line_above()
        y.sum().backward()
    assert lines(report)["erf"] == hook


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_the_users_line_is_named_on_both_sides_of_a_library(tmp_path, monkeypatch, folder):
    (tmp_path / folder / "solver-1.0.dist-info").mkdir(parents=True)
    (tmp_path / folder / "solver.py").write_text("def solve(slope, y):\n    return y.exp() + slope(y)\n")
    monkeypatch.syspath_prepend(tmp_path / folder)
    solver = importlib.import_module("solver")
    del sys.modules["solver"]

    def slope(y):
        return y.sin()

    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        solver.solve(slope, x).cpu()
        call = line_above()
    assert lines(report)["exp"] == f"solver.py:2 from {call}"
    assert lines(report)["sin"] == f"test_attribution.py:{slope.__code__.co_firstlineno + 1}"


def test_ops_keep_their_line_when_another_thread_runs_them():
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        y = x.sin()
        line = line_above()
        reader = threading.Thread(target=y.cpu)
        reader.start()
        reader.join()
    assert lines(report) == {"sin": line}


def test_the_ops_of_a_program_belong_to_its_call():
    x = noise(DEVICE, 8)
    program = torch.braid.trace(torch.sin, x)
    with torch.braid.explain() as report:
        program(x)
        line = line_above()
    assert lines(report) == {"sin": line}


def test_a_module_is_not_kept_alive_nor_confused_with_a_later_one():
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        for kind in (nn.Tanh, nn.Sigmoid, nn.ReLU):
            module = kind()
            module(x).cpu()
            reference = weakref.ref(module)
            del module
            gc.collect()
            assert reference() is None
    assert modules(report) == {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "ReLU"}


def test_a_module_that_contains_itself_is_named():
    model = Stack(Stack(), nn.Tanh())
    model.layers[0].owner = model
    with torch.braid.explain() as report:
        model(noise(DEVICE, 8)).cpu()
    assert modules(report)["tanh"] == "layers.1 (Tanh)"


def test_each_activity_is_timed_and_none_counts_twice():
    x = noise(DEVICE, 8)
    start = time.perf_counter()
    with torch.braid.explain() as report:
        for _ in range(50):
            x.sin().sum().item()
            x.nonzero()
    seconds = time.perf_counter() - start
    findings = report._findings()
    split = split_time(findings)
    assert min(split.kernels, split.at_once, split.python, split.recording, split.planning, findings.own_seconds) > 0
    assert split.total + findings.compile_seconds + findings.own_seconds <= seconds
    assert findings.ops_recorded == 100


def test_time_away_from_tensors_is_not_pythons():
    x = noise(DEVICE, 8)
    time.sleep(0.05)
    with torch.braid.explain() as report:
        time.sleep(0.05)
        x.sin()
    findings = report._findings()
    assert 0.05 <= sum(site.elsewhere_seconds for site in findings.sites) <= findings.seconds
    assert split_time(findings).python < 0.05


def test_a_place_is_the_innermost_module_with_most_of_the_work():
    def origin(number, *names):
        return Origin(Line("net.py", number), None, (Module("", "Net"), *(Module(name, "Part") for name in names)))

    spread = [(origin(1, "body", "body.left"), 4), (origin(2, "body", "body.right"), 3), (origin(3, "head"), 3)]
    assert str(place_of(spread)) == "Most is in module body (Part), with 40% of it at net.py:1"
    assert (
        str(place_of([(origin(1, "body", "body.left"), 95), (origin(3), 5)]))
        == "At net.py:1, in module body.left (Part)"
    )
    layers = [(origin(7, f"layers.{index}"), 1) for index in range(4)]
    assert str(place_of(layers)) == "At net.py:7, in module layers.* (Part)"
