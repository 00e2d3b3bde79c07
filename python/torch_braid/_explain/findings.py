"""What an explanation holds.

backend/explain/explain_report.h collects it, and register/api/explain_ops.cpp names the fields.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

_RUNS_AT_ONCE = " runs at once"


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def totals(weights: Iterable[tuple[_Key, float]]) -> dict[_Key, float]:
    summed: dict[_Key, float] = defaultdict(float)
    for key, weight in weights:
        summed[key] += weight
    return dict(summed)


@dataclass(frozen=True)
class Line:
    file: str
    number: int


@dataclass(frozen=True)
class Module:
    name: str  # within the outermost running module that contains it; empty for that one itself
    class_name: str


@dataclass(frozen=True)
class Origin:
    """The place in the program that is responsible for an op or a flush."""

    line: Line | None  # the innermost that is not PyTorch's
    caller: Line | None = None  # the user's own line, if `line` is in a library
    modules: tuple[Module, ...] = ()  # those that were running, outermost first
    is_gradient: bool = False  # the work is backward's, for what was done at that place

    @property
    def own_line(self) -> Line | None:
        return self.caller or self.line

    @property
    def module(self) -> Module | None:
        return self.modules[-1] if self.modules else None


@dataclass(frozen=True, eq=False)
class Site:
    """The host's time at one origin. backend/explain/activity.h defines the activities."""

    origin: Origin
    ops: int  # that were recorded
    python_seconds: float  # since the op before each
    recording_seconds: float
    learning_seconds: float
    elsewhere_seconds: float  # long stretches that ended here

    @property
    def host_seconds(self) -> float:
        return self.python_seconds + self.recording_seconds


@dataclass(frozen=True)
class Total:
    count: int
    seconds: float


@dataclass(frozen=True)
class Op:
    name: str  # as in "add.Tensor"
    signature: str  # dtypes and sizes, in the first run
    origin: Origin  # in the first run


@dataclass(frozen=True)
class Buffer:
    label: str
    bytes: int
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
    seconds_by_origin: dict[Origin, float]  # its products get all, or else its ops get equal shares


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
    origin: Origin
    reason: str
    plan: Plan | None  # None past the limit on plans
    total: Total  # of the steps that it ran
    overhead_seconds: float  # outside those steps, in the runs that compiled nothing
    carried_bytes: int  # at most so much was stored only for the next graph to read
    compiles: int  # the runs that made a plan

    @property
    def forcing_op(self) -> str:
        """The qualified name of the op that had to run at once, or nothing."""
        return self.reason.removesuffix(_RUNS_AT_ONCE) if self.reason.endswith(_RUNS_AT_ONCE) else ""


@dataclass(frozen=True)
class ImmediateOp:
    origin: Origin
    name: str
    reason: str
    total: Total


@dataclass(frozen=True)
class Findings:
    target: str
    seconds: float  # of the whole block
    ops_immediate: int
    plans: list[Plan]  # the slowest first
    sites: list[Site]
    flushes: list[Flush]
    immediate_ops: list[ImmediateOp]
    unlisted_runs: Total
    compile_seconds: float
    measuring_seconds: float  # explain's own work, and the steps that it timed

    @cached_property
    def graph_seconds(self) -> float:
        return sum(plan.seconds for plan in self.plans) + self.unlisted_runs.seconds

    @property
    def own_seconds(self) -> float:
        """What explain added by measuring."""
        return max(self.measuring_seconds - self.graph_seconds, 0)

    @cached_property
    def flush_count(self) -> int:
        return sum(plan.runs for plan in self.plans) + self.unlisted_runs.count

    @cached_property
    def ops_recorded(self) -> int:
        return sum(site.ops for site in self.sites)

    @cached_property
    def generated_seconds(self) -> float:
        return sum(step.seconds for plan in self.plans for step in plan.steps if step.is_kernel)

    @cached_property
    def kernel_bytes_per_second(self) -> float:
        """The fastest kernel's bandwidth. Slower kernels are bound by arithmetic and not by memory."""
        kernels = (step for plan in self.plans for step in plan.steps if step.is_kernel and step.seconds > 0)
        return max((step.bytes / step.seconds for step in kernels), default=0)


def _parse_step(fields: dict[str, Any], sites: list[Site]) -> Step:
    fields = dict(fields)
    work = [Work(part["computed_by"], Total(**part["runs"]), part["operations"]) for part in fields.pop("work")]
    by_origin = totals((sites[site].origin, seconds) for site, seconds in fields.pop("seconds_by_site").items())
    return Step(**fields, work=work, seconds_by_origin=by_origin)


def _parse_plan(name: str, fields: dict[str, Any], sites: list[Site]) -> Plan:
    return Plan(
        name=name,
        why_unplanned=fields["why_unplanned"],
        ops=[Op(op["name"], op["signature"], sites[op["site"]].origin) for op in fields["ops"]],
        buffers=[Buffer(**buffer) for buffer in fields["buffers"]],
        steps=[_parse_step(step, sites) for step in fields["steps"]],
        compiles=[Compile(**made) for made in fields["compiles"]],
        wide_values=[WideValue(**value) for value in fields["wide_values"]],
        peak_bytes=fields["peak_bytes"],
        peak_bytes_as_recorded=fields["peak_bytes_as_recorded"],
        runs=fields["runs"],
        sizes_vary=fields["sizes_vary"],
    )


def _parse_line(fields: dict[str, Any] | None) -> Line | None:
    return None if fields is None else Line(**fields)


def _parse_site(fields: dict[str, Any]) -> Site:
    fields = dict(fields)
    line, caller = _parse_line(fields.pop("line")), _parse_line(fields.pop("caller"))
    modules = tuple(Module(**module) for module in fields.pop("modules"))
    return Site(Origin(line, caller, modules, fields.pop("is_gradient")), **fields)


def _parse_flush(fields: dict[str, Any], plans: list[Plan], sites: list[Site]) -> Flush:
    reason = fields["reason"]
    return Flush(
        origin=sites[fields["site"]].origin,
        # An op that runs at once gives its qualified name as the reason.
        reason=reason + _RUNS_AT_ONCE if "::" in reason else reason,
        plan=None if fields["plan"] is None else plans[fields["plan"]],
        total=Total(**fields["total"]),
        overhead_seconds=fields["overhead_seconds"],
        carried_bytes=fields["carried_bytes"],
        compiles=fields["compiles"],
    )


def _parse_immediate_op(fields: dict[str, Any], sites: list[Site]) -> ImmediateOp:
    return ImmediateOp(sites[fields["site"]].origin, fields["name"], fields["reason"], Total(**fields["total"]))


def parse_findings(collected: dict[str, Any], target: str, seconds: float, ops_immediate: int) -> Findings:
    # The first site stands for all those past the limit.
    others, *listed = map(_parse_site, collected["sites"])
    sites = [dataclasses.replace(others, origin=Origin(Line("<other lines>", 0))), *listed]
    plans = []
    seen: Counter[int] = Counter()
    for fields in collected["plans"]:
        graph = fields["graph"]
        seen[graph] += 1
        name = str(graph) if seen[graph] == 1 else f"{graph}.{seen[graph]}"
        plans.append(_parse_plan(name, fields, sites))
    return Findings(
        target=target,
        seconds=seconds,
        ops_immediate=ops_immediate,
        plans=sorted(plans, key=lambda plan: -plan.seconds),
        sites=sites,
        flushes=[_parse_flush(fields, plans, sites) for fields in collected["flushes"]],
        immediate_ops=[_parse_immediate_op(fields, sites) for fields in collected["immediate_ops"]],
        unlisted_runs=Total(**collected["unlisted_runs"]),
        compile_seconds=collected["compile_seconds"],
        measuring_seconds=collected["measuring_seconds"],
    )
