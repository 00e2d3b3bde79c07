"""The page that an explanation saves. The drawings need Graphviz."""

import dataclasses
import re
import shutil

import pytest
import torch
from support.data import noise
from support.device import DEVICE, TARGET
from support.explaining import column, page_of, table

pytestmark = pytest.mark.braid_only
needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")

MARKUP = """<img src=x onerror="go()">&amp; \\N\\ "]; x -> y [label=<b>"""


@pytest.fixture(scope="module")
def report():
    x, weight = noise(DEVICE, 8, 6), noise(DEVICE, 6, 5)
    (x @ weight).cpu()
    with torch.braid.explain() as report:
        x.cos()
        ((x.exp() @ weight).relu() * 2).cpu()
    return report


def altered(report, monkeypatch, **fields):
    """Gives the report's plan what no CPU, or no op that Braid records, would."""
    findings = report._findings()
    plans = [dataclasses.replace(findings.plans[0], **fields)]
    monkeypatch.setattr(report, "_final", dataclasses.replace(findings, plans=plans))
    return report


@needs_graphviz
def test_the_graph_is_drawn_and_the_page_needs_nothing_else(report, tmp_path):
    page = page_of(report, tmp_path)
    assert {"1. exp", "2. mm", "3. relu, mul", "float32[6, 5]", "float32[8, 5]"} <= set(page.drawn_text)
    assert set(re.findall(r"step\d->step\d", page.text)) == {"step0->step1", "step1->step2"}
    assert "1 op needed no work" in page.text and "cos(float32[8, 6])" in page.text
    assert not {"script", "link", "img", "iframe"} & set(page.tags)
    links = page.values_of("href", "xlink:href", "src")
    assert len(links) > 3 and set(links) <= {f"#{anchor}" for anchor in page.values_of("id")}


def test_without_graphviz_the_page_says_what_to_install(report, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    page = page_of(report, tmp_path)
    assert "install Graphviz" in page.text and "svg" not in page.tags
    assert "3. relu, mul" in page.text and column(report, "Builtins", "op") == ["mm"]
    (tmp_path / "dot").write_text("#!/bin/sh\necho 'no <fonts>' >&2\nexit 1\n")
    (tmp_path / "dot").chmod(0o755)
    assert "could not draw this graph: no <fonts>" in page_of(report, tmp_path).text


torch.library.define("explain_tests::halve", "(Tensor x) -> Tensor")
torch.library.impl("explain_tests::halve", TARGET, lambda x: x / 2)


def test_names_from_the_users_code_stay_text(tmp_path):
    script = tmp_path / f"{MARKUP}\x1b[2J\n.py"
    script.write_text(f"halve(x + 1)  # </td>{MARKUP}\n")
    names = {"x": noise(DEVICE, 3), "halve": torch.ops.explain_tests.halve}
    with torch.braid.explain() as report:
        exec(compile(script.read_text(), script, "exec"), names)
        exec(compile("x.sum().item()", "latin-\udce9.py", "exec"), names)
    page = page_of(report, tmp_path)
    assert f"{MARKUP}\\x1b[2J\\n.py:1" in page.text and f"# </td>{MARKUP}" in page.text
    assert "explain_tests::halve runs at once" in page.text and "latin-\\udce9.py:1" in page.text
    assert "img" not in page.tags and "\x1b" not in str(report)


@needs_graphviz
def test_names_stay_text_in_the_drawing(report, tmp_path, monkeypatch):
    plan = report._findings().plans[0]
    buffers = [dataclasses.replace(buffer, label=MARKUP) for buffer in plan.buffers]
    ops = [dataclasses.replace(op, name='<i>"&lt;\\') for op in plan.ops]
    page = page_of(altered(report, monkeypatch, buffers=buffers, ops=ops), tmp_path)
    assert {MARKUP, '2. <i>"&lt;\\'} <= set(page.drawn_text)
    assert not {"img", "i"} & set(page.tags)


@needs_graphviz
def test_a_long_graph_is_drawn_where_it_is_slowest(report, tmp_path, monkeypatch):
    step = report._findings().plans[0].steps[1]
    steps = [dataclasses.replace(step, seconds=2.0 if 300 <= k < 420 else 1.0, writes=[]) for k in range(500)]
    page = page_of(altered(report, monkeypatch, steps=steps), tmp_path)
    assert "Steps 301 to 420 of 500" in page.text and "500. mm" in page.text
    assert "301. mm" in page.drawn_text and "300. mm" not in page.drawn_text


def test_steps_outside_cuda_graphs_are_listed_by_reason(report, tmp_path, monkeypatch):
    reasons = [{"it is new": 1}, {"it is new": 1, "it is unsafe": 3}, {}]
    steps = report._findings().plans[0].steps
    steps = [dataclasses.replace(step, uncaptured=why) for step, why in zip(steps, reasons, strict=True)]
    report = altered(report, monkeypatch, steps=steps, runs=4)
    rows = [(row["calls"], row["because"], row["steps"]) for row in table(report, "Not in a CUDA graph")]
    assert rows == [("3", "it is unsafe", "mm"), ("2", "it is new", "kernels, mm")]
    assert "in 3 of 4 runs, because it is unsafe" in page_of(report, tmp_path).text


def test_blocks_with_nothing_to_run_still_have_a_page(tmp_path):
    x = noise(DEVICE, 3)
    with torch.braid.explain() as empty:
        pass
    with torch.braid.explain() as unused:
        x.neg()
    assert "Braid ran no graph" in page_of(empty, tmp_path).text
    assert "1 op needed no work" in page_of(unused, tmp_path).text
