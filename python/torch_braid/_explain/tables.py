"""The summary and the tables of an explanation, worst first. The text shows their first rows, and the page all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from torch_braid._explain.findings import Findings, Plan, Step, WideValue, Work
from torch_braid._explain.source import statement_at
from torch_braid._explain.wording import counted, format_bytes, format_place, format_seconds, format_share

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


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


def _grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _worst_first(rows: Iterable[tuple[float, Row]]) -> list[Row]:
    return [row for _, row in sorted(rows, key=lambda scored: -scored[0])]


def _distinct(plans: Iterable[Plan | None]) -> tuple[Plan, ...]:
    return tuple(dict.fromkeys(plan for plan in plans if plan is not None))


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
    for key, group in _grouped(steps, words).items():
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
    for key, group in _grouped(parts, words).items():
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
    for key, group in _grouped(((plan, value) for plan in findings.plans for value in plan.wide_values), words).items():
        _, value = group[0]
        cells = (format_bytes(value.bytes), str(len(group)), *key)
        rows.append(
            ((bool(value.why_whole), value.bytes * len(group)), Row(cells, _distinct(plan for plan, _ in group)))
        )
    rows.sort(key=lambda scored: scored[0], reverse=True)
    return Table("Wide values", ("size", "count"), ("value", "made by", "it is"), [row for _, row in rows])


def _flushes(findings: Findings) -> Table:
    rows = []
    for key, group in _grouped(findings.flushes, lambda flush: (flush.line, flush.caller, flush.reason)).items():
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
    for op in findings.immediate_ops:
        place = format_place(op.line, op.caller)
        cells = (format_seconds(op.total.seconds), str(op.total.count), op.name, place, op.reason)
        rows.append((op.total.seconds, Row(cells)))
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
    for reason, group in _grouped(misses, lambda miss: miss[2]).items():
        calls = sum(step.uncaptured[reason] for _, step, _ in group)
        names = dict.fromkeys("kernels" if step.is_kernel else plan.title_of(step) for plan, step, _ in group)
        cells = (str(calls), reason, ", ".join(names))
        rows.append((calls, Row(cells, _distinct(plan for plan, _, _ in group))))
    return Table("Not in a CUDA graph", ("calls",), ("because", "steps"), _worst_first(rows))


def tables(findings: Findings) -> list[Table]:
    """Return the tables that have rows."""
    step_figures = ("time", "share", "calls", "moved")
    every = (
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


def summary(findings: Findings) -> list[str]:
    plans, unlisted = findings.plans, findings.unlisted_runs
    flushes = sum(plan.runs for plan in plans) + unlisted.count
    at_once = f"{counted(findings.ops_immediate, 'op')} ran at once"
    if flushes == 0:
        return [f"Braid ran no graph in {format_seconds(findings.seconds)}, and {at_once}."]
    rest = max(findings.seconds - findings.graph_seconds - findings.compile_seconds, 0)
    fused = counted(sum(plan.runs * plan.fused_ops for plan in plans), "op")
    kernels = counted(sum(plan.runs * plan.launches for plan in plans), "kernel")
    builtins = counted(sum(plan.runs * plan.builtins for plan in plans), "builtin")
    lines = [
        f"Braid on {findings.target}: {format_seconds(findings.graph_seconds)} in graphs, "
        f"{format_seconds(findings.compile_seconds)} compiling, {format_seconds(rest)} in Python and all else.",
        f"{counted(flushes, 'flush')} ran {fused} fused into {kernels}, and {builtins}; {at_once}.",
    ]
    if unlisted.count:
        lines.append(
            f"There were too many graphs to list: {counted(unlisted.count, 'run')} in "
            f"{format_seconds(unlisted.seconds)} are missing from the counts of ops and the tables of steps."
        )
    if any(plan.compiles for plan in plans):
        lines.append("Graphs were compiled at first sight. Outside explain, they run unfused until they recur.")
    if any(step.is_interpreted for plan in plans for step in plan.steps):
        lines.append("Kernels were interpreted. With GCC 12 or later they are compiled, and run faster.")
    if findings.target == "cuda":
        lines.append("Steps were launched one by one and timed on the GPU, so short ones look slower than in replay.")
    return lines


def column_names(table: Table) -> tuple[str, ...]:
    names = table.figures + table.words
    if any(row.plans for row in table.rows):
        return (*names, "graph")
    return names
