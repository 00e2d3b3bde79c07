"""What stands between the advice and the tables: how the time divides, and the block's totals."""

from __future__ import annotations

from torch_braid._explain.findings import Findings
from torch_braid._explain.tables import Row, Table
from torch_braid._explain.time_split import split_time, verdict_on_compiling
from torch_braid._explain.wording import counted, format_seconds, format_share


def time_table(findings: Findings) -> Table:
    split = split_time(findings)
    parts = {
        "kernels and builtins": split.kernels,
        "ops that ran at once": split.at_once,
        "Python, with PyTorch's dispatch and autograd": split.python,
        "recording ops": split.recording,
        "planning: starting graphs, and first calls of ops": split.planning,
        "outside Braid, such as loading data": split.elsewhere,
    }
    rows = [
        Row((format_seconds(seconds), format_share(seconds, split.total), name))
        for name, seconds in parts.items()
        if seconds > 0
    ]
    return Table("Where the time went", ("time", "share"), ("in",), rows)


def summary(findings: Findings) -> list[str]:
    plans, unlisted, split = findings.plans, findings.unlisted_runs, split_time(findings)
    at_once = f"{counted(findings.ops_immediate, 'op')} ran at once"
    if findings.flush_count == 0:
        return [f"Braid ran no graph in {format_seconds(findings.seconds)}, and {at_once}."]
    fused = counted(sum(plan.runs * plan.fused_ops for plan in plans), "op")
    kernels = counted(sum(plan.runs * plan.launches for plan in plans), "kernel")
    builtins = counted(sum(plan.runs * plan.builtins for plan in plans), "builtin")
    lines = [
        verdict_on_compiling(findings, split),
        f"The total is {format_seconds(split.total)} on the {findings.target} target. Explain added "
        f"{format_seconds(findings.compile_seconds)} of compiling and "
        f"{format_seconds(findings.own_seconds)} of measuring.",
        f"{counted(findings.flush_count, 'flush')} ran {fused} fused into {kernels}, and {builtins}; {at_once}.",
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
        lines.append("Outside explain, the GPU runs kernels while Python goes on, so those times overlap.")
    return lines
