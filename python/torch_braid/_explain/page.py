"""An explanation as one HTML page, which loads nothing and has no script."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator

from torch_braid._explain.advice import advise, headline
from torch_braid._explain.drawing import DrawingError, as_svg, drawn_steps, step_anchor
from torch_braid._explain.findings import Findings, Plan
from torch_braid._explain.summary import summary, time_table
from torch_braid._explain.tables import Row, Table, column_names, tables
from torch_braid._explain.time_split import split_time
from torch_braid._explain.wording import (
    counted,
    format_bytes,
    format_place,
    format_seconds,
    format_share,
    listed,
    printable,
)

_MOST_DRAWINGS = 40
_MOST_LINKS = 8
_ROWS_UNFOLDED = 8
_FULL_SIZE_SWITCH = '<label class="note"><input type="checkbox"> full size</label>'

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Braid explain</title>
<style>
body { font: 14px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 1400px; margin: auto;
       padding: 8px 24px 48px; }
h1 { font-size: 22px; } h2 { font-size: 16px; margin: 20px 0 4px; } p { margin: 3px 0; }
a { color: #0b5cad; text-decoration: none; } summary { cursor: pointer; }
table { border-collapse: collapse; }
th, td { padding: 2px 14px 2px 0; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e7eb; }
th, .note { color: #59636e; font-weight: normal; }
.figure { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.code, pre { font: 12px/20px ui-monospace, monospace; }
pre { background: #f5f6f8; padding: 8px; margin: 4px 0; overflow: auto; max-height: 420px; }
.fold > input, .fold > input:not(:checked) ~ table .folded, .fold > input:checked ~ label { display: none; }
.fold > label { color: #0b5cad; cursor: pointer; } .fold { overflow-x: auto; }
li { max-width: 900px; margin-bottom: 12px; } li pre { white-space: pre-wrap; }
section { border-top: 2px solid #d0d7de; margin-top: 28px; }
.plan { display: flex; flex-wrap: wrap; gap: 16px; margin-top: 10px; align-items: flex-start; }
.drawing, .steps { flex: 1 1 380px; min-width: 0; max-height: 90vh; overflow: auto; }
.drawing { flex: 3 1 560px; border: 1px solid #e4e7eb; padding: 8px; box-sizing: border-box; }
.drawing svg { display: block; margin: auto; } .drawing > label { cursor: pointer; }
.drawing:not(:has(:checked)) svg { max-width: 100%; height: auto; }
.step { border-left: 4px solid #4aa8f0; padding: 2px 8px; margin-bottom: 8px; }
.step.builtin { border-color: #f5a04c; } .step:target { background: #fff8d6; }
</style>
</head>
<body>
<h1>Braid explain</h1>"""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _note(text: str) -> str:
    return f'<p class="note">{_text(text)}</p>'


def _folded_text(title: str, text: str) -> str:
    return f"<details><summary>{_text(title)}</summary><pre>{html.escape(text)}</pre></details>"


def _op_lines(plan: Plan, ops: Iterable[int]) -> str:
    return "\n".join(plan.ops[op].name + plan.ops[op].signature for op in ops)


def _class_attribute(table: Table, column: str) -> str:
    if column in table.figures:
        return ' class="figure"'
    if column == "code":
        return ' class="code"'
    return ""


def _row_cells(table: Table, row: Row) -> Iterator[str]:
    for column, cell in zip(table.figures + table.words, row.cells, strict=True):
        yield f"<td{_class_attribute(table, column)}>{_text(cell)}</td>"
    if row.plans:
        links = [f'<a href="#graph-{plan.name}">{plan.name}</a>' for plan in row.plans]
        yield f"<td>{listed(links, _MOST_LINKS)}</td>"


def _table(table: Table, number: int) -> Iterator[str]:
    yield f'<h2>{table.title}</h2><div class="fold"><input type="checkbox" id="fold-{number}"><table><tr>'
    for name in column_names(table):
        yield f'<th class="figure">{name}</th>' if name in table.figures else f"<th>{name}</th>"
    yield "</tr>"
    for index, row in enumerate(table.rows):
        opening = "<tr>" if index < _ROWS_UNFOLDED else '<tr class="folded">'
        yield opening + "".join(_row_cells(table, row)) + "</tr>"
    yield "</table>"
    if len(table.rows) > _ROWS_UNFOLDED:
        yield f'<label for="fold-{number}">Show all {len(table.rows)}</label>'
    yield "</div>"


def _advice(findings: Findings) -> Iterator[str]:
    shown, whole = advise(findings), split_time(findings).total
    yield f"<h2>{_text(headline(shown))}</h2><ol>"
    for advice in shown:
        yield f"<li><p><b>{_text(advice.title(whole))}</b></p>{_note(str(advice.place))}"
        if advice.code:
            yield f"<pre>{_text(advice.code)}</pre>"
        yield f"<p>{_text(advice.remedy)}</p></li>"
    yield "</ol>"


def _steps(plan: Plan) -> Iterator[str]:
    whole = plan.seconds
    first_with_source: dict[str, int] = {}
    for index, step in enumerate(plan.steps):
        kind = "kernel" if step.is_kernel else "builtin"
        figures = [kind, format_seconds(step.seconds / plan.runs), format_share(step.seconds, whole)]
        figures.append(format_bytes(step.bytes / plan.runs))
        if step.blocks > 1:
            figures.append(counted(step.blocks, "block"))
        if step.seconds > 0:
            figures.append(f"{format_bytes(step.bytes / step.seconds)}/s")
        yield f'<div class="step {kind}" id="{step_anchor(plan, index)}">'
        yield f"<p><b>{index + 1}. {_text(plan.title_of(step))}</b></p>"
        yield _note(" · ".join(filter(None, figures)))
        for reason, runs in step.uncaptured.items():
            yield f"<p>Not in a CUDA graph in {runs} of {counted(plan.runs, 'run')}, because {_text(reason)}.</p>"
        if step.is_kernel:
            yield _folded_text(counted(len(step.ops), "op"), _op_lines(plan, step.ops))
            first = first_with_source.setdefault(step.source, index)
            if not step.source:
                yield _note("Its codegen shows no source.")
            elif first == index:
                yield _folded_text("source", step.source)
            else:
                yield f'<p><a href="#{step_anchor(plan, first)}">the same source as step {first + 1}</a></p>'
        else:
            yield f'<p class="code">{_text(plan.ops[step.ops[0]].signature)}</p>'
            yield f"<p>Not fused because {_text(plan.why_builtin(step))}.</p>"
        yield "</div>"


def _drawing(plan: Plan, rank: int) -> str:
    if rank >= _MOST_DRAWINGS:
        return _note(f"Only the {_MOST_DRAWINGS} slowest graphs are drawn.")
    try:
        svg = _FULL_SIZE_SWITCH + as_svg(plan)
    except DrawingError as error:
        return _note(str(error))
    drawn = drawn_steps(plan)
    if len(drawn) == len(plan.steps):
        return svg
    return _note(f"Steps {drawn.start + 1} to {drawn.stop} of {len(plan.steps)}, the slowest stretch.") + svg


def _plan(findings: Findings, plan: Plan, rank: int) -> Iterator[str]:
    yield f'<section id="graph-{plan.name}"><h2>Graph {plan.name}</h2>'
    yield (
        f"<p>{counted(plan.runs, 'run')} of {format_seconds(plan.seconds / plan.runs)}: "
        f"{counted(plan.fused_ops, 'op')} fused into {counted(plan.launches, 'kernel')}, "
        f"and {counted(plan.builtins, 'builtin')}. The figures below are for one run.</p>"
    )
    yield _note(
        f"It holds {format_bytes(plan.peak_bytes)} at its peak, "
        f"where its ops one by one would hold {format_bytes(plan.peak_bytes_as_recorded)}."
    )
    for flush in findings.flushes:
        if flush.plan is plan:
            place = format_place(flush.origin.line, flush.origin.caller)
            yield _note(f"{counted(flush.total.count, 'flush')} at {place}, because {flush.reason}.")
    if plan.sizes_vary:
        yield _note("Its sizes or offsets vary. The shapes shown are those of its first run.")
    if plan.why_unplanned:
        yield _folded_text("Why it ran as recorded", plan.why_unplanned)
    used = {op for step in plan.steps for op in step.ops}
    unused = [op for op in range(len(plan.ops)) if op not in used]
    if unused:
        yield _folded_text(f"{counted(len(unused), 'op')} needed no work", _op_lines(plan, unused))
    if plan.steps:
        yield f'<div class="plan"><div class="drawing">{_drawing(plan, rank)}</div><div class="steps">'
        yield from _steps(plan)
        yield "</div></div>"
    yield "</section>"


def as_html(findings: Findings) -> str:
    parts = [_HEAD, *_advice(findings), *_table(time_table(findings), 0)]
    parts.extend(f"<p>{_text(line)}</p>" for line in summary(findings))
    for number, table in enumerate(tables(findings), 1):
        parts.extend(_table(table, number))
    for rank, plan in enumerate(findings.plans):
        parts.extend(_plan(findings, plan, rank))
    return "\n".join([*parts, "</body>", "</html>", ""])
