"""How the time of a block divides, and what skipping Python and recording could gain."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from torch_braid._explain import causes
from torch_braid._explain.findings import Findings, Origin, Site
from torch_braid._explain.wording import counted

# Below this share of the time, the gain is lost in the noise of most measurements.
_SHARE_WORTH_COMPILING = 0.2
# Checking the guards of a compiled graph and calling it takes about as long as Python takes for a dozen ops, so a graph
# must be some times longer than that to gain much.
_OPS_WORTH_A_GRAPH = 32
# If fewer of the ops that ran were recorded, the rest came from traced or compiled functions.
_RECORDED_SHARE_OF_PROGRAMS = 0.25
_RECURRENT_CLASSES = ("LSTM", "GRU", "RNN")


@dataclass(frozen=True)
class TimeSplit:
    """The program's own seconds. Compiling and measuring are left out, since explain causes them."""

    kernels: float  # generated kernels and builtins
    at_once: float
    python: float
    recording: float
    planning: float  # the part of each flush outside its steps, and learning what new calls return
    elsewhere: float
    kernels_overlap: bool  # a GPU runs them while the host goes on

    @property
    def host(self) -> float:
        """What a traced or compiled function skips."""
        return self.python + self.recording

    @property
    def total(self) -> float:
        return self.kernels + self.at_once + self.host + self.planning + self.elsewhere

    @property
    def saved_without_host(self) -> float:
        """The most that skipping Python and recording could save."""
        if not self.kernels_overlap:
            return self.host
        return min(self.host, max(self.total - 2 * self.kernels, 0))

    @property
    def speedup_without_host(self) -> float:
        before = max(self.total - self.kernels, self.kernels) if self.kernels_overlap else self.total
        after = before - self.saved_without_host
        return before / after if after > 0 else 1


def split_time(findings: Findings) -> TimeSplit:
    sites = findings.sites
    parts = {
        "kernels": findings.graph_seconds,
        "at_once": sum(op.total.seconds for op in findings.immediate_ops),
        "python": sum(site.python_seconds for site in sites),
        "recording": sum(site.recording_seconds for site in sites),
        "planning": sum(flush.overhead_seconds for flush in findings.flushes)
        + sum(site.learning_seconds for site in sites),
    }
    # The parts are sums over threads, and may exceed the block's time.
    rest = findings.seconds - findings.compile_seconds - findings.own_seconds - sum(parts.values())
    return TimeSplit(**parts, elsewhere=max(rest, 0), kernels_overlap=findings.target == "cuda")


def graph_breaks(findings: Findings) -> list[tuple[Origin, float]]:
    """Return how often each place did what ends a graph of torch.compile, or keeps it from skipping Python."""
    reads = [(flush.origin, flush.total.count) for flush in findings.flushes if flush.reason in causes.READS]
    ops = [(op.origin, op.total.count) for op in findings.immediate_ops if op.reason in causes.UNTRACEABLE]
    return [*reads, *ops]


def sites_of_layers_by_steps(findings: Findings) -> list[Site]:
    """Return those in PyTorch's recurrent layers that did not run whole. A GPU runs them whole, in cuDNN."""
    if findings.target != "cpu":
        return []
    whole = {op.origin.module for op in findings.immediate_ops if op.reason == causes.WHOLE_RECURRENT_LAYER}
    modules = ((site, site.origin.module) for site in findings.sites)
    return [
        site for site, module in modules if module and module.class_name in _RECURRENT_CLASSES and module not in whole
    ]


class Compiling(enum.Enum):
    """Whether torch.compile or torch.braid.trace would help."""

    HELPS = enum.auto()
    ALREADY_DONE = enum.auto()
    LITTLE_TO_SKIP = enum.auto()
    TOO_MANY_BREAKS = enum.auto()
    RECURRENT_LAYERS = enum.auto()


def ops_between_breaks(findings: Findings) -> float:
    return findings.ops_recorded / max(sum(count for _, count in graph_breaks(findings)), 1)


def judge_compiling(findings: Findings, split: TimeSplit) -> Compiling:
    if findings.ops_recorded < _RECORDED_SHARE_OF_PROGRAMS * sum(plan.runs * len(plan.ops) for plan in findings.plans):
        return Compiling.ALREADY_DONE
    if findings.ops_recorded == 0 or split.saved_without_host <= _SHARE_WORTH_COMPILING * split.total:
        return Compiling.LITTLE_TO_SKIP
    if 2 * sum(site.ops for site in sites_of_layers_by_steps(findings)) > findings.ops_recorded:
        return Compiling.RECURRENT_LAYERS
    if graph_breaks(findings) and ops_between_breaks(findings) < _OPS_WORTH_A_GRAPH:
        return Compiling.TOO_MANY_BREAKS
    return Compiling.HELPS


def verdict_on_compiling(findings: Findings, split: TimeSplit) -> str:
    speedup = f"{split.speedup_without_host:.1f}x"
    verdicts = {
        Compiling.HELPS: f"skips Python and recording, so it could make this at most {speedup} as fast.",
        Compiling.ALREADY_DONE: "has nothing to add: most ops already come from traced or compiled functions.",
        Compiling.LITTLE_TO_SKIP: f"would gain little (at most {speedup}): it skips only Python and recording.",
        Compiling.RECURRENT_LAYERS: "would gain little: it leaves out PyTorch's recurrent layers.",
        Compiling.TOO_MANY_BREAKS: "would gain little as the code stands: it needs values after every "
        f"{counted(round(ops_between_breaks(findings)), 'op')}.",
    }
    return f'torch.compile(backend="braid") {verdicts[judge_compiling(findings, split)]}'
