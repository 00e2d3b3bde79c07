"""An explanation as plain text: the summary, and the first rows of each table."""

from __future__ import annotations

from torch_braid._explain.findings import Findings
from torch_braid._explain.tables import Table, column_names, summary, tables
from torch_braid._explain.wording import printable, shortened

_ROWS_IN_TEXT = 5
_TEXT_WIDTH = 130
_NARROWEST_WORDS = 24


def _table_as_text(table: Table) -> str:
    names = column_names(table)
    grid = [names]
    for row in table.rows[:_ROWS_IN_TEXT]:
        graphs = ", ".join(plan.name for plan in row.plans[:3]) + (", ..." if len(row.plans) > 3 else "")
        grid.append((*map(printable, row.cells), graphs)[: len(names)])
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    if table.words:
        last = len(table.figures) + len(table.words) - 1
        excess = max(sum(widths) + 2 * len(widths) - _TEXT_WIDTH, 0)
        widths[last] = max(widths[last] - excess, min(widths[last], _NARROWEST_WORDS))
    formats = [f"{'>' if k < len(table.figures) else '<'}{width}" for k, width in enumerate(widths)]
    lines = ["  " + "  ".join(map(format, map(shortened, cells, widths), formats)).rstrip() for cells in grid]
    if len(table.rows) > _ROWS_IN_TEXT:
        lines.append(f"  and {len(table.rows) - _ROWS_IN_TEXT} more")
    return "\n".join([table.title, *lines])


def as_text(findings: Findings) -> str:
    return "\n\n".join(["\n".join(summary(findings)), *map(_table_as_text, tables(findings))])
