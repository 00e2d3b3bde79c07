"""Advice on the time that passes outside kernels: in Python, in recording, and outside Braid."""

from __future__ import annotations

from collections.abc import Iterator

from torch_braid._explain.advice.advice import Advice
from torch_braid._explain.findings import Findings, Site, grouped
from torch_braid._explain.places import Weighted, place_of
from torch_braid._explain.time_split import (
    Compiling,
    TimeSplit,
    graph_breaks,
    judge_compiling,
    ops_between_breaks,
    sites_of_layers_by_steps,
)
from torch_braid._explain.wording import counted, format_place, format_seconds

# Most programs spend some time on other things, and Braid has no more to say about it than that.
_NOTABLE_SHARE_OUTSIDE = 0.25


def _host_time(sites: list[Site]) -> Weighted:
    return [(site.origin, site.host_seconds) for site in sites]


def recurrent_layers_by_steps(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    for sites in grouped(sites_of_layers_by_steps(findings), lambda site: site.origin.module).values():
        ops = counted(sum(site.ops for site in sites), "op")
        problem = f"a recurrent layer was recorded one time step after another, as {ops}."
        remedy = (
            "Convert the layer and its input to float32, in which Braid runs all its time steps in one call. Otherwise "
            "use larger batches, or skip the recording with torch.braid.trace."
        )
        stake = sum(site.host_seconds for site in sites)
        yield Advice("recurrent layer", stake, problem, place_of(_host_time(sites)), remedy)


def python_and_recording(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    verdict = judge_compiling(findings, split)
    if verdict not in (Compiling.HELPS, Compiling.TOO_MANY_BREAKS):
        return
    ops, breaks = findings.ops_recorded, graph_breaks(findings)
    problem = f"Python and recording took {format_seconds(split.host / ops)} for each of {counted(ops, 'op')}."
    if verdict is Compiling.HELPS:
        place = place_of(_host_time(findings.sites))
        remedy = (
            'Skip both with torch.compile(backend="braid") around the model or the whole step, or with '
            "torch.braid.trace if the sizes are fixed. Larger batches also help."
        )
        if breaks:
            remedy += (
                f" The code at {format_place(place_of(breaks).line, None)} needs a tensor's values. That splits a "
                "compiled graph, and trace refuses it, so remove it or keep it outside."
            )
    else:
        place = place_of(breaks)
        problem += (
            f" The code needs values after every {counted(round(ops_between_breaks(findings)), 'op')}, so "
            "torch.compile would gain little, and torch.braid.trace would refuse it."
        )
        remedy = (
            'Remove those reads or make them rare, and then use torch.compile(backend="braid"). If they must stay, '
            'give each op more data, as with a larger batch; for tensors this small, "cpu" may be as fast.'
        )
    yield Advice("python", split.saved_without_host, problem, place, remedy)


def time_outside_braid(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    stretches = [(site.origin, site.elsewhere_seconds) for site in findings.sites if site.elsewhere_seconds > 0]
    if split.elsewhere <= _NOTABLE_SHARE_OUTSIDE * split.total or not stretches:
        return
    problem = "the program did other things than ops on braid tensors, for long stretches that ended at this line."
    remedy = (
        "Look before it for loading data, or for work on CPU tensors or in NumPy. If it is imports, building the model "
        "or torch.compile's first call, put explain() around later steps only."
    )
    stake = min(split.elsewhere, sum(seconds for _, seconds in stretches))
    yield Advice("outside", stake, problem, place_of(stretches), remedy)
