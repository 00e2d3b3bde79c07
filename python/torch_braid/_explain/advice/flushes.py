"""Advice on what ends graphs early, or keeps them from recurring."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from torch_braid._explain import causes
from torch_braid._explain.advice.advice import Advice
from torch_braid._explain.findings import Findings, Flush, ImmediateOp, Line, grouped
from torch_braid._explain.places import Weighted, place_of
from torch_braid._explain.time_split import TimeSplit
from torch_braid._explain.wording import counted, listed

# A line that runs less often is not in a loop, and its result is presumably wanted.
_FEWEST_READS = 3
# The first steps of a training loop make about half as many graphs at one line.
_FEWEST_NEW_GRAPHS = 8
_OPS_NAMED = 3

_KEEP_ON_DEVICE = (
    "Keep the value in a tensor: choose with torch.where, add up statistics on the device, and read them every so many "
    "steps. In training, read after optimizer.step()."
)
# By the reason for the flush: what happens, and what to change.
_READS = {
    causes.VALUE_READ: ("reading a value, as item() or an `if` on a tensor does,", _KEEP_ON_DEVICE),
    causes.COPY_OFF_DEVICE: (
        "copying a tensor off the device, as cpu(), tolist() or print do,",
        "Collect the tensors in a list, and copy torch.stack of them once, after the loop.",
    ),
    causes.EXPORT: (
        "sharing a tensor's memory with NumPy or DLPack",
        "Do that part with PyTorch's ops, or convert once, after the loop.",
    ),
    causes.SYNCHRONIZE: ("synchronize()", "Call it only where a timer starts or stops."),
}

_FIXED_SIZES = "Keep the sizes fixed: multiply by the mask, or use torch.where or masked_fill, in place of selecting."
# For these causes the remedy lets the op's own work fuse, so its time is at stake too.
_REMEDIES_THAT_FUSE = {
    causes.CUSTOM_OP: "If its formula can be written with PyTorch's own ops, write it so, and it will fuse.",
    causes.SIZED_BY_VALUES: _FIXED_SIZES + " Pass the size where the op takes one, as repeat_interleave does.",
    causes.SIZED_BY_MASK: _FIXED_SIZES,
    causes.SHARED_MEMORY: "Give NumPy a copy, with tensor.cpu().numpy(), or go on with a clone() of the tensor.",
}
_OTHER_REMEDIES = {
    causes.FOREIGN_TENSOR: 'Move all its tensors, indices included, to "braid" once, before the loop.',
    causes.CHECKS_VALUES: "In torch.linalg, use the _ex form, such as inv_ex. Otherwise call it once on a whole batch.",
}
_GENERAL_REMEDY = "Call it less often: once on a whole batch, or outside the loop."


def _cost_of(flushes: Sequence[Flush], findings: Findings, split: TimeSplit) -> float:
    """Return the most that removing these flushes could save. The work that they ran would remain.

    What goes is their overhead, and the trip through memory of tensors that only the next graph used. A GPU also would
    not stand idle after each, while the next graph is recorded.
    """
    speed = findings.kernel_bytes_per_second
    writes_and_reads = 2 * sum(flush.carried_bytes for flush in flushes)
    lost_fusion = min(writes_and_reads / speed, findings.generated_seconds) if speed > 0 else 0
    share = sum(flush.total.count for flush in flushes) / max(findings.flush_count, 1)
    lost_overlap = share * min(split.host, split.kernels) if split.kernels_overlap else 0
    return sum(flush.overhead_seconds for flush in flushes) + lost_fusion + lost_overlap


def _by_count(events: Sequence[Flush | ImmediateOp]) -> Weighted:
    return [(event.origin, event.total.count) for event in events]


def _times(events: Sequence[Flush | ImmediateOp]) -> int:
    return sum(event.total.count for event in events)


def _names(ops: Sequence[ImmediateOp]) -> str:
    ranked = sorted(ops, key=lambda op: (op.origin.is_gradient, -op.total.seconds))
    names = (op.name.partition(".")[0] + (" in backward" if op.origin.is_gradient else "") for op in ranked)
    return listed(list(dict.fromkeys(names)), _OPS_NAMED)


def _flushes_forced_by(ops: Sequence[ImmediateOp], findings: Findings) -> list[Flush]:
    calls = {(op.origin, op.name.partition(".")[0].removeprefix("aten::")) for op in ops}
    return [flush for flush in findings.flushes if (flush.origin, flush.forcing_op.removeprefix("aten::")) in calls]


def frequent_reads(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    reads = (flush for flush in findings.flushes if flush.reason in _READS)
    for (_, reason), flushes in grouped(reads, lambda flush: (flush.origin.own_line, flush.reason)).items():
        if _times(flushes) < _FEWEST_READS:
            continue
        what, remedy = _READS[reason]
        place = place_of(_by_count(flushes))
        if all(flush.origin.caller for flush in flushes):
            remedy = (
                "The library does that, so look for an option that makes it check less often, such as a fixed number "
                "of steps, or give each call a larger batch."
            )
        problem = f"{what} ended a graph {_times(flushes)} times. Nothing fuses across that."
        yield Advice("reads", _cost_of(flushes, findings, split), problem, place, remedy)


def ops_at_once(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    forward_causes = {op.origin: op.reason for op in findings.immediate_ops if not op.origin.is_gradient}

    def line_and_cause(op: ImmediateOp) -> tuple[Line | None, str]:
        """Give a gradient the cause of its forward op, if that was immediate too, since one remedy serves both."""
        forward = dataclasses.replace(op.origin, is_gradient=False)
        return op.origin.own_line, forward_causes.get(forward, op.reason) if op.origin.is_gradient else op.reason

    for (_, cause), ops in grouped(findings.immediate_ops, line_and_cause).items():
        if cause in (causes.FIRST_CALL, causes.WHOLE_RECURRENT_LAYER):
            continue
        stake = _cost_of(_flushes_forced_by(ops, findings), findings, split)
        if cause in _REMEDIES_THAT_FUSE:
            stake += sum(op.total.seconds for op in ops)
        problem = f"{_names(ops)} ran at once and unfused, {counted(_times(ops), 'time')}, because {cause}."
        remedy = (_REMEDIES_THAT_FUSE | _OTHER_REMEDIES).get(cause, _GENERAL_REMEDY)
        yield Advice("at once", stake, problem, place_of(_by_count(ops)), remedy)


def first_calls(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    ops = [op for op in findings.immediate_ops if op.reason == causes.FIRST_CALL]
    costs = [(site.origin, site.learning_seconds) for site in findings.sites if site.learning_seconds > 0]
    costs += [(flush.origin, _cost_of([flush], findings, split)) for flush in _flushes_forced_by(ops, findings)]
    problem = "ops were called with sizes that Braid had not seen, so it had to find out what they return."
    if ops:
        problem += f" For that, {_names(ops)} ran at once, {counted(_times(ops), 'time')}."
    remedy = (
        "That is paid once for each size, so run a few steps before the explain block. If sizes keep changing, pad "
        "them to a few fixed ones."
    )
    yield Advice("first calls", sum(seconds for _, seconds in costs), problem, place_of(costs), remedy)


def graphs_that_never_recur(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    """The stake is not the compiling, which only explain does for such graphs, but the fusion that they lose outside.

    An op on its own takes at most about as long as a kernel that holds it.
    """
    for flushes in grouped(findings.flushes, lambda flush: flush.origin.own_line).values():
        new = sum(flush.compiles for flush in flushes)
        if new < _FEWEST_NEW_GRAPHS or 2 * new <= _times(flushes):
            continue
        plans = {flush.plan for flush in flushes if flush.plan and flush.plan.compiles and flush.plan.runs == 1}
        stake = sum(step.seconds * (len(step.ops) - 1) for plan in plans for step in plan.steps if step.is_kernel)
        problem = (
            f"{new} of the {_times(flushes)} graphs that end here needed a new plan. Explain fused them, but outside "
            "it a graph runs unfused until it recurs, which would add that time."
        )
        remedy = (
            "Make the steps alike: the same ops in the same order, on a few sizes, keeping the same tensors. If these "
            "were the program's first steps, run a few before the explain block."
        )
        yield Advice("new graphs", stake, problem, place_of(_by_count(flushes)), remedy)
