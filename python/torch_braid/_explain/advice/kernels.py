"""Advice on the steps of graphs, other than matrix products."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from torch_braid._explain import causes
from torch_braid._explain.advice.advice import Advice
from torch_braid._explain.findings import Findings, Plan, Step, WideValue, grouped
from torch_braid._explain.places import Weighted, place_of
from torch_braid._explain.time_split import TimeSplit
from torch_braid._explain.wording import counted, format_bytes

# The stake of a builtin is all its time, of which another formula saves only a part.
_NOTABLE_SHARE_OF_BUILTIN = 0.1
# An intermediate is out of proportion if it is so many times the size of its graph's largest input.
_WIDENING = 4


def time_by_origin(steps: Iterable[Step]) -> Weighted:
    return [item for step in steps for item in step.seconds_by_origin.items()]


def slow_builtins(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    builtins = (
        (plan, step)
        for plan in findings.plans
        for step in plan.steps
        if not (step.is_kernel or step.products or plan.why_unplanned)
    )
    for (name, refusal), group in grouped(builtins, lambda item: (item[0].title_of(item[1]), item[1].refusal)).items():
        steps = [step for _, step in group]
        seconds = sum(step.seconds for step in steps)
        if seconds <= _NOTABLE_SHARE_OF_BUILTIN * split.total:
            continue
        calls = counted(sum(step.calls for step in steps), "call")
        problem = f"{name.partition('.')[0]} ran unfused, in {calls}, because {refusal}."
        remedy = (
            "Give it less data or call it less often. If pointwise ops and reductions can do its job, use those, since "
            "they fuse."
        )
        yield Advice("builtin", seconds, problem, place_of(time_by_origin(steps)), remedy)


def unplanned_graphs(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    unplanned = (plan for plan in findings.plans if plan.why_unplanned)
    for reason, plans in grouped(unplanned, lambda plan: plan.why_unplanned.partition("\n")[0]).items():
        steps = [step for plan in plans for step in plan.steps if not step.products]
        problem = f"nothing was fused in {counted(len(plans), 'graph')}, because {reason}."
        if "BRAID_COMPILE" in reason:
            remedy = "Unset BRAID_COMPILE."
        elif "could not be compiled" in reason:
            remedy = "Run `python -m torch_braid doctor`. The saved page has the whole error, under that graph."
        else:
            remedy = "Pad the inputs to a few fixed sizes."
        yield Advice("unplanned", sum(step.seconds for step in steps), problem, place_of(time_by_origin(steps)), remedy)


def interpreted_kernels(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    steps = [step for plan in findings.plans for step in plan.steps if step.is_interpreted]
    problem = "fused kernels were interpreted, as they are when Braid finds no working C++ compiler."
    remedy = "Install GCC 12 or later, or name a compiler in CXX. `python -m torch_braid doctor` checks it."
    yield Advice("interpreted", sum(step.seconds for step in steps), problem, place_of(time_by_origin(steps)), remedy)


def _is_out_of_proportion(plan: Plan, value: WideValue) -> bool:
    largest_input = max((buffer.bytes for buffer in plan.buffers if buffer.is_input), default=0)
    return value.bytes >= _WIDENING * largest_input > 0


def _seconds_moving(plan: Plan, value: WideValue) -> float:
    """Return the value's share of the time of the steps that write or read it."""
    users = (step for step in plan.steps if value.buffer in step.reads + step.writes and step.bytes > 0)
    return sum(step.seconds * min(value.bytes * plan.runs / step.bytes, 1) for step in users)


def whole_intermediates(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    whole = (
        (plan.ops[value.op].origin, plan, value)
        for plan in findings.plans
        for value in plan.wide_values
        if value.why_whole and value.op is not None and _is_out_of_proportion(plan, value)
    )
    for (_, reason), group in grouped(whole, lambda item: (item[0].own_line, item[2].why_whole)).items():
        costs = [(origin, _seconds_moving(plan, value)) for origin, plan, value in group]
        _, plan, largest = max(group, key=lambda item: item[2].bytes)
        problem = (
            f"an intermediate of {format_bytes(largest.bytes)}, {plan.buffers[largest.buffer].label}, was stored "
            f"whole, because {reason}."
        )
        if reason == causes.STILL_REFERRED_TO:
            remedy = (
                "Unless you need it, `del` its variable before the next read of a value, and read the loss only after "
                "backward(). Braid can then compute it a few rows at a time."
            )
        else:
            remedy = "Apply that code to a part of the rows at a time, as with torch.split."
        yield Advice("intermediate", sum(seconds for _, seconds in costs), problem, place_of(costs), remedy)
