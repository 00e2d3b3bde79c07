"""An explanation as plain text: the advice, the summary, and the first rows of each table."""

from __future__ import annotations

import textwrap

from torch_braid._explain.advice import Advice, advise, headline
from torch_braid._explain.findings import Findings
from torch_braid._explain.summary import summary, time_table
from torch_braid._explain.tables import Table, column_names, tables
from torch_braid._explain.time_split import split_time
from torch_braid._explain.wording import listed, printable, shortened

_ROWS_IN_TEXT = 5
_GRAPHS_IN_ROW = 3
_TEXT_WIDTH = 130
_PROSE_WIDTH = 110
_ADVICE_INDENT = "   "
_GAP = "  "
_NARROWEST_WORDS = 24
_MOVED_BELOW = "(below)"
# Enough for any cause and for most statements. A large kernel's ops would fill a screen.
_MOST_LINES_BELOW_ROW = 6


def _grid(table: Table, most_rows: int) -> list[tuple[str, ...]]:
    """The names of the columns, and then the cells of the first rows."""
    names = column_names(table)
    grid = [names]
    for row in table.rows[:most_rows]:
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


def _table_as_text(table: Table, most_rows: int = _ROWS_IN_TEXT) -> str:
    grid = _grid(table, most_rows)
    widths = _column_widths(table, grid)
    lines = [_row_as_text(table, cells, widths) for cells in grid]
    if len(table.rows) > most_rows:
        lines.append(f"{_GAP}and {len(table.rows) - most_rows} more")
    return "\n".join([table.title, *lines])


def _paragraph(text: str, opening: str = _ADVICE_INDENT) -> str:
    return textwrap.fill(
        printable(text),
        _PROSE_WIDTH,
        initial_indent=opening,
        subsequent_indent=_ADVICE_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _advice_as_text(number: int, advice: Advice, whole_seconds: float) -> str:
    lines = [_paragraph(advice.title(whole_seconds), f"{number}. "), _paragraph(str(advice.place))]
    if advice.code:
        lines.append(shortened(2 * _ADVICE_INDENT + printable(advice.code), _PROSE_WIDTH))
    return "\n".join([*lines, _paragraph(advice.remedy)])


def as_text(findings: Findings) -> str:
    shown, times, whole = advise(findings), time_table(findings), split_time(findings).total
    blocks = [
        headline(shown),
        *(_advice_as_text(number, advice, whole) for number, advice in enumerate(shown, 1)),
        _table_as_text(times, len(times.rows)),
        "\n".join(summary(findings)),
        *map(_table_as_text, tables(findings)),
    ]
    return "\n\n".join(blocks)
