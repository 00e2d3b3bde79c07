"""What an explanation holds.

backend/explain/explain_report.h collects it, and register/api/explain_ops.cpp names the fields.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Line:
    file: str
    number: int


@dataclass(frozen=True)
class Total:
    count: int
    seconds: float


@dataclass(frozen=True)
class Op:
    name: str  # as in "add.Tensor"
    signature: str  # dtypes and sizes, in the first run


@dataclass(frozen=True)
class Buffer:
    label: str
    is_input: bool
    is_live: bool  # a tensor refers to it after the run


@dataclass(frozen=True)
class Work:
    """The runs in which one library or kernel computed a step's products."""

    computed_by: str
    runs: Total
    operations: float  # multiplications and additions


@dataclass(frozen=True)
class Step:
    """A kernel or a builtin. Its calls, seconds and bytes are totals over the runs of its plan."""

    is_kernel: bool
    is_interpreted: bool
    ops: list[int]
    reads: list[int]
    writes: list[int]
    refusal: str  # why a builtin did not fuse; empty if its graph has no plan
    source: str
    launches: int  # in one call
    blocks: int  # its calls in the first run: more than one if it is streamed
    calls: int
    seconds: float
    bytes: int
    uncaptured: dict[str, int]  # the runs in which no CUDA graph held it, by reason
    products: list[int]  # those of its ops that are matrix products, convolutions or attention
    work: list[Work]


@dataclass(frozen=True)
class WideValue:
    """A large intermediate, with the sizes of the first run."""

    buffer: int
    op: int | None  # None if it exists only inside one
    bytes: int
    blocks: int
    why_whole: str  # empty if it is streamed


@dataclass(frozen=True)
class Compile:
    cause: str
    seconds: float
    kernels: int  # those that no cache had
    failed: bool


@dataclass(frozen=True, eq=False)
class Plan:
    """One way in which a graph ran: through a plan, or as recorded."""

    name: str  # "3" for the first plan of graph 3, then "3.2"
    why_unplanned: str
    ops: list[Op]
    buffers: list[Buffer]
    steps: list[Step]
    compiles: list[Compile]
    wide_values: list[WideValue]
    peak_bytes: int  # without the inputs that outlast a run, and what builtins allocate inside
    peak_bytes_as_recorded: int  # the same if every op were a builtin
    runs: int
    sizes_vary: bool

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def fused_ops(self) -> int:
        return len({op for step in self.steps if step.is_kernel for op in step.ops})

    @property
    def launches(self) -> int:
        return sum(step.launches * step.blocks for step in self.steps)

    @property
    def builtins(self) -> int:
        return sum(step.blocks for step in self.steps if not step.is_kernel)

    def title_of(self, step: Step) -> str:
        """Return a builtin's name, or those of a kernel's ops, as in "mul x2, add"."""
        if not step.is_kernel:
            return self.ops[step.ops[0]].name
        names = Counter(self.ops[op].name.partition(".")[0] for op in step.ops)
        return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in names.items())

    def why_builtin(self, step: Step) -> str:
        return step.refusal or self.why_unplanned.partition("\n")[0]


@dataclass(frozen=True)
class Flush:
    line: Line | None
    caller: Line | None  # the user's own line, if `line` is in a library
    reason: str
    plan: Plan | None  # None past the limit on plans
    total: Total


@dataclass(frozen=True)
class ImmediateOp:
    line: Line | None
    caller: Line | None
    name: str
    reason: str
    total: Total


@dataclass(frozen=True)
class Findings:
    target: str
    seconds: float  # of the whole block
    ops_immediate: int
    plans: list[Plan]  # the slowest first
    flushes: list[Flush]
    immediate_ops: list[ImmediateOp]
    unlisted_runs: Total
    unlisted_compiles: Total

    @property
    def graph_seconds(self) -> float:
        return sum(plan.seconds for plan in self.plans) + self.unlisted_runs.seconds

    @property
    def compile_seconds(self) -> float:
        return sum(made.seconds for plan in self.plans for made in plan.compiles) + self.unlisted_compiles.seconds


def _parse_step(fields: dict[str, Any]) -> Step:
    work = [Work(part["computed_by"], Total(**part["runs"]), part["operations"]) for part in fields["work"]]
    return Step(**{**fields, "work": work})


def _parse_plan(name: str, fields: dict[str, Any]) -> Plan:
    return Plan(
        name=name,
        why_unplanned=fields["why_unplanned"],
        ops=[Op(**op) for op in fields["ops"]],
        buffers=[Buffer(**buffer) for buffer in fields["buffers"]],
        steps=[_parse_step(step) for step in fields["steps"]],
        compiles=[Compile(**made) for made in fields["compiles"]],
        wide_values=[WideValue(**value) for value in fields["wide_values"]],
        peak_bytes=fields["peak_bytes"],
        peak_bytes_as_recorded=fields["peak_bytes_as_recorded"],
        runs=fields["runs"],
        sizes_vary=fields["sizes_vary"],
    )


def _parse_line(fields: dict[str, Any] | None) -> Line | None:
    return None if fields is None else Line(**fields)


def _parse_flush(fields: dict[str, Any], plans: list[Plan]) -> Flush:
    reason = fields["reason"]
    # An op that runs at once gives its qualified name as the reason.
    if "::" in reason:
        reason += " runs at once"
    plan = None if fields["plan"] is None else plans[fields["plan"]]
    return Flush(_parse_line(fields["line"]), _parse_line(fields["caller"]), reason, plan, Total(**fields["total"]))


def _parse_immediate_op(fields: dict[str, Any]) -> ImmediateOp:
    line, caller = _parse_line(fields["line"]), _parse_line(fields["caller"])
    return ImmediateOp(line, caller, fields["name"], fields["reason"], Total(**fields["total"]))


def parse_findings(collected: dict[str, Any], target: str, seconds: float, ops_immediate: int) -> Findings:
    plans = []
    seen: Counter[int] = Counter()
    for fields in collected["plans"]:
        graph = fields["graph"]
        seen[graph] += 1
        name = str(graph) if seen[graph] == 1 else f"{graph}.{seen[graph]}"
        plans.append(_parse_plan(name, fields))
    return Findings(
        target=target,
        seconds=seconds,
        ops_immediate=ops_immediate,
        plans=sorted(plans, key=lambda plan: -plan.seconds),
        flushes=[_parse_flush(fields, plans) for fields in collected["flushes"]],
        immediate_ops=[_parse_immediate_op(fields) for fields in collected["immediate_ops"]],
        unlisted_runs=Total(**collected["unlisted_runs"]),
        unlisted_compiles=Total(**collected["unlisted_compiles"]),
    )
