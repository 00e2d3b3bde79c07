"""Turn measured rows into the Markdown table of docs/guide/performance.md."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any

START_MARKER, END_MARKER = "<!-- figures -->", "<!-- /figures -->"
COLUMNS = {"braid": "Braid", "compile": "torch.compile", "peer": "best peer"}
PEER_NAMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "jax": "JAX", "llama.cpp": "llama.cpp"}
NOT_RUN, LOSS_MARK = "—", "▼"


@dataclass(frozen=True)
class Row:
    program: str
    description: str
    results: dict[str, dict[str, Any]]  # by backend, as compare.measure returns them

    def backend_in(self, column: str) -> str | None:
        """For "peer" it is the fastest one, and one that failed only if all did."""
        backends = [backend for backend in (PEER_NAMES if column == "peer" else [column]) if backend in self.results]
        return max(backends, key=lambda backend: self.speed(backend) or 0, default=None)

    def speed(self, column: str) -> float | None:
        """As a multiple of eager's. Takes a backend or "peer"."""
        backend = self.backend_in(column) if column == "peer" else column
        if backend not in self.results or "error" in self.results[backend] or "error" in self.results["eager"]:
            return None
        return self.results["eager"]["step"] / self.results[backend]["step"]


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[Row]

    def rows_with(self, *columns: str) -> list[Row]:
        return [row for row in self.rows if all(row.speed(column) for column in columns)]


def mean_speed(rows: list[Row], column: str) -> float | None:
    speeds = [speed for row in rows if (speed := row.speed(column))]
    return statistics.geometric_mean(speeds) if speeds else None


def figure(value: float) -> str:
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}"


def beats(speed: float | None, braid: float | None) -> bool:
    """Figures that print alike are a tie."""
    return speed is not None and braid is not None and speed > braid and figure(speed) != figure(braid)


def bold_if(wins: bool, text: str) -> str:
    return f"**{text}**" if wins else text


def why_no_figure(result: dict[str, Any], backend: str) -> str:
    if "warm_up_limit" in result:
        return f"over {result['warm_up_limit']:.0f} s to {'compile' if 'compile' in backend else 'start'}"
    return "wrong result" if result.get("error", "").startswith("wrong result") else "failed"


def cell(row: Row, column: str) -> str:
    backend, speed = row.backend_in(column), row.speed(column)
    if backend is None:
        return NOT_RUN
    text = why_no_figure(row.results[backend], backend) if speed is None else figure(speed)
    return f"{text} {PEER_NAMES[backend]}" if column == "peer" else text


def line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def line_with_losses(labels: list[str], eager: str, cells: dict[str, str], winners: set[str]) -> str:
    braid = cells["braid"] + (LOSS_MARK if winners else "")
    rivals = [bold_if(column in winners, cells[column]) for column in ("compile", "peer")]
    return line([*labels, bold_if("eager" in winners and bool(eager), eager), braid, *rivals])


def winners_over_braid(rows: list[Row]) -> set[str]:
    """Each rival is compared with Braid over the rows for which both have a figure."""
    winners = set()
    for rival in ("eager", "compile", "peer"):
        shared = [row for row in rows if row.speed(rival) and row.speed("braid")]
        if beats(mean_speed(shared, rival), mean_speed(shared, "braid")):
            winners.add(rival)
    return winners


def program_line(row: Row) -> str:
    cells = {column: cell(row, column) for column in COLUMNS}
    if "braid-compile" in row.results:
        cells["braid"] += f" ({cell(row, 'braid-compile')})"
    if row.speed("eager") and not row.speed("braid"):
        cells["braid"] += LOSS_MARK
    eager = figure(1e3 * row.results["eager"]["step"]) if row.speed("eager") else "failed"
    return line_with_losses([row.program, row.description], eager, cells, winners_over_braid([row]))


def mean_cell(section: Section, column: str) -> str:
    rows, speed = section.rows_with(column), mean_speed(section.rows, column)
    if speed is None:
        return NOT_RUN
    return figure(speed) + (f" ({len(rows)} of {len(section.rows)})" if len(rows) < len(section.rows) else "")


def mean_line(section: Section) -> str:
    cells = {column: mean_cell(section, column) for column in COLUMNS}
    if section.rows_with("braid-compile") == section.rows:
        cells["braid"] += f" ({mean_cell(section, 'braid-compile')})"
    labels = [f"***{section.title}***", "*geometric mean*"]
    return line_with_losses(labels, "", cells, winners_over_braid(section.rows))


def table(sections: list[Section]) -> str:
    lines = [line(["program", "what it does", "eager, ms", *COLUMNS.values()]), "|---|---|--:|--:|--:|--:|"]
    for section in sections:
        lines += [mean_line(section), *map(program_line, section.rows)]
    return "\n".join(lines)


def with_figures(page: str, figures: str) -> str:
    """Replaces what lies between the page's marker lines."""
    before, start, rest = page.partition(f"{START_MARKER}\n")
    _, end, after = rest.partition(END_MARKER)
    if not start or not end:
        raise ValueError(f"it needs a line {START_MARKER} and a later line {END_MARKER}")
    return f"{before}{start}{figures}\n{end}{after}"
