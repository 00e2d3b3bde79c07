"""The tables of an explanation, worst first. The text shows their first rows, and the page all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch_braid._explain.findings import Findings, Origin, Plan, Step, WideValue, Work, grouped
from torch_braid._explain.places import merged_modules
from torch_braid._explain.source import statement_at
from torch_braid._explain.time_split import split_time
from torch_braid._explain.wording import (
    counted,
    format_bytes,
    format_module,
    format_place,
    format_seconds,
    format_share,
)


@dataclass(frozen=True)
class Table:
    title: str
    figures: tuple[str, ...]  # the columns that come first, aligned to the right
    words: tuple[str, ...]  # of these, the last goes below its row where the text would be too wide
    rows: list[Row]


@dataclass(frozen=True)
class Row:
    cells: tuple[str, ...]
    plans: tuple[Plan, ...] = ()  # shown in a last column


def _worst_first(rows: Iterable[tuple[float, Row]]) -> list[Row]:
    return [row for _, row in sorted(rows, key=lambda scored: -scored[0])]


def _distinct(plans: Iterable[Plan | None]) -> tuple[Plan, ...]:
    return tuple(dict.fromkeys(plan for plan in plans if plan is not None))


@dataclass(frozen=True)
class _Spent:
    origin: Origin
    computing: float = 0
    host: float = 0
    ops: int = 0


_SPENT_FIGURES = ("time", "share", "in backward", "in Python", "ops")


def _time_spent(findings: Findings) -> Iterator[_Spent]:
    for site in findings.sites:
        if site.ops:
            yield _Spent(site.origin, host=site.host_seconds, ops=site.ops)
    for op in findings.immediate_ops:
        yield _Spent(op.origin, op.total.seconds, ops=op.total.count)
    for plan in findings.plans:
        for step in plan.steps:
            yield from (_Spent(origin, seconds) for origin, seconds in step.seconds_by_origin.items())


def _spent_row(parts: list[_Spent], whole: float, *words: str) -> tuple[float, Row]:
    seconds = sum(part.computing + part.host for part in parts)
    backward = sum(part.computing + part.host for part in parts if part.origin.is_gradient)
    host, ops = sum(part.host for part in parts), sum(part.ops for part in parts)
    figures = (
        format_seconds(seconds),
        format_share(seconds, whole) or "-",
        *map(format_seconds, (backward, host)),
        str(ops),
    )
    return seconds, Row((*figures, *words))


def _modules(findings: Findings) -> Table:
    """A module's time is without that of the modules which it calls."""
    whole = split_time(findings).total
    parts = [(part.origin.module, part) for part in _time_spent(findings) if part.origin.module]
    merged = merged_modules(module for module, _ in parts)
    rows = [
        _spent_row([part for _, part in group], whole, format_module(module))
        for module, group in grouped(parts, lambda item: merged[item[0]]).items()
    ]
    return Table("Modules", _SPENT_FIGURES, ("module",), _worst_first(rows))


def _lines(findings: Findings) -> Table:
    whole = split_time(findings).total
    rows = [
        _spent_row(parts, whole, format_place(line, caller), statement_at(line))
        for (line, caller), parts in grouped(
            _time_spent(findings), lambda part: (part.origin.line, part.origin.caller)
        ).items()
    ]
    return Table("Lines", _SPENT_FIGURES, ("line", "code"), _worst_first(rows))


def _graphs(findings: Findings) -> Table:
    whole = findings.graph_seconds
    rows = []
    for plan in findings.plans:
        counts = (plan.runs, len(plan.ops), plan.fused_ops, plan.launches, plan.builtins)
        sizes = map(format_bytes, (sum(step.bytes for step in plan.steps), plan.peak_bytes))
        cells = (format_seconds(plan.seconds), format_share(plan.seconds, whole), *map(str, counts), *sizes)
        rows.append(Row(cells, (plan,)))
    return Table("Graphs", ("time", "share", "runs", "ops", "fused", "kernels", "builtins", "moved", "peak"), (), rows)


def _step_rows(findings: Findings, is_kernel: bool) -> list[Row]:
    """Steps with the same ops share a row, or a deep model's slowest op would be spread over all its layers."""

    def words(item: tuple[Plan, Step]) -> tuple[str, ...]:
        plan, step = item
        return (plan.title_of(step),) if is_kernel else (plan.title_of(step), plan.why_builtin(step))

    whole = findings.graph_seconds
    steps = ((plan, step) for plan in findings.plans for step in plan.steps if step.is_kernel == is_kernel)
    rows = []
    for key, group in grouped(steps, words).items():
        seconds = sum(step.seconds for _, step in group)
        calls = sum(step.calls for _, step in group)
        moved = format_bytes(sum(step.bytes for _, step in group))
        cells = (format_seconds(seconds), format_share(seconds, whole), str(calls), moved, *key)
        rows.append((seconds, Row(cells, _distinct(plan for plan, _ in group))))
    return _worst_first(rows)


def _products(findings: Findings) -> Table:
    def words(item: tuple[Plan, Step, Work]) -> tuple[str, ...]:
        plan, step, work = item
        ops = [plan.ops[op] for op in step.products]
        return (", ".join(op.name for op in ops), work.computed_by, "; ".join(op.signature for op in ops))

    parts = ((plan, step, work) for plan in findings.plans for step in plan.steps for work in step.work)
    rows = []
    for key, group in grouped(parts, words).items():
        seconds = sum(work.runs.seconds for _, _, work in group)
        calls = sum(work.runs.count for _, _, work in group)
        speed = f"{sum(work.operations for _, _, work in group) / seconds / 1e9:.1f}" if seconds > 0 else "-"
        cells = (format_seconds(seconds), speed, str(calls), *key)
        rows.append((seconds, Row(cells, _distinct(plan for plan, _, _ in group))))
    return Table("Products", ("time", "GFLOP/s", "calls"), ("op", "computed by", "sizes"), _worst_first(rows))


def _wide_values(findings: Findings) -> Table:
    """Those that stay whole come first, since only they take memory."""

    def words(item: tuple[Plan, WideValue]) -> tuple[str, ...]:
        plan, value = item
        maker = "part of an op" if value.op is None else plan.ops[value.op].name
        fate = f"whole: {value.why_whole}" if value.why_whole else f"streamed in {counted(value.blocks, 'block')}"
        return (plan.buffers[value.buffer].label, maker, fate)

    rows = []
    for key, group in grouped(((plan, value) for plan in findings.plans for value in plan.wide_values), words).items():
        _, value = group[0]
        cells = (format_bytes(value.bytes), str(len(group)), *key)
        rows.append(
            ((bool(value.why_whole), value.bytes * len(group)), Row(cells, _distinct(plan for plan, _ in group)))
        )
    rows.sort(key=lambda scored: scored[0], reverse=True)
    return Table("Wide values", ("size", "count"), ("value", "made by", "it is"), [row for _, row in rows])


def _flushes(findings: Findings) -> Table:
    rows = []
    for key, group in grouped(
        findings.flushes, lambda flush: (flush.origin.line, flush.origin.caller, flush.reason)
    ).items():
        line, caller, reason = key
        count = sum(flush.total.count for flush in group)
        seconds = sum(flush.total.seconds for flush in group)
        cells = (str(count), format_seconds(seconds), reason, format_place(line, caller), statement_at(line))
        rows.append(((count, seconds), Row(cells, _distinct(flush.plan for flush in group))))
    # A flush does its harm by being frequent: the work that it runs had to be done anyway.
    rows.sort(key=lambda scored: scored[0], reverse=True)
    return Table("Flushes", ("count", "time"), ("because", "line", "code"), [row for _, row in rows])


def _immediate_ops(findings: Findings) -> Table:
    rows = []
    groups = grouped(
        findings.immediate_ops, lambda op: (op.name, format_place(op.origin.line, op.origin.caller), op.reason)
    )
    for words, ops in groups.items():
        seconds, calls = sum(op.total.seconds for op in ops), sum(op.total.count for op in ops)
        rows.append((seconds, Row((format_seconds(seconds), str(calls), *words))))
    return Table("Ops that ran at once", ("time", "calls"), ("op", "line", "because"), _worst_first(rows))


def _compiles(findings: Findings) -> Table:
    rows = []
    for plan in findings.plans:
        for made in plan.compiles:
            cause = made.cause + (" (failed)" if made.failed else "")
            rows.append((made.seconds, Row((format_seconds(made.seconds), str(made.kernels), cause), (plan,))))
    return Table("Compiles", ("time", "new kernels"), ("cause",), _worst_first(rows))


def _uncaptured(findings: Findings) -> Table:
    misses = [(plan, step, reason) for plan in findings.plans for step in plan.steps for reason in step.uncaptured]
    rows = []
    for reason, group in grouped(misses, lambda miss: miss[2]).items():
        calls = sum(step.uncaptured[reason] for _, step, _ in group)
        names = dict.fromkeys("kernels" if step.is_kernel else plan.title_of(step) for plan, step, _ in group)
        cells = (str(calls), reason, ", ".join(names))
        rows.append((calls, Row(cells, _distinct(plan for plan, _, _ in group))))
    return Table("Not in a CUDA graph", ("calls",), ("because", "steps"), _worst_first(rows))


def tables(findings: Findings) -> list[Table]:
    """Return the tables that have rows."""
    step_figures = ("time", "share", "calls", "moved")
    every = (
        _modules(findings),
        _lines(findings),
        _graphs(findings),
        Table("Builtins", step_figures, ("op", "not fused because"), _step_rows(findings, is_kernel=False)),
        Table("Kernels", step_figures, ("ops",), _step_rows(findings, is_kernel=True)),
        _products(findings),
        _wide_values(findings),
        _flushes(findings),
        _immediate_ops(findings),
        _compiles(findings),
        _uncaptured(findings),
    )
    return [table for table in every if table.rows]


def column_names(table: Table) -> tuple[str, ...]:
    names = table.figures + table.words
    if any(row.plans for row in table.rows):
        return (*names, "graph")
    return names
