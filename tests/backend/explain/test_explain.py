"""What torch.braid.explain collects."""

import site
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.counters import counting
from support.data import noise
from support.device import DEFAULT_CODEGEN, DEVICE, TARGET, use_codegen
from support.explaining import column, line_above, page_of, seconds, table

pytestmark = [pytest.mark.braid_only, pytest.mark.usefixtures("no_plans")]
on_gpu = pytest.mark.skipif(TARGET != "cuda", reason="needs the CUDA target")


def layer(x, weight):
    return ((x * 2 + 1).tanh() @ weight).sort(0).values


@pytest.fixture
def operands():
    x, weight = noise(DEVICE, 40, 25), noise(DEVICE, 25, 10)
    layer(x, weight).cpu()  # an op without a shape rule runs at once the first time
    return x, weight


def test_kernels_builtins_and_bytes_agree_with_the_counters(operands):
    with counting() as counts, torch.braid.explain() as report:
        results = [layer(*operands).cpu() for _ in range(3)]
    torch.testing.assert_close(results[2], layer(*(operand.cpu() for operand in operands)))
    (graph,) = table(report, "Graphs")
    assert [graph[name] for name in ("runs", "ops", "fused", "kernels", "builtins")] == ["3", "5", "3", "1", "2"]
    assert (counts["ops_fused"], counts["kernels_launched"], counts["ops_builtin"]) == (9, 3, 6)
    assert "3 flushes ran 9 ops fused into 3 kernels, and 6 builtins" in str(report)
    (kernel,) = table(report, "Kernels")
    assert (kernel["ops"], kernel["calls"], kernel["moved"]) == ("mul, add, tanh", "3", "24.0 kB")
    why_product = {
        "cuda": "it is a call of cuBLASLt",
        "AVX2": "it is a call of Braid's AVX2 kernels",
        "AVX512": "it is a call of Braid's AVX-512 kernels",
        "DEFAULT": "it has no fused form for these arguments",
    }["cuda" if TARGET == "cuda" else torch.backends.cpu.get_cpu_capability()]
    assert {row["op"]: (row["not fused because"], row["moved"]) for row in table(report, "Builtins")} == {
        "mm": (why_product, "19.8 kB"),
        "sort.stable": ("it has no fused form", "9.6 kB"),
    }


def test_bytes_follow_the_sizes_of_each_run_and_count_a_buffer_once():
    inputs = [noise(DEVICE, size) for size in (12, 22, 32, 42)]
    with torch.braid.explain() as report:
        for x in inputs:
            (x[2:] + x[1:-1] + x[:-2]).cpu()
    assert column(report, "Kernels", "moved") == [f"{4 * (108 + 100)} B"]


def test_rows_come_worst_first():
    inputs = [noise(DEVICE, 3), noise(DEVICE, 100, 100), noise(DEVICE, 10, 10, 10)]
    with torch.braid.explain() as report:
        for x, op in zip(inputs, (torch.sin, torch.cos, torch.exp), strict=True):
            op(x).cpu()
        for _ in range(2):
            inputs[0].neg().tolist()
    for title in ("Graphs", "Kernels", "Compiles"):
        times = [seconds(time) for time in column(report, title, "time")]
        assert len(times) == 4 and times == sorted(times, reverse=True)
    assert column(report, "Flushes", "count") == ["3", "2"]


def test_a_plan_made_before_the_block_is_described_in_full(codegen, tmp_path):
    x = noise(DEVICE, 16)
    (x.sin() * x).cpu()
    with counting() as counts, torch.braid.explain() as report:
        (x.sin() * x).cpu()
    assert counts["graphs_lowered"] == 0 and not table(report, "Compiles")
    assert [(row["ops"], row["moved"]) for row in table(report, "Kernels")] == [("sin, mul", "128 B")]
    page = page_of(report, tmp_path)
    assert "sin(float32[16]) -> float32[16]" in page.text
    sources = {"interp": "Float = Sin", "cpu": "void KERNEL(", "cpu-tiles": "void KERNEL("}
    assert sources.get(codegen, "__global__") in page.text


def test_each_compile_has_its_cause():
    def run(x, start, stop):
        x[start:stop].mul_(2)
        (x[:4] + 1).cpu()

    x = noise(DEVICE, 16)
    run(x, 0, 4)
    causes = []
    for start, stop in ((0, 4), (0, 6), (0, 8), (0, 4)):
        with torch.braid.explain() as report:
            run(x, start, stop)
        causes += column(report, "Compiles", "cause")
    assert causes == ["sizes changed: [4] to [6] in mul_.Tensor"]
    with torch.braid.explain() as report:
        for rows, width in ((6, 8), (8, 12), (40, 500)):
            noise(DEVICE, rows, width).softmax(1).cpu()
    assert sorted(column(report, "Compiles", "cause")) == [
        "guard failed: [8, 12] to [40, 500] in _softmax",
        "new graph",
        "sizes changed: [6, 8] to [8, 12] in _softmax",
    ]
    assert sorted(column(report, "Graphs", "graph")) == ["1", "1.2", "1.3"]


def test_flushes_name_the_users_line_and_not_pytorchs():
    x = noise(DEVICE, 4)
    with torch.braid.explain() as report:
        x.sum().item()
        expected = {line_above(): "a value is read"}
        (x + 1).nonzero()
        expected[line_above()] = "aten::nonzero runs at once"
        kept = x * 3
        torch.braid.synchronize()
        expected[line_above()] = "the device is synchronized"
        f"{kept.max()}"
        expected[line_above()] = "a value is read"
    assert {row["line"]: row["because"] for row in table(report, "Flushes")} == expected
    assert "x.sum().item()" in column(report, "Flushes", "code")


def test_flushes_name_the_users_line_and_not_braids():
    x = noise(DEVICE, 4)
    program = torch.braid.trace(torch.sin, x)
    with torch.braid.explain() as report:
        program(x)
        line = line_above()
    assert column(report, "Flushes", "line") == [line]


def test_ops_that_run_at_once_are_listed_with_their_lines():
    x = noise(DEVICE, 4)
    with torch.braid.explain() as report:
        for _ in range(3):
            x.nonzero()
            line = line_above()
    rows = [(row["op"], row["calls"], row["because"], row["line"]) for row in table(report, "Ops that ran at once")]
    assert rows == [("nonzero", "3", "values decide the size of its result", line)]
    assert "3 ops ran at once" in str(report)


def test_a_flush_in_a_library_also_names_its_caller():
    library = {}
    path = f"{site.getsitepackages()[0]}/library/generation/utils.py"
    exec(compile("def read(x):\n return x.item()", path, "exec"), library)
    with torch.braid.explain() as report:
        library["read"](noise(DEVICE, 4).sum())
        caller = line_above()
    assert f"  library/generation/utils.py:2 from {caller}" in str(report)


def test_a_flush_shows_its_whole_statement():
    x = noise(DEVICE, 4)
    with torch.braid.explain() as report:
        _ = [
            # the total
            x.sum().item(),
        ]
        if x.max().item() > 100:
            x = x + 1
    assert sorted(column(report, "Flushes", "code")) == ["_ = [ x.sum().item(), ]", "if x.max().item() > 100:"]


def test_a_long_path_cuts_no_statement_and_no_cause_from_the_text():
    library = {}
    path = f"{site.getsitepackages()[0]}/library/{'long_folder/' * 8}utils.py"
    exec(compile("def select(x):\n return x.nonzero().sum().item()", path, "exec"), library)
    with torch.braid.explain() as report:
        library["select"](noise(DEVICE, 4))
        noise(DEVICE, 4).square().sum().item()
    assert "noise(DEVICE, 4).square().sum().item()" in str(report)
    assert "values decide the size of its result" in str(report)


def test_the_end_of_backward_is_laid_to_the_call_of_backward():
    x = noise(DEVICE, 4).requires_grad_()
    with torch.braid.explain() as report:
        loss = (x * x).sum()
        loss.register_hook(lambda gradient: gradient * 2)
        loss.backward()
        line = line_above()
        x.grad.mul_(2)
    rows = [(row["line"], row["code"]) for row in table(report, "Flushes") if row["because"] == "backward ended"]
    assert rows == [(line, "loss.backward()")]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x[torch.tensor([0, 1])], "it takes a tensor from another device"),
        (lambda x: x[x > 0], "a mask decides the size of its result"),
        (
            lambda x: [x[:2].masked_scatter_(x[2:] > -9, x[2:]) for _ in range(2)],
            "it writes memory that another operand shares",
        ),
        (lambda x: torch.nansum(x.repeat(1237)), "it is the first call with these sizes and arguments"),
        (lambda x: x.to_sparse(), "it takes or gives a sparse or nested tensor"),
        (lambda x: (torch.from_dlpack(x), x + 1), "NumPy, DLPack or another process has its memory"),
    ],
)
@pytest.mark.needs_values
def test_an_op_that_ran_at_once_has_one_cause(call, cause):
    x = noise(DEVICE, 4)
    with torch.braid.explain() as report:
        call(x)
    assert cause in column(report, "Ops that ran at once", "because")


def test_pending_work_belongs_to_the_block_that_recorded_it():
    x = noise(DEVICE, 4)
    before = x.sin()
    with torch.braid.explain() as outer:
        first = before.cos()
        with torch.braid.explain() as inner:
            second = first.exp()
        assert sorted(column(outer, "Kernels", "ops")) == ["cos", "exp"]
        third = second.neg()
    torch.testing.assert_close(third.abs().cpu(), x.cpu().sin().cos().exp())
    assert column(inner, "Kernels", "ops") == ["exp"]
    assert sorted(column(outer, "Kernels", "ops")) == ["cos", "exp", "neg"]


def test_an_exception_ends_the_block_and_keeps_what_ran():
    x = noise(DEVICE, 4)
    with pytest.raises(KeyError), torch.braid.explain() as report:
        kept = x.sin()
        raise KeyError
    text = str(report)
    kept.cos().cpu()
    assert column(report, "Kernels", "ops") == ["sin"] and str(report) == text


@pytest.mark.cpu_target
def test_an_op_that_fails_is_raised_by_its_call_as_ever():
    x = noise(DEVICE, 4)
    x[torch.tensor([1]).to(DEVICE)].cpu()
    with torch.braid.explain() as report:
        with pytest.raises(IndexError):
            x[torch.tensor([9]).to(DEVICE)]
        good = x + 1
    torch.testing.assert_close(good.cpu(), x.cpu() + 1)
    assert any("add" in ops for ops in column(report, "Kernels", "ops"))


def test_a_report_keeps_no_tensor_alive():
    with torch.braid.explain() as report:
        x = noise(DEVICE, 4)
        x.sum().item()
        storage = weakref.ref(x.untyped_storage())
        del x
        assert storage() is None and table(report, "Flushes")


def test_threads_keep_their_own_lines_and_may_open_their_own_blocks():
    def read(x):
        for _ in range(100):
            x.sum().item()
            line = line_above()
        return line

    def read_in_blocks(x):
        for _ in range(25):
            with torch.braid.explain():
                (x + 1).tolist()

    def read_holding_the_gil(x):
        while not done.is_set():
            x.mul(2).untyped_storage().data_ptr()
            torch.braid.get_rng_state()

    done, x = threading.Event(), noise(DEVICE, 4)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with counting() as counts, torch.braid.explain() as report, ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(job, x) for job in (read, read, read_in_blocks, read_holding_the_gil)]
            try:
                line, *_ = (job.result(timeout=120) for job in jobs[:3])
            finally:
                done.set()
    finally:
        sys.setswitchinterval(interval)
    assert line in column(report, "Flushes", "line")
    assert f"\n{counts['graphs_run']} flushes ran" in str(report)
    assert sum(flush.total.count for flush in report._findings().flushes) == counts["graphs_run"]


@pytest.mark.cpu_target
def test_a_long_script_stays_within_the_limits():
    use_codegen("interp")
    x = noise(DEVICE, 2)
    with torch.braid.explain() as report:
        for number in range(1100):
            y = x
            for bit in f"{number:b}":
                y = y.neg() if bit == "1" else y.abs()
            y.cpu()
        for number in range(4000):
            eval(compile("x.abs().neg().cpu()", f"cell{number}", "eval"))
    use_codegen(DEFAULT_CODEGEN)
    findings = report._findings()
    assert len(findings.plans) == 1024 and len(findings.flushes) <= 4096 + 2
    assert sum(flush.total.count for flush in findings.flushes) == 5100
    assert "5100 flushes" in str(report) and "too many graphs to list: 4076 runs" in str(report)
    assert "<other lines>" in str(report)


@on_gpu
def test_what_no_cuda_graph_holds_is_reported(operands):
    def run():
        hidden = layer(*operands)
        for _ in range(3):  # enough steps after the sort to be worth a capture
            hidden = hidden.tanh() @ operands[1][:10]
        return hidden.cpu()

    expected = run()
    with counting() as counts, torch.braid.explain() as report:
        for _ in range(10):
            torch.testing.assert_close(run(), expected)
    missed = {row["because"]: row for row in table(report, "Not in a CUDA graph")}
    assert missed["it is not known to be safe in a CUDA graph"]["steps"].startswith("sort")
    assert missed["it is not known to be safe in a CUDA graph"]["calls"] == "10"
    assert counts["cuda_graphs_captured"] > 0 and counts["cuda_graphs_replayed"] == 0
