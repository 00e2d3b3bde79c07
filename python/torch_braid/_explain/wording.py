"""Spells an explanation's figures, counts and places, for the text, the page and the drawings."""

from __future__ import annotations

from torch_braid._explain.findings import Line, Module
from torch_braid._explain.source import short_path


def format_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.1f} ms"
    return f"{seconds * 1e6:.0f} us"


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"


def format_share(seconds: float, whole: float) -> str:
    return f"{seconds / whole:.0%}" if whole > 0 else ""


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("sh") else "s"
    return f"{count} {noun}{ending}"


def listed(names: list[str], most: int) -> str:
    if len(names) > most:
        names = [*names[:most], "..."]
    return ", ".join(names)


def printable(text: str) -> str:
    """Spell out control characters, so that a name from the user's code stays one line of plain text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _locate(line: Line) -> str:
    return f"{short_path(line.file)}:{line.number}" if line.number else line.file


def format_place(line: Line | None, caller: Line | None) -> str:
    if line is None:
        return "no line of yours"
    if caller is None:
        return _locate(line)
    return f"{_locate(line)} from {_locate(caller)}"


def format_module(module: Module | None) -> str:
    if module is None:
        return ""
    return f"{module.name} ({module.class_name})" if module.name else module.class_name


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
