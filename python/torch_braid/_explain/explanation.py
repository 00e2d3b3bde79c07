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
    """Spell folders as backend/explain/explain_line.cpp spells file names."""
    return [os.path.join(folder, "").encode(errors="backslashreplace").decode() for folder in folders]


def _start() -> int:
    packages = [os.path.dirname(torch.__file__), os.path.dirname(torch_braid.__file__)]
    # torch.braid itself is compiled from a string, under a relative name.
    internal = [*packages, "torch_braid", sysconfig.get_path("stdlib")]
    return int(torch.ops.braid._start_explaining([*_prefixes(internal), "<frozen "], _prefixes(library_folders())))


def _ops_immediate() -> int:
    return int(torch.ops.braid._stats()["ops_immediate"])


class Explanation:
    """What Braid did in an explain block. Inside the block, it covers the work that has run so far."""

    def __init__(self) -> None:
        self._final: Findings | None = None
        self._number = _start()
        self._immediate_before = _ops_immediate()
        self._start_time = time.perf_counter()

    def __repr__(self) -> str:
        """Return the short tables, worst first."""
        return as_text(self._findings())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a self-contained HTML page, with each graph drawn and each kernel's source."""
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
    """Collect what Braid does inside the block, on any thread.

        with torch.braid.explain() as report:
            train_step()
        print(report)
        report.save("step.html")

    Pending work runs at both ends of the block. Inside it, graphs are compiled at first sight, and each step is timed.
    """
    explanation = Explanation()
    try:
        yield explanation
    finally:
        explanation._finish()
