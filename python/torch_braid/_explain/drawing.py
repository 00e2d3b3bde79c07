"""Draws a plan's steps and the data between them with Graphviz."""

from __future__ import annotations

import itertools
import subprocess
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torch_braid._explain.findings import Plan
from torch_braid._explain.wording import format_bytes, format_seconds, printable, shortened

# Graphviz's time grows faster than the graph, and nobody can read a larger drawing.
MOST_STEPS = 120
_TIMEOUT_SECONDS = 30
_KERNEL_HUE, _BUILTIN_HUE = 0.57, 0.08


class DrawingError(Exception):
    pass


def step_anchor(plan: Plan, index: int) -> str:
    return f"graph-{plan.name}-step-{index + 1}"


def drawn_steps(plan: Plan) -> range:
    """Return the longest-running stretch of steps that fits in a drawing."""
    count = min(len(plan.steps), MOST_STEPS)
    elapsed = list(itertools.accumulate((step.seconds for step in plan.steps), initial=0.0))
    start = max(range(len(plan.steps) - count + 1), key=lambda first: elapsed[first + count] - elapsed[first])
    return range(start, start + count)


def _label(lines: Iterable[str]) -> str:
    """Graphviz reads backslash escapes and HTML entities even in a quoted string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return 'label="' + "\\n".join(printable(line).translate(escapes) for line in lines) + '"'


def _buffers_label(plan: Plan, buffers: list[int]) -> str:
    labels = [plan.buffers[buffer].label for buffer in buffers]
    if len(labels) > 3:
        labels = [*labels[:2], f"and {len(labels) - 2} more"]
    return _label(labels)


def _step_node(plan: Plan, index: int, slowest: float) -> str:
    step = plan.steps[index]
    if step.is_kernel:
        kind, hue, style = "kernel", _KERNEL_HUE, "filled,rounded"
    else:
        kind, hue, style = "builtin", _BUILTIN_HUE, "filled"
    title = textwrap.wrap(shortened(f"{index + 1}. {plan.title_of(step)}", 120), 32)
    figures = f"{format_seconds(step.seconds / plan.runs)}, {format_bytes(step.bytes / plan.runs)}"
    share_of_slowest = step.seconds / slowest if slowest > 0 else 0
    saturation = 0.1 + 0.5 * share_of_slowest
    return (
        f'step{index} [{_label([*title, figures])} style="{style}" '
        f'fillcolor="{hue} {saturation:.2f} 1" href="#{step_anchor(plan, index)}" tooltip="{kind}"]'
    )


def _edges_into(plan: Plan, index: int, writers: dict[int, list[int]]) -> Iterator[str]:
    """One edge from each step that wrote what this one reads, and one from a label for all the rest."""
    outside = f"in{index}"
    sources = defaultdict(list)
    for buffer in plan.steps[index].reads:
        if not writers[buffer]:
            sources[outside].append(buffer)
        for writer in writers[buffer]:
            sources[f"step{writer}"].append(buffer)
    for source, buffers in sources.items():
        if source == outside:
            yield f"{source} [{_buffers_label(plan, buffers)} shape=plain fontsize=9 fontcolor=gray35]"
            yield f"{source} -> step{index} [color=gray65]"
        else:
            yield f"{source} -> step{index} [{_buffers_label(plan, buffers)}]"


def _edges_to_results(plan: Plan, writers: dict[int, list[int]]) -> Iterator[str]:
    results = defaultdict(list)
    for buffer, indices in writers.items():
        if indices and plan.buffers[buffer].is_live:
            results[indices[-1]].append(buffer)
    for index, buffers in results.items():
        yield f"out{index} [{_buffers_label(plan, buffers)} shape=plain fontsize=9 fontcolor=darkgreen]"
        yield f"step{index} -> out{index} [color=darkgreen]"


def _statements(plan: Plan, drawn: range) -> Iterator[str]:
    slowest = max(step.seconds for step in plan.steps)
    # A step may write only part of a buffer, so the earlier writers count until one reads what it changes.
    writers: dict[int, list[int]] = defaultdict(list)
    for index in drawn:
        step = plan.steps[index]
        yield _step_node(plan, index, slowest)
        yield from _edges_into(plan, index, writers)
        for buffer in step.writes:
            if buffer in step.reads:
                writers[buffer].clear()
            writers[buffer].append(index)
    yield from _edges_to_results(plan, writers)


def as_dot(plan: Plan) -> str:
    header = [
        f'graph [id="drawing-{plan.name}" bgcolor=transparent ranksep=0.2 nodesep=0.25 tooltip=" "]',
        'graph [pack=12 packmode="graph"]',  # or an optimizer's independent kernels make one very wide row
        "node [shape=box fontname=Helvetica fontsize=10 color=gray45]",
        "edge [fontname=Helvetica fontsize=9 fontcolor=gray35 color=gray35 arrowsize=0.6]",
    ]
    return "\n".join(["digraph plan {", *header, *_statements(plan, drawn_steps(plan)), "}"])


def as_svg(plan: Plan) -> str:
    """Return an <svg> element, or raise a DrawingError that tells the reader what to do."""
    try:
        process = subprocess.run(
            ["dot", "-Tsvg"], input=as_dot(plan), capture_output=True, encoding="utf-8", timeout=_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise DrawingError(
            "To see the graph drawn, install Graphviz (apt install graphviz, or conda install graphviz), "
            "so that dot is on the PATH."
        ) from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DrawingError(f"Graphviz could not draw this graph: {error}") from None
    if process.returncode != 0 or "<svg" not in process.stdout:
        raise DrawingError(f"Graphviz could not draw this graph: {process.stderr.strip()}")
    return process.stdout[process.stdout.index("<svg") :]
