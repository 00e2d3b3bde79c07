"""Advice for a block whose time goes to matrix products, which fusion cannot speed up."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from torch_braid._explain import causes, machine_speed
from torch_braid._explain.advice.advice import Advice
from torch_braid._explain.advice.kernels import time_by_origin
from torch_braid._explain.findings import Findings
from torch_braid._explain.places import place_of
from torch_braid._explain.time_split import TimeSplit
from torch_braid._explain.wording import format_bytes, format_share

_DOMINANT_SHARE = 0.5
# Real layers seldom reach the speed of one large square product, so this share of it counts as near.
_NEAR_FULL_SPEED = 0.6
# With fewer operations for each byte, a product waits for memory. That is 16 rows times a float32 weight.
_OPERATIONS_PER_BYTE = 8
# The operands of a smaller product stay in a core's cache.
_SMALL_BYTES = 256 << 10
_LESS_ARITHMETIC = "Fusion cannot speed that up. Only a smaller model, less data or more cores would."


def dominant_products(findings: Findings, split: TimeSplit) -> Iterator[Advice]:
    steps = [step for plan in findings.plans for step in plan.steps if step.products]
    layers = [op for op in findings.immediate_ops if op.reason == causes.WHOLE_RECURRENT_LAYER]
    seconds, layer_seconds = sum(step.seconds for step in steps), sum(op.total.seconds for op in layers)
    if seconds + layer_seconds <= _DOMINANT_SHARE * split.total or seconds + layer_seconds == 0:
        return
    place = place_of(time_by_origin(steps) + [(op.origin, op.total.seconds) for op in layers])
    share = format_share(seconds + layer_seconds, split.total)
    if layer_seconds > seconds:
        problem = f"recurrent layers and matrix products take {share} of the time, and each layer is one call already."
        remedy = f'{_LESS_ARITHMETIC} Braid computes a bfloat16 layer in float32, so compare that one with "cpu".'
        yield Advice("products", None, problem, place, remedy)
        return

    operations = sum(work.operations for step in steps for work in step.work)
    speed, moved = operations / seconds, sum(step.bytes for step in steps)
    problem = f"matrix products, convolutions and attention take {share} of the time"
    if operations < _OPERATIONS_PER_BYTE * moved:
        stake = seconds * (1 - operations / (_OPERATIONS_PER_BYTE * moved))
        remedy = "Fusion cannot speed that up. Put more rows in a batch"
        if moved < _SMALL_BYTES * sum(step.calls for step in steps):
            problem += ". They are so small that each takes little more than its call."
            yield Advice("small products", stake, problem, place, f"{remedy}.")
        else:
            problem += f". With so few rows, they mostly read their weights, at {format_bytes(moved / seconds)}/s."
            remedy += ", or store the weights in bfloat16 or int8."
            yield Advice("products of few rows", stake, problem, place, remedy)
        return
    problem += f", at {speed / 1e9:.0f} GFLOP/s"
    if findings.target != "cpu":
        remedy = "Fusion cannot speed that up. For float32, TF32 or autocast would, with less precision."
        yield Advice("products", None, f"{problem}.", place, remedy)
        return
    full_speed = machine_speed.operations_per_second(torch.get_num_threads())
    problem += f". One large float32 product reaches {full_speed / 1e9:.0f} on this machine."
    if speed >= _NEAR_FULL_SPEED * full_speed:
        yield Advice("products", None, problem, place, _LESS_ARITHMETIC)
    else:
        remedy = "Fusion cannot speed that up, but larger batches or float32 may. The table of products has each speed."
        yield Advice("slow products", seconds * (1 - speed / full_speed), problem, place, remedy)
