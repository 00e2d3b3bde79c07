"""The findings that open a report. Each rule yields what it sees, and those with the most time at stake are shown."""

from __future__ import annotations

from torch_braid._explain.advice import flushes, host, kernels, products
from torch_braid._explain.advice.advice import Advice
from torch_braid._explain.findings import Findings
from torch_braid._explain.time_split import split_time

__all__ = ["Advice", "advise", "headline"]

_RULES = (
    flushes.frequent_reads,
    flushes.ops_at_once,
    flushes.first_calls,
    flushes.graphs_that_never_recur,
    host.recurrent_layers_by_steps,
    host.python_and_recording,
    host.time_outside_braid,
    kernels.slow_builtins,
    kernels.unplanned_graphs,
    kernels.interpreted_kernels,
    kernels.whole_intermediates,
    products.dominant_products,
)
_MOST_SHOWN = 3
# Of the block's time. A smaller gain is hard to tell from noise.
_SMALLEST_STAKE = 0.03


def advise(findings: Findings) -> list[Advice]:
    """Return the largest stakes first. What takes most of the time and cannot be improved comes last, if at all."""
    split = split_time(findings)
    found = [advice for rule in _RULES for advice in rule(findings, split)]
    worthwhile = [advice for advice in found if advice.stake is None or advice.stake > _SMALLEST_STAKE * split.total]
    return sorted(worthwhile, key=lambda advice: -(advice.stake or 0))[:_MOST_SHOWN]


def headline(shown: list[Advice]) -> str:
    if any(advice.stake is not None for advice in shown):
        return "What to change, with the most time at stake first"
    return f"Braid found nothing to change that would save more than {_SMALLEST_STAKE:.0%} of the time."
