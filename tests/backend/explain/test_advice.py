"""The findings that open a report. Rules are given a division of the time, so that no test depends on a speed."""

import dataclasses
import site
import time

import pytest
import torch
from support.data import noise
from support.device import DEFAULT_CODEGEN, DEVICE, TARGET, use_codegen
from support.explaining import findings_in, line_above, page_of
from torch import nn
from torch_braid._explain import advice, machine_speed
from torch_braid._explain.advice import flushes, host, kernels, products
from torch_braid._explain.time_split import TimeSplit, split_time, verdict_on_compiling

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("no_plans")]

IDLE = TimeSplit(kernels=0, at_once=0, python=0, recording=0, planning=0, elsewhere=0, kernels_overlap=False)
MOSTLY_PYTHON = dataclasses.replace(IDLE, kernels=1, python=2, recording=1)
MOSTLY_KERNELS = dataclasses.replace(IDLE, kernels=10, python=1)

torch.library.define("advice_tests::double", "(Tensor x) -> Tensor")
torch.library.impl("advice_tests::double", TARGET, lambda x: x * 2)


def found_by(rule, report, split=IDLE):
    return list(rule(report._findings(), split))


def explained(step, runs=4):
    step()
    with torch.braid.explain() as report:
        for _ in range(runs):
            result = step()
            torch.braid.synchronize()
            del result
    return report


def place_of_lambda(function):
    return f"At test_advice.py:{function.__code__.co_firstlineno}"


@pytest.mark.parametrize(
    ("read", "problem", "remedy"),
    [
        (lambda x: bool(x.sum().isnan()), "reading a value", "torch.where"),
        (lambda x: x.sin().cpu(), "copying a tensor off the device", "torch.stack"),
        (lambda x: torch.from_dlpack(x.sin()), "sharing a tensor's memory", "convert once"),
        (lambda x: (x.sin(), torch.braid.synchronize()), "synchronize()", "timer"),
    ],
)
def test_a_frequent_read(read, problem, remedy):
    x = noise(DEVICE, 8)
    (found,) = found_by(flushes.frequent_reads, explained(lambda: read(x), runs=5))
    assert problem in found.problem and "5 times" in found.problem and remedy in found.remedy
    assert str(found.place) == place_of_lambda(read)
    assert not found_by(flushes.frequent_reads, explained(lambda: read(x), runs=1))


def test_the_stake_of_a_read_is_what_it_adds_and_not_the_work_that_it_runs():
    def reads(count):
        x = noise(DEVICE, 1000)
        with torch.braid.explain() as report:
            for _ in range(count):
                x = x.sin()
                x.sum().item()
        return report._findings()

    findings = reads(4)
    # Each `x` but the last was stored only for the next graph.
    assert sum(flush.carried_bytes for flush in findings.flushes) == 3 * 4000
    slow = [
        dataclasses.replace(flush, total=dataclasses.replace(flush.total, seconds=100), overhead_seconds=1)
        for flush in findings.flushes
    ]
    (found,) = flushes.frequent_reads(dataclasses.replace(findings, flushes=slow), IDLE)
    assert len(slow) <= found.stake <= len(slow) + findings.generated_seconds


def test_on_a_gpu_a_read_also_costs_the_overlap():
    x = noise(DEVICE, 8)
    report = explained(lambda: x.sum().item())
    (on_cpu,) = found_by(flushes.frequent_reads, report, MOSTLY_PYTHON)
    (on_gpu,) = found_by(flushes.frequent_reads, report, dataclasses.replace(MOSTLY_PYTHON, kernels_overlap=True))
    assert on_gpu.stake - on_cpu.stake == pytest.approx(MOSTLY_PYTHON.kernels)


def test_a_read_in_a_library_is_not_the_users_to_remove():
    library = {}
    exec(compile("def solve(x):\n return x.sum().item()", f"{site.getsitepackages()[0]}/ode/rk.py", "exec"), library)
    x = noise(DEVICE, 8)
    report = explained(lambda: library["solve"](x))
    line = line_above()
    (found,) = found_by(flushes.frequent_reads, report)
    assert str(found.place) == f"At ode/rk.py:2 from {line}" and 'library["solve"](x)' in found.code
    assert "The library does that" in found.remedy
    (found,) = found_by(host.python_and_recording, report, MOSTLY_PYTHON)
    assert "Those reads are the library's" in found.remedy


@pytest.mark.needs_values
@pytest.mark.parametrize(
    ("call", "problem", "remedy"),
    [
        (lambda x: torch.ops.advice_tests.double(x.sin()), "advice_tests::double ran at once", "PyTorch's own ops"),
        (lambda x: x.sin().nonzero(), "nonzero ran at once", "Keep the sizes fixed"),
        (lambda x: x[x > 0], "a mask decides", "torch.where"),
        (lambda x: (torch.from_dlpack(x), x + 1), "NumPy", "cpu().numpy()"),
        (lambda x: x.sin()[torch.tensor([0, 1])], "another device", "indices included"),
        pytest.param(
            lambda x: (x.sin() + 2).multinomial(1, True), "ran at once", "batch", marks=pytest.mark.cpu_target
        ),
    ],
)
def test_an_op_that_runs_at_once(call, problem, remedy):
    x = noise(DEVICE, 8)
    report = explained(lambda: call(x))
    (found,) = found_by(flushes.ops_at_once, report)
    assert problem in found.problem and "4 times" in found.problem and remedy in found.remedy
    assert str(found.place) == place_of_lambda(call)
    forced = [flush for flush in report._findings().flushes if flush.forcing_op]
    assert found.stake > 0 and found.stake >= sum(flush.overhead_seconds for flush in forced)


@pytest.mark.needs_values
def test_a_gradient_that_runs_at_once_shares_the_finding_of_its_forward_op():
    x = noise(DEVICE, 8).requires_grad_()
    (found,) = found_by(flushes.ops_at_once, explained(lambda: x[x > 0].sum().backward()))
    assert found.problem.startswith("index, _index_put_impl_ in backward ran") and "torch.where" in found.remedy


def test_first_calls():
    inputs = [noise(DEVICE, size) for size in range(7301, 7306)]
    with torch.braid.explain() as report:
        for x in inputs:
            x.nansum()
            line = line_above()
    (found,) = found_by(flushes.first_calls, report)
    assert "nansum ran at once, 5 times" in found.problem and line in str(found.place) and "pad" in found.remedy
    assert [found.stake for found in found_by(flushes.first_calls, explained(inputs[0].nansum))] == [0]


def test_graphs_that_never_recur():
    use_codegen("interp" if TARGET == "cpu" else DEFAULT_CODEGEN)
    x = noise(DEVICE, 8)

    def chain(length):
        y = x
        for _ in range(length):
            y = y.sin()
        return y

    with torch.braid.explain() as report:
        for length in range(2, 12):
            chain(length).cpu()
            line = line_above()
    (found,) = found_by(flushes.graphs_that_never_recur, report)
    assert "10 of the 10 graphs" in found.problem and str(found.place) == f"At {line}" and found.stake > 0
    assert not found_by(flushes.graphs_that_never_recur, explained(lambda: chain(20).cpu(), runs=10))


def test_a_slow_builtin_that_is_no_product():
    x, weight = noise(DEVICE, 40, 25), noise(DEVICE, 25, 10)
    report = explained(lambda: (x @ weight).sort(0))
    line = line_above()
    (found,) = found_by(kernels.slow_builtins, report)
    assert found.problem == "sort ran unfused, in 4 calls, because it has no fused form."
    assert str(found.place) == f"At {line}"
    assert not found_by(kernels.slow_builtins, report, dataclasses.replace(IDLE, python=1000))


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [("BRAID_COMPILE is off", "Unset"), ("its graph could not be compiled: no\nmore", "doctor"), ("it waits", "Pad")],
)
def test_a_graph_without_a_plan(reason, remedy):
    findings = explained(noise(DEVICE, 8).sin)._findings()
    assert not list(kernels.unplanned_graphs(findings, IDLE))
    plans = [dataclasses.replace(plan, why_unplanned=reason) for plan in findings.plans]
    (found,) = kernels.unplanned_graphs(dataclasses.replace(findings, plans=plans), IDLE)
    assert reason.splitlines()[0] in found.problem and remedy in found.remedy


def test_interpreted_kernels():
    findings = explained(noise(DEVICE, 8).sin)._findings()
    (plan,) = findings.plans
    for is_interpreted in (False, True):
        steps = [dataclasses.replace(step, is_interpreted=is_interpreted, seconds=2) for step in plan.steps]
        altered = dataclasses.replace(findings, plans=[dataclasses.replace(plan, steps=steps)])
        (found,) = kernels.interpreted_kernels(altered, IDLE)
        assert found.stake == 2 * is_interpreted and "GCC 12" in found.remedy


@pytest.mark.cpu_target
def test_a_huge_intermediate_that_a_variable_keeps(native_codegen):
    x, weight = noise(DEVICE, 2100), noise(DEVICE, 2100, 8)
    with torch.braid.explain() as report:
        pairs = (x[:, None] - x).exp()
        line = line_above()
        (pairs @ weight).cpu()
    (found,) = found_by(kernels.whole_intermediates, report)
    assert "17.6 MB, float32[2100, 2100]" in found.problem and "`del`" in found.remedy
    assert str(found.place) == f"At {line}" and 0 < found.stake <= report._findings().graph_seconds
    assert not found_by(kernels.whole_intermediates, explained(lambda: (x[:, None] - x).exp() @ weight))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.ModuleDict({"rnn": nn.LSTM(8, 8)})

    def forward(self, x):
        return self.encoder["rnn"](x)[0]


@pytest.mark.cpu_target
def test_a_recurrent_layer_that_runs_by_steps():
    model, x = Tagger().to(DEVICE, torch.float64), noise(DEVICE, 3, 2, 8).double()
    report = explained(lambda: model(x).sum().backward(), runs=1)
    (found,) = found_by(host.recurrent_layers_by_steps, report)
    assert str(found.place).endswith("in module encoder.rnn (LSTM)") and "float32" in found.remedy
    assert found.code == 'return self.encoder["rnn"](x)[0]'
    assert "recurrent layers" in verdict_on_compiling(report._findings(), MOSTLY_PYTHON)
    assert not found_by(host.python_and_recording, report, MOSTLY_PYTHON)


def many_small_ops(x):
    for _ in range(40):
        x = x.sin()
    return x


def test_compiling_is_advised_where_python_dominates():
    x = noise(DEVICE, 8)
    report = explained(lambda: many_small_ops(x).sum().item())
    read = line_above()
    (found,) = found_by(host.python_and_recording, report, MOSTLY_PYTHON)
    assert found.stake == 3 and "164 ops" in found.problem
    assert 'torch.compile(backend="braid")' in found.remedy and f"{read} needs a tensor's values" in found.remedy
    assert "at most 4.0x as fast" in verdict_on_compiling(report._findings(), MOSTLY_PYTHON)
    assert not found_by(host.python_and_recording, report, MOSTLY_KERNELS)
    assert "would gain little (at most 1.1x)" in verdict_on_compiling(report._findings(), MOSTLY_KERNELS)


def test_on_a_gpu_python_counts_only_where_the_gpu_waits_for_it():
    busy = dataclasses.replace(IDLE, kernels=3, python=2, kernels_overlap=True)
    starved = dataclasses.replace(busy, python=12)
    assert (busy.saved_without_host, busy.speedup_without_host) == (0, 1)
    assert (starved.saved_without_host, starved.speedup_without_host) == (9, 4)


def test_compiling_is_not_advised_between_frequent_reads():
    x = noise(DEVICE, 8)
    report = explained(lambda: x.sin().sum().item())
    line = line_above()
    (found,) = found_by(host.python_and_recording, report, MOSTLY_PYTHON)
    assert "after every 2 ops" in found.problem and str(found.place) == f"At {line}"
    assert "would gain little as the code stands" in verdict_on_compiling(report._findings(), MOSTLY_PYTHON)


def test_compiling_is_not_advised_twice():
    x = noise(DEVICE, 8)
    program = torch.braid.trace(many_small_ops, x)
    report = explained(lambda: program(x))
    assert not found_by(host.python_and_recording, report, MOSTLY_PYTHON)
    assert "nothing to add" in verdict_on_compiling(report._findings(), MOSTLY_PYTHON)


@pytest.mark.cpu_target
@pytest.mark.parametrize(
    ("rows", "width", "full_speed", "kind"),
    [
        (128, 128, 1, "products"),
        (128, 128, 1e18, "slow products"),
        (2, 512, 1, "products of few rows"),
        (2, 32, 1, "small products"),
    ],
)
def test_products_that_dominate(monkeypatch, rows, width, full_speed, kind):
    monkeypatch.setattr(machine_speed, "operations_per_second", lambda threads: full_speed)
    model, x = nn.Sequential(nn.Tanh(), nn.Linear(width, width)).to(DEVICE), noise(DEVICE, rows, width)
    report = explained(lambda: model(x))
    seconds = sum(step.seconds for plan in report._findings().plans for step in plan.steps if step.products)
    (found,) = found_by(products.dominant_products, report, dataclasses.replace(IDLE, kernels=seconds))
    assert found.kind == kind and (found.stake is None) == (kind == "products")
    assert str(found.place).endswith("in module 1 (Linear)") and "Fusion cannot speed that up" in found.remedy
    assert not found_by(products.dominant_products, report, dataclasses.replace(IDLE, kernels=3 * seconds))


def test_time_outside_braid():
    x = noise(DEVICE, 8)
    with torch.braid.explain() as report:
        time.sleep(0.1)
        x.sin()
        line = line_above()
    (found,) = found_by(host.time_outside_braid, report, dataclasses.replace(IDLE, elsewhere=0.1))
    assert line in str(found.place) and found.stake == 0.1 and "loading data" in found.remedy
    assert not found_by(host.time_outside_braid, report, dataclasses.replace(MOSTLY_KERNELS, elsewhere=0.1))


def report_with_stakes(monkeypatch, *shares):
    """Returns a report whose rules find one thing for each share of its time."""
    x = noise(DEVICE, 8)
    report = explained(lambda: x.sum().item())
    (read,), whole = found_by(flushes.frequent_reads, report), split_time(report._findings()).total
    found = [dataclasses.replace(read, stake=share and share * whole) for share in shares]
    monkeypatch.setattr(advice, "_RULES", [lambda findings, split: found])
    return report


def test_a_report_opens_with_the_three_largest_stakes(monkeypatch, tmp_path):
    report = report_with_stakes(monkeypatch, 0.1, None, 0.5, 0.05, 0.2)
    assert str(report).startswith("What to change")
    for text, share in zip(findings_in(report), ("(50%)", "(20%)", "(10%)"), strict=True):
        assert share in text and "At test_advice.py:" in text and "x.sum().item()" in text and "torch.where" in text
    page = page_of(report, tmp_path).text
    assert page.index("(50%)") < page.index("(10%)") < page.index("Where the time went") and "(5%)" not in page


def test_a_report_says_when_there_is_nothing_to_change(monkeypatch):
    report = report_with_stakes(monkeypatch, 0.01, None)
    assert str(report).startswith("Braid found nothing to change")
    assert [text[:19] for text in findings_in(report)] == ["1. Nothing to gain:"]
