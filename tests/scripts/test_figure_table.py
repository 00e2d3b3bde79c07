"""scripts/benchmark/figure_table.py, on made-up results."""

import pytest
from benchmark.figure_table import Row, Section, table, with_figures

EAGER_SECONDS = 0.012


def row(**backends):
    """Each backend is given as its speed, or as its whole result."""
    speeds = {"eager": 1, **backends}
    results = {name: s if isinstance(s, dict) else {"step": EAGER_SECONDS / s} for name, s in speeds.items()}
    return Row("program", "what it does", results)


def figures_of(*rows):
    """The cells for eager, Braid, torch.compile and the peer: first of the means, and then of each row."""
    lines = table([Section("Group", list(rows))]).splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines]


@pytest.mark.parametrize(
    ("backends", "cells"),
    [
        ({"braid": 3, "compile": 2, "jax": 0.5}, ["12.0", "3.00", "2.00", "0.50 JAX"]),
        ({"braid": 0.8, "compile": 0.5}, ["**12.0**", "0.80▼", "0.50", "—"]),
        ({"braid": 2, "compile": 3, "jax": 1.5}, ["12.0", "2.00▼", "**3.00**", "1.50 JAX"]),
        ({"braid": 2, "onnxruntime": 2.5, "openvino": 40}, ["12.0", "2.00▼", "—", "**40.0 OpenVINO**"]),
        ({"braid": 0.998, "compile": 1.002}, ["12.0", "1.00", "1.00", "—"]),
        ({"braid": 2, "braid-compile": 5, "llama.cpp": 4}, ["12.0", "2.00 (5.00)▼", "—", "**4.00 llama.cpp**"]),
    ],
)
def test_a_row_marks_what_beats_braid(backends, cells):
    assert figures_of(row(**backends))[1] == cells


@pytest.mark.parametrize(
    ("result", "cell"),
    [
        ({"error": "timed out", "warm_up_limit": 90}, "over 90 s to compile"),
        ({"error": "wrong result: [1] for [2]", "step": 1e-9}, "wrong result"),
        ({"error": "crashed", "step": 1e-9}, "failed"),
    ],
)
def test_a_backend_that_failed_has_no_figure(result, cell):
    assert figures_of(row(braid=2, compile=result)) == [["", "2.00", "—", "—"], ["12.0", "2.00", cell, "—"]]


def test_a_failure_of_braid_is_marked_as_a_loss():
    assert figures_of(row(braid={"error": "crashed"}, compile=2))[1] == ["12.0", "failed▼", "2.00", "—"]


def test_a_failure_of_eager_leaves_no_figure():
    assert figures_of(row(eager={"error": "crashed"}, braid=2))[1] == ["failed", "failed", "—", "—"]


def test_a_peer_that_failed_yields_to_one_that_ran():
    assert figures_of(row(braid=2, onnxruntime={"error": "crashed"}, openvino=1.5))[1][3] == "1.50 OpenVINO"


def test_means_are_geometric():
    means = figures_of(row(braid=1, compile=0.5, jax=2), row(braid=4, compile=2, jax=8))[0]
    assert means == ["", "2.00▼", "1.00", "**4.00**"]


def test_a_mean_of_some_rows_says_so_and_is_compared_on_those_rows():
    means = figures_of(row(braid=2, compile=3), row(braid=8))[0]
    assert means == ["", "4.00▼", "**3.00 (1 of 2)**", "—"]


def test_only_the_text_between_the_markers_is_replaced():
    page = "before\n<!-- figures -->\n{}\n<!-- /figures -->\nafter\n"
    assert with_figures(page.format("old\nlines"), "new") == page.format("new")


@pytest.mark.parametrize("page", ["text\n", "<!-- figures -->\n", "<!-- /figures -->\n<!-- figures -->\n"])
def test_a_page_without_both_markers_in_order_is_refused(page):
    with pytest.raises(ValueError, match="needs a line"):
        with_figures(page, "new")
