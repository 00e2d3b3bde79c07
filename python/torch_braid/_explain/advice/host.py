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


def _are_in_a_library(breaks: Weighted) -> bool:
    return 2 * sum(count for origin, count in breaks if origin.caller) > sum(count for _, count in breaks)


def _how_to_compile(breaks: Weighted) -> str:
    remedy = (
        'Skip both with torch.compile(backend="braid") around the model or the whole step, or with torch.braid.trace '
        "if the sizes are fixed. Larger batches also help."
    )
    if not breaks:
        return remedy
    line = format_place(place_of(breaks).line, None)
    if _are_in_a_library(breaks):
        return f"{remedy} The library called at {line} reads values, so compile the forward that it calls."
    return (
        f"{remedy} The code at {line} needs a tensor's values. That splits a compiled graph, and trace refuses it, so "
        "remove it or keep it outside."
    )


def _how_to_live_with(breaks: Weighted) -> str:
    if _are_in_a_library(breaks):
        first = "Those reads are the library's, so look for an option with fewer, such as a fixed number of steps."
    else:
        first = 'Remove those reads or make them rare, and then use torch.compile(backend="braid").'
    return f'{first} Otherwise give each op more data, as with a larger batch. For small tensors, "cpu" may be as fast.'


def python_and_recording(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    verdict = judge_compiling(findings, split)
    if verdict not in (Compiling.HELPS, Compiling.TOO_MANY_BREAKS):
        return
    ops, breaks = findings.ops_recorded, graph_breaks(findings)
    problem = f"Python and recording took {format_seconds(split.host / ops)} for each of {counted(ops, 'op')}."
    if verdict is Compiling.HELPS:
        place, remedy = place_of(_host_time(findings.sites)), _how_to_compile(breaks)
    else:
        place, remedy = place_of(breaks), _how_to_live_with(breaks)
        problem += (
            f" The code needs values after every {counted(round(ops_between_breaks(findings)), 'op')}, so "
            "torch.compile would gain little, and torch.braid.trace would refuse it."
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
