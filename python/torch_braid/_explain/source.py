"""Finds a line's place among the installed libraries, and the statement that it is part of."""

from __future__ import annotations

import ast
import functools
import glob
import linecache
import os
import site
import sys

from torch_braid._explain.findings import Line


@functools.lru_cache(maxsize=256)
def _holds_installed_packages(folder: str) -> bool:
    if os.path.basename(folder) in ("site-packages", "dist-packages"):
        return True
    return any(glob.iglob(os.path.join(glob.escape(folder), "*.dist-info")))


def library_folders() -> list[str]:
    """Any other folder on the path counts too, if pip has installed into it and it is not the script's own."""
    added = [folder for folder in sys.path if folder and _holds_installed_packages(folder)]
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    own = os.path.dirname(os.path.abspath(script)) if script else os.getcwd()
    return [*site.getsitepackages(), site.getusersitepackages(), *(folder for folder in added if folder != own)]


def short_path(file: str) -> str:
    """Return a library's file from its package's root, since many have a utils.py, and any other by its name."""
    prefixes = [os.path.join(folder, "") for folder in library_folders()]
    inside = [file.removeprefix(prefix) for prefix in prefixes if file.startswith(prefix)]
    return min(inside, key=len, default=os.path.basename(file))


@functools.lru_cache(maxsize=64)
def _statement_spans(source: str) -> list[range]:
    """Return the lines of each statement. For one with a body, they are those of its head."""
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except (SyntaxError, ValueError):
        return []
    spans = []
    for statement in statements:
        body = getattr(statement, "body", None) or [case.pattern for case in getattr(statement, "cases", ())]
        end = body[0].lineno if body else (statement.end_lineno or statement.lineno) + 1
        spans.append(range(statement.lineno, end))
    return spans


def statement_at(line: Line | None) -> str:
    """Return the whole statement on one line."""
    if line is None:
        return ""
    lines = linecache.getlines(line.file)
    spans = (span for span in _statement_spans("".join(lines)) if line.number in span)
    numbers = min(spans, key=len, default=range(line.number, line.number + 1))
    parts = (linecache.getline(line.file, number).strip() for number in numbers)
    return " ".join(part for part in parts if part and not part.startswith("#"))
