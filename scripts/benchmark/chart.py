"""Draw the table of figures as a chart: a line for each program, and on it a mark for each backend's speed."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from figure_table import COLUMNS, Row, Section

STYLES: dict[str, dict[str, Any]] = {
    "braid": {"color": "#0b6bcb", "marker": "o", "zorder": 4},
    "compile": {"color": "#d9730d", "marker": "s", "zorder": 3},
    "peer": {"color": "#3d3d3d", "marker": "x", "zorder": 5},
}
WIDTH_INCHES, LINE_INCHES, MARGIN_INCHES = 7.5, 0.17, 1.1
MOST_TICKS = 16  # enough for one at each doubling


def draw(sections: list[Section], picture: Path) -> None:
    import matplotlib.pyplot as plt  # here, because every measured process imports this file with figures.py

    lines: list[Section | Row] = []
    for section in sections:
        lines += [section, *section.rows]
    figure, axes = plt.subplots(figsize=(WIDTH_INCHES, MARGIN_INCHES + LINE_INCHES * len(lines)), layout="constrained")
    rows = {place: line for place, line in enumerate(lines) if isinstance(line, Row)}
    for column, label in COLUMNS.items():
        speeds = {place: speed for place, row in rows.items() if (speed := row.speed(column))}
        axes.scatter(list(speeds.values()), list(speeds), s=26, label=label, **STYLES[column])

    axes.set_yticks(range(len(lines)), [line.title if isinstance(line, Section) else line.program for line in lines])
    axes.tick_params(axis="y", labelsize=8.5, length=0)
    for place, tick in enumerate(axes.get_yticklabels()):
        if place in rows:
            axes.axhline(place, color="#e4e4e4", linewidth=0.6, zorder=1)
        else:
            tick.set_fontweight("bold")
    axes.set_xscale("log", base=2)
    axes.locator_params(axis="x", numticks=MOST_TICKS)
    axes.xaxis.set_major_formatter(lambda speed, _: f"{speed:g}" if speed >= 1 else f"1/{1 / speed:g}")
    axes.tick_params(axis="x", top=True, labeltop=True, labelsize=8.5)
    axes.axvline(1, color="black", linewidth=0.8)
    slowest, fastest = axes.get_xlim()
    axes.axvspan(slowest, 1, color="#fbeeee", zorder=0)
    axes.set(xlim=(slowest, fastest), ylim=(len(lines) - 0.3, -0.7))
    axes.set_xlabel("speed as a multiple of eager's; the shaded side is slower")
    axes.spines[["left", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(COLUMNS), frameon=False)
    figure.savefig(picture, dpi=110)
