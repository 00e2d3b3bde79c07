"""The explain block, which has the library collect findings, and the report that it yields."""

from __future__ import annotations

import contextlib
import os
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

import torch_braid
from torch_braid._explain.findings import Findings, parse_findings
from torch_braid._explain.page import as_html
from torch_braid._explain.source import library_folders
from torch_braid._explain.text import as_text


def _prefixes(folders: Iterable[str]) -> list[str]:
    """Spell folders as backend/explain/python_stack.cpp spells file names."""
    return [os.path.join(folder, "").encode(errors="backslashreplace").decode() for folder in folders]


def _start() -> int:
    packages = [os.path.dirname(torch.__file__), os.path.dirname(torch_braid.__file__)]
    # torch.braid itself is compiled from a string, under a relative name.
    internal = [*packages, "torch_braid", sysconfig.get_path("stdlib")]
    generated = ["<frozen ", "<eval_with_key>"]  # by Python and by torch.fx
    return int(torch.ops.braid._start_explaining([*_prefixes(internal), *generated], _prefixes(library_folders())))


def _ops_immediate() -> int:
    return int(torch.ops.braid._stats()["ops_immediate"])


class Explanation:
    """The report that `torch.braid.explain()` yields.

    `print(report)` shows up to three things to change, how the time divides, and the worst rows of each table.
    `report.save(path)` writes all of it as a web page. Inside the block, both cover the work that has run so far.
    A report keeps no tensor or module alive.
    """

    def __init__(self) -> None:
        self._final: Findings | None = None
        self._number = _start()
        self._immediate_before = _ops_immediate()
        self._start_time = time.perf_counter()

    def __repr__(self) -> str:
        """Return the advice, the division of the time, and the first rows of each table."""
        return as_text(self._findings())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to `path` as one HTML file, with every row, each graph drawn, and each kernel's source.

        The drawings need Graphviz's `dot`. Without it, the page has all the rest.
        """
        Path(path).write_text(as_html(self._findings()), encoding="utf-8")

    def _findings(self) -> Findings:
        return self._final or self._collect(torch.ops.braid._read_explanation)

    def _collect(self, op: Any) -> Findings:
        seconds = time.perf_counter() - self._start_time
        immediate = _ops_immediate() - self._immediate_before
        return parse_findings(op(self._number), torch.ops.braid._target(), seconds, immediate)

    def _finish(self) -> None:
        try:
            torch.ops.braid._flush_for_explanation()
        finally:
            self._final = self._collect(torch.ops.braid._stop_explaining)


@contextlib.contextmanager
def explain() -> Iterator[Explanation]:
    """Measure the code inside the block, and say what to change to make it faster.

        for _ in range(5):
            step()  # the first steps do work that later ones do not
        with torch.braid.explain() as report:
            for _ in range(20):
                step()
        print(report)
        report.save("step.html")

    The report opens with at most three findings, each with your line or module, the time at stake and a remedy. It then
    divides the time between kernels, Python, recording and planning, and says whether
    `torch.compile(backend="braid")` would help.

    The block sees the work of all threads. Pending work runs at both its ends. Inside it, graphs are compiled at first
    sight and each op is traced to its line, so the block is slower than usual; the report leaves that time out.

    Yields:
        An `Explanation`, which can also be read inside the block or after an exception.
    """
    explanation = Explanation()
    try:
        yield explanation
    finally:
        explanation._finish()
