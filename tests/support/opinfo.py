"""Checks one entry of PyTorch's OpInfo or ModuleInfo database against eager.

Importing the databases freezes torch.backends' flags for the process, so only worker processes import this module.
"""

import contextlib
import copy
import functools
import random
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from support.compare import accuracy_difference, largest_finite, layout_difference, to_host, value_difference
from support.device import DEVICE, TARGET, seed_generators, stats, synchronize, until_plans_take_over

UNINITIALISED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize_(as_)?")
HOST_ARGUMENTS = {"tensor_split"}  # Ops whose further arguments must stay on the CPU.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 3e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}
WIDER = {torch.complex64: torch.complex128, **dict.fromkeys(TOLERANCES, torch.float64)}
DOUBLE_BACKWARD_SAMPLES = 3
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@functools.cache
def database() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return {**{op.full_name: op for op in op_db}, **{f"module.{module.name}": module for module in module_db}}


class Placer:
    """Copies a sample's tensors to a device, with their strides, offsets and aliasing, as pending values."""

    # Whether tensors of four or five dimensions get that layout instead. A worker checks one entry at a time.
    channels_last = False

    def __init__(self, device: str, widen: bool = False) -> None:
        self.device, self.widen = device, widen
        self.storages: dict[tuple[int, torch.dtype], torch.Tensor] = {}
        self.tensors: dict[int, torch.Tensor] = {}

    def __call__(self, tree: Any) -> Any:
        return tree_map(self.place, tree, is_leaf=lambda node: isinstance(node, torch.Size))

    def place(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.device.type == TARGET:
            if id(value) not in self.tensors:
                self.tensors[id(value)] = self.place_tensor(value.detach()).requires_grad_(value.requires_grad)
            return self.tensors[id(value)]
        if isinstance(value, str | torch.device) and str(value).partition(":")[0] == TARGET:
            return type(value)(self.device)
        return value

    def place_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided:
            return tensor.to(self.device, copy=True)
        key = (tensor.untyped_storage()._cdata, tensor.dtype)
        if key not in self.storages:
            flat = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())
            dtype = WIDER.get(flat.dtype, flat.dtype) if self.widen else flat.dtype
            self.storages[key] = flat.to(self.device, dtype).clone()  # The clone is what is left pending.
        placed = self.storages[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        if self.channels_last and placed.dim() in CHANNELS_LAST:
            placed = placed.contiguous(memory_format=CHANNELS_LAST[placed.dim()])
        placed = placed.conj() if tensor.is_conj() else placed
        return (torch._neg_view(placed) if tensor.is_neg() else placed).detach()


@dataclass
class Check:
    """One way to call one sample. `call` takes a Placer and returns the results to compare."""

    label: str
    call: Callable[[Placer], Any]
    compare_values: bool = True
    forward: Callable[[Placer], Any] | None = None  # Set if `call` runs backward: the call it differentiates.


def evaluate(call: Callable[[Placer], Any], device: str, widen: bool = False) -> list[Any]:
    seed_generators(device, 0)
    return tree_leaves(call(Placer(device, widen)))


def dense(tensor: torch.Tensor) -> torch.Tensor:
    return to_host(tensor).to_dense()


def result_difference(actual: Any, expected: Any, strides: bool, values: bool, precision: torch.dtype) -> str | None:
    if not isinstance(expected, torch.Tensor):
        same = actual == expected or (actual != actual and expected != expected)
        return None if same else f"{actual!r}, eager has {expected!r}"
    if not isinstance(actual, torch.Tensor):
        return f"{actual!r}, eager has a tensor"
    difference = layout_difference(actual, expected, strides and expected.layout == torch.strided)
    if difference or not values:
        return difference
    # A result is no more precise than the narrower of its own dtype and the sample's.
    tolerance = max(TOLERANCES.get(dtype.to_real(), 0.0) for dtype in (expected.dtype, precision))
    actual, expected = dense(actual), dense(expected)
    if value_difference(actual, expected, tolerance, tolerance) is None:
        return None
    # Cancellation leaves errors in proportion to the terms, for which the largest result stands in.
    scale = min(largest_finite(expected), 100) if tolerance else 0
    return value_difference(actual, expected, tolerance, tolerance * max(scale, 1))


def results_difference(
    actual: list[Any], expected: list[Any], strides: bool, values: bool, precision: torch.dtype
) -> str | None:
    if len(actual) != len(expected):
        return f"{len(actual)} results, eager has {len(expected)}"
    for index, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
        if difference := result_difference(ours, eagers, strides, values, precision):
            return f"result {index}: {difference}"
    return None


def values_are_excused(check: Check, actual: list[Any], expected: list[Any], dtype: torch.dtype) -> bool:
    """Whether differing values are no fault: the reference is not well defined, or is no more accurate."""
    reference = "cpu" if check.forward else TARGET
    if results_difference(evaluate(check.call, reference), expected, False, True, dtype):
        return True
    if check.forward and reference != TARGET:  # Random draws, ties and eigenvectors' signs depend on the device.
        on_target, on_host = evaluate(check.forward, TARGET), evaluate(check.forward, reference)
        if results_difference(on_target, on_host, False, True, dtype):
            return True
    try:
        exact = evaluate(check.call, reference, widen=True)
    except Exception:
        return False
    for ours, eagers, truth in zip(actual, expected, exact, strict=True):
        if result_difference(ours, eagers, False, True, dtype) is None:
            continue
        # Where float64 gives quite another answer, as with random draws, it is no measure of accuracy.
        if not isinstance(eagers, torch.Tensor) or truth.shape != eagers.shape:
            return False
        ours, eagers, truth = dense(ours), dense(eagers), dense(truth)
        if value_difference(eagers, truth, atol=largest_finite(truth) / 4) or accuracy_difference(ours, eagers, truth):
            return False
    return True


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def discard_deferred_errors() -> None:
    with contextlib.suppress(Exception):
        synchronize()


def check_difference(check: Check, expected: list[Any], dtype: torch.dtype) -> str | None:
    """Runs at least twice, since an op may run at once the first time and be recorded only the second."""
    strides = TARGET == "cpu" or not check.forward
    for attempt in until_plans_take_over(2):
        try:
            actual = evaluate(check.call, DEVICE)
            difference = results_difference(actual, expected, strides, False, dtype)
            if not difference and check.compare_values:
                difference = results_difference(actual, expected, False, True, dtype)
                if difference and values_are_excused(check, actual, expected, dtype):
                    difference = None
        except Exception as error:
            discard_deferred_errors()
            difference = f"raised {describe(error)}"
        if difference:
            return f"{check.label}, run {attempt}: {difference}"
    return None


def error_difference(check: Check, pattern: str, eager_error: Exception) -> str | None:
    """Eager's exception must come at the call, with eager's message, or else at the first read."""
    # Messages that name a device cannot be the same.
    comparable = re.search(pattern, str(eager_error)) and not re.search("cpu|cuda", pattern, re.IGNORECASE)
    for attempt in ("first run", "second run"):
        returned = False
        try:
            results = evaluate(check.call, DEVICE)
            returned = True
            for result in results:
                if isinstance(result, torch.Tensor):
                    to_host(result)
            synchronize()
        except Exception as error:
            discard_deferred_errors()
            if isinstance(error, type(eager_error)) and (returned or not comparable or re.search(pattern, str(error))):
                continue
            return f"{check.label}, {attempt}: raised {describe(error)}; eager raises {describe(eager_error)}"
        return f"{check.label}, {attempt}: raised nothing; eager raises {describe(eager_error)}"
    return None


def gradients(outputs: Any, inputs: list[torch.Tensor], order: int) -> Any:
    """Differentiates a fixed random projection of the outputs, `order` times."""
    for remaining in reversed(range(order)):
        outputs = [x for x in tree_leaves(outputs) if isinstance(x, torch.Tensor) and x.requires_grad]
        generator = torch.Generator().manual_seed(remaining)
        weights = [(torch.randint(-8, 9, x.shape, generator=generator) / 8).to(x.dtype).to(x.device) for x in outputs]
        outputs = torch.autograd.grad(outputs, inputs, weights, allow_unused=True, create_graph=remaining > 0)
    return outputs


def differentiable(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor for tensor in tensors if tensor.requires_grad]


def choose(make_samples: Callable[[], Iterable[Any]], limit: int | None, seed: int) -> list[tuple[int, Any]]:
    """Numbers the samples and keeps at most `limit`, by the seed."""
    torch.manual_seed(seed)
    random.seed(seed)
    samples = list(enumerate(make_samples()))
    if limit is None or len(samples) <= limit:
        return samples
    return [samples[index] for index in sorted(random.Random(seed).sample(range(len(samples)), limit))]


def call_op(op: Any, function: Any, sample: Any, place: Placer, **extra: Any) -> Any:
    arguments = sample.args if op.name in HOST_ARGUMENTS else place(sample.args)
    return function(place(sample.input), *arguments, **place(sample.kwargs), **extra)


def call_in_place(op: Any, sample: Any, place: Placer) -> Any:
    call_op(op, op.inplace_variant, sample, place)
    return place(sample.input)


def call_with_out(op: Any, sample: Any, place: Placer) -> Any:
    out = tree_map(torch.ones_like, call_op(op, op.op, sample, place))
    out = out if isinstance(out, torch.Tensor) else tuple(out)
    call_op(op, op.op, sample, place, out=out)
    return out


def call_backward(op: Any, sample: Any, order: int, place: Placer) -> Any:
    outputs = sample.output_process_fn_grad(call_op(op, op.op, sample, place))
    return gradients(outputs, differentiable(place.tensors.values()), order)


def op_checks(op: Any, dtype: torch.dtype, limit: int | None, seed: int) -> Iterator[Check]:
    if dtype not in op.supported_dtypes(TARGET):
        return
    partial, defined = functools.partial, not UNINITIALISED.fullmatch(op.name)
    for index, sample in choose(lambda: op.sample_inputs_func(op, TARGET, dtype, False), limit, seed):
        yield Check(f"sample {index}", partial(call_op, op, op.op, sample), defined)
        if op.inplace_variant and not sample.broadcasts_input:
            yield Check(f"sample {index} in place", partial(call_in_place, op, sample), defined)
        if op.supports_out:
            yield Check(f"sample {index} with out=", partial(call_with_out, op, sample), defined)
    if not op.supports_autograd or dtype not in op.supported_backward_dtypes(TARGET):
        return
    samples = choose(lambda: op.sample_inputs_func(op, TARGET, dtype, True), limit, seed)
    for position, (index, sample) in enumerate(samples):
        forward = partial(call_op, op, op.op, sample)
        yield Check(f"gradient of sample {index}", partial(call_backward, op, sample, 1), defined, forward)
        if op.supports_gradgrad and position >= len(samples) - DOUBLE_BACKWARD_SAMPLES:
            yield Check(f"second gradient of sample {index}", partial(call_backward, op, sample, 2), defined, forward)


def call_module(prototype: torch.nn.Module, inputs: Any, backward: bool, place: Placer) -> Any:
    module = copy.deepcopy(prototype).to(place.device)
    if place.widen:
        module.double()
    with torch.set_grad_enabled(backward):
        outputs = module(*place(inputs.args), **place(inputs.kwargs))
    if backward:
        return gradients(outputs, differentiable([*place.tensors.values(), *module.parameters()]), 1)
    return outputs, list(module.buffers())


def module_checks(info: Any, dtype: torch.dtype, limit: int | None, seed: int) -> Iterator[Check]:
    if not (dtype.is_floating_point or dtype in info.dtypes):
        return
    for training in (True, False) if info.train_and_eval_differ else (True,):
        make_samples = functools.partial(
            info.module_inputs_func, info, device=TARGET, dtype=dtype, requires_grad=True, training=training
        )
        for index, sample in choose(make_samples, limit, seed):
            built, inputs = sample.constructor_input, sample.forward_input
            if inputs is None:
                continue
            module = info.module_cls(*built.args, **built.kwargs).to(TARGET, dtype).train(training)
            if info.is_lazy:  # Draws the parameters once, for all devices.
                with torch.no_grad():
                    module(*inputs.args, **inputs.kwargs)
            label = f"{'training' if training else 'eval'} sample {index}"
            forward = functools.partial(call_module, module, inputs, False)
            yield Check(label, forward)
            yield Check(f"gradient of {label}", functools.partial(call_module, module, inputs, True), True, forward)


def error_checks(op: Any, limit: int | None, seed: int) -> Iterator[tuple[Check, str]]:
    if getattr(op, "error_inputs_func", None):
        for index, bad in choose(lambda: op.error_inputs_func(op, TARGET), limit, seed):
            call = functools.partial(call_op, op, op.op, bad.sample_input)
            yield Check(f"error input {index}", call), bad.error_regex


def entry_names() -> list[str]:
    return list(database())


def check_entry(
    name: str, dtype_name: str, limit: int | None, seed: int, channels_last: bool = False
) -> tuple[int, str | None]:
    """Returns how many checks eager could run, and the first failure. Error inputs go with float32."""
    warnings.simplefilter("ignore")
    Placer.channels_last = channels_last
    discard_deferred_errors()
    entry, dtype = database()[name], getattr(torch, dtype_name)
    checks = module_checks if name.startswith("module.") else op_checks
    count, failed_graphs = 0, stats().get("graphs_failed")
    for check in checks(entry, dtype, limit, seed):
        try:
            expected = evaluate(check.call, "cpu" if check.forward else TARGET)
            if check.forward and TARGET != "cpu":
                evaluate(check.forward, TARGET)
        except Exception:
            continue  # Eager does not run this form.
        count += 1
        if difference := check_difference(check, expected, dtype):
            return count, difference
    for check, pattern in error_checks(entry, limit, seed) if dtype == torch.float32 else ():
        try:
            evaluate(check.call, TARGET)
        except Exception as eager_error:
            count += 1
            if difference := error_difference(check, pattern, eager_error):
                return count, difference
    discard_deferred_errors()
    return count, None if stats().get("graphs_failed") == failed_graphs else "a graph could not be planned"
