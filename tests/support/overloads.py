"""Compares made-up calls of one ATen overload with eager on the CPU: results, written arguments, and when errors come.

ATen trusts many arguments, so eager itself crashes on some calls. So they run in forked children.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import re
import resource
import signal
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
import yaml
from torch.utils._pytree import tree_leaves, tree_map_only

from support.compare import layout_difference, to_host, value_difference
from support.device import DEVICE, REPOSITORY, seed_generators, use_codegen
from support.overload_calls import CallMaker, TensorRecipe, Unsupported, placed

TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
SECONDS_FOR_A_CALL = 20
MOST_MORE_BYTES = 2 << 30
PADDING_ELEMENTS = 1024  # more than any made-up tensor has
UNINITIALISED = re.compile(r"_?(new_)?empty.*|_?resize.*|set_?|_resize_output_?")
# The same call three times: it is learned, then deferred, and then deferred with values that it may refuse.
RUNS = (False, False, True)


def fusible_names() -> list[str]:
    rows = yaml.safe_load((REPOSITORY / "ops/braid_native_functions.yaml").read_text())["fusible"]
    return [row[key] for row in rows for key in ("op", "in_place") if key in row]


def all_names() -> list[str]:
    qualified = torch._C._dispatch_get_all_op_names()
    return sorted(name.removeprefix("aten::") for name in qualified if name.startswith("aten::"))


def find(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def with_padding(tensor: torch.Tensor, is_poison: bool) -> torch.Tensor:
    """The same tensor in a longer storage, where a read past its end finds NaN or 1 if `is_poison`, and else 0."""
    poison = float("nan") if tensor.is_floating_point() or tensor.is_complex() else 1
    memory = torch.full((tensor.numel() + PADDING_ELEMENTS,), poison if is_poison else 0, dtype=tensor.dtype)
    return memory.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def outcome_of(
    op: Any, arguments: dict[str, Any], device: str, is_hostile: bool, autocasts: bool, is_poisoned: bool | None = None
) -> Any:
    """The results and the arguments afterwards, or the error of the call. Nothing has been read."""
    given = {name: placed(value, device, is_hostile) for name, value in arguments.items()}
    if is_poisoned is not None:
        given = tree_map_only(torch.Tensor, lambda tensor: with_padding(tensor, is_poisoned), given)
    seed_generators(device, 0)
    try:
        with torch.autocast(device, torch.bfloat16, enabled=autocasts):
            results = op(**given)
    except Exception as error:
        return error
    return [leaf for leaf in tree_leaves([results, given]) if isinstance(leaf, torch.Tensor | int | float | complex)]


def on_host(leaves: list[Any]) -> list[Any]:
    return [to_host(leaf).to_dense() if isinstance(leaf, torch.Tensor) else torch.tensor(leaf) for leaf in leaves]


def difference_of(actual: Any, expected: Any, compares_values: bool, tolerance: float) -> str | None:
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        if isinstance(actual, Exception) and isinstance(expected, Exception):
            return None
        error = actual if isinstance(actual, Exception) else expected
        return f"only {'braid' if error is actual else 'eager'} raises: {' '.join(str(error).split())[:150]}"
    if len(actual) != len(expected):
        return f"{len(actual)} results, eager has {len(expected)}"
    try:
        values = on_host(actual)
    except Exception as error:
        return f"a read raises: {' '.join(str(error).split())[:150]}"
    for index, (ours, eagers) in enumerate(zip(values, on_host(expected), strict=True)):
        difference = layout_difference(ours, eagers, strides=False)
        if difference or (compares_values and (difference := value_difference(ours, eagers, tolerance, tolerance))):
            return f"tensor {index}: {difference}"
    return None


def has_dense_results(outcome: Any) -> bool:
    tensors = [leaf for leaf in outcome if isinstance(leaf, torch.Tensor)]
    return not any(tensor.is_quantized or tensor.is_mkldnn or tensor.is_nested or tensor.is_meta for tensor in tensors)


def tolerance_of(expected: Any, autocasts: bool) -> float:
    """A result is no more precise than the narrowest float of its call."""
    tensors = [leaf for leaf in expected if isinstance(leaf, torch.Tensor)] if isinstance(expected, list) else []
    dtypes = {tensor.dtype.to_real() for tensor in tensors} | ({torch.bfloat16} if autocasts else set())
    return max((TOLERANCES.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def check_call(name: str, seed: str, progress: Connection) -> None:
    op = find(name)
    maker = CallMaker(op._schema, seed)
    arguments, autocasts = maker.arguments(), maker.chance(0.25)
    for run, is_hostile in enumerate(RUNS):
        progress.send(("eager", seed, None))
        expected = outcome_of(op, arguments, "cpu", is_hostile, autocasts)
        if not isinstance(expected, Exception) and not has_dense_results(expected):
            return
        # A call that does not repeat itself has read past an argument, or memory that nothing wrote.
        padded = (outcome_of(op, arguments, "cpu", is_hostile, autocasts, is_poisoned) for is_poisoned in (False, True))
        repeats = all(difference_of(again, expected, True, 0) is None for again in padded)
        label = f"{describe(arguments)}{' under autocast' * autocasts}{' with hostile values' * is_hostile}"
        progress.send(("braid", seed, label))
        actual = outcome_of(op, arguments, DEVICE, is_hostile, autocasts)
        # Eager's own vector loops and their tails disagree on NaN and infinities, which other tests cover.
        tolerance = tolerance_of(expected, autocasts)
        compares_values = (
            repeats and not (is_hostile and tolerance) and not UNINITIALISED.fullmatch(name.partition(".")[0])
        )
        if difference := difference_of(actual, expected, compares_values, tolerance):
            progress.send(("failed", seed, f"{label}, run {run}: {difference}"))
            return
        if isinstance(expected, Exception):
            return
        if run == 0:
            progress.send(("valid", seed, None))


def describe(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={describe(item)}" for name, item in value.items())
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, TensorRecipe):
        return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{'.mT' * value.is_transposed}"
    return getattr(value, "__name__", repr(value))


def run_child(name: str, seeds: list[str], progress: Connection) -> None:
    faulthandler.disable()
    warnings.simplefilter("ignore")
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    with open("/proc/self/statm") as figures:
        limit = int(figures.read().split()[0]) * resource.getpagesize() + MOST_MORE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for seed in seeds:
        signal.alarm(SECONDS_FOR_A_CALL)
        with contextlib.suppress(Unsupported):
            check_call(name, seed, progress)


def events_of(name: str, seeds: list[str]) -> Iterator[tuple[str, str, str | None]]:
    """What the children report. A crash under braid is a failure, and one under eager only ends that call."""
    while seeds:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        if (child := os.fork()) == 0:
            try:
                run_child(name, seeds, theirs)
                os._exit(0)
            finally:
                os._exit(1)
        theirs.close()
        kind, seed, label = "eager", seeds[0], None
        with ours, contextlib.suppress(EOFError):
            while True:
                kind, seed, label = ours.recv()
                yield kind, seed, label
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == 0:
            return
        if kind == "braid":
            yield "failed", seed, f"{label}: the process ended with status {status}"
        seeds = seeds[seeds.index(seed) + 1 :]


def check_overload(name: str, calls: int, seed: int, codegen: str) -> tuple[int, list[str]]:
    """Returns how many of the calls were valid, and what went wrong."""
    torch.set_num_threads(1)
    use_codegen(codegen)
    events = list(events_of(name, [f"{name} {seed} {call}" for call in range(calls)]))
    # An invalid call in eager may have damaged the heap for later ones, so each failure is tried again alone.
    suspects = [seed for kind, seed, _ in events if kind == "failed"][:3]
    failures = [str(label) for seed in suspects for kind, _, label in events_of(name, [seed]) if kind == "failed"]
    return sum(kind == "valid" for kind, _, _ in events), failures
