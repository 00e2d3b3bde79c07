"""An explanation as plain text: the summary, and the first rows of each table."""

from __future__ import annotations

import textwrap

from torch_braid._explain.findings import Findings
from torch_braid._explain.tables import Table, column_names, summary, tables
from torch_braid._explain.wording import listed, printable

_ROWS_IN_TEXT = 5
_GRAPHS_IN_ROW = 3
_TEXT_WIDTH = 130
_GAP = "  "
_NARROWEST_WORDS = 24
_MOVED_BELOW = "(below)"
# Enough for any cause and for most statements. A large kernel's ops would fill a screen.
_MOST_LINES_BELOW_ROW = 6


def _grid(table: Table) -> list[tuple[str, ...]]:
    """The names of the columns, and then the cells of the first rows."""
    names = column_names(table)
    grid = [names]
    for row in table.rows[:_ROWS_IN_TEXT]:
        cells = [printable(cell) for cell in row.cells]
        has_graph_column = len(names) > len(cells)
        if has_graph_column:
            cells.append(listed([plan.name for plan in row.plans], _GRAPHS_IN_ROW))
        grid.append(tuple(cells))
    return grid


def _column_widths(table: Table, grid: list[tuple[str, ...]]) -> list[int]:
    """The last column of words gives way where the table would be too wide."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    excess = sum(widths) + len(_GAP) * len(widths) - _TEXT_WIDTH
    if table.words and excess > 0:
        last = len(table.figures) + len(table.words) - 1
        narrowest = min(widths[last], _NARROWEST_WORDS)
        widths[last] = max(widths[last] - excess, narrowest)
    return widths


def _row_as_text(table: Table, cells: tuple[str, ...], widths: list[int]) -> str:
    """A cell that is too long for its column goes below the row, from where the words begin."""
    figures = len(table.figures)
    indent = " " * sum(widths[:figures]) + _GAP * (figures + 2)
    padded, below = [], []
    for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        fits = len(cell) <= width
        if not fits:
            below += textwrap.wrap(cell, _TEXT_WIDTH - len(indent), max_lines=_MOST_LINES_BELOW_ROW, placeholder=" ...")
        text = cell if fits else _MOVED_BELOW
        padded.append(text.rjust(width) if column < figures else text.ljust(width))
    return "\n".join([_GAP + _GAP.join(padded).rstrip(), *(indent + line for line in below)])


def _table_as_text(table: Table) -> str:
    grid = _grid(table)
    widths = _column_widths(table, grid)
    lines = [_row_as_text(table, cells, widths) for cells in grid]
    if len(table.rows) > _ROWS_IN_TEXT:
        lines.append(f"{_GAP}and {len(table.rows) - _ROWS_IN_TEXT} more")
    return "\n".join([table.title, *lines])


def as_text(findings: Findings) -> str:
    return "\n\n".join(["\n".join(summary(findings)), *map(_table_as_text, tables(findings))])
