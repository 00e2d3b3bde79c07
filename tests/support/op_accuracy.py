"""Holds the result of one ATen op to eager's own error against float64, on any values."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from support.compare import largest_finite, value_difference

TIMES_EAGERS_ERROR = 4
# What is allowed besides, where eager happens to be exact. Float64 is its own reference, so eager always is there.
ULPS = {torch.float16: 2, torch.bfloat16: 2, torch.float32: 8, torch.float64: 64}

# These subtract terms as large as their operands, so a small result has the operands' absolute error.
CANCELLING = frozenset({"gelu", "lerp", "addcmul", "addcdiv", "add", "elu", "mish", "hardswish"})
# A large mean is no excuse for these results, although rounding the inputs would move them far. Each has the size
# below which its error is absolute.
STEADY_RESULTS = {
    **{(name, 0): 0.0 for name in ("var", "std", "var_mean", "std_mean")},
    **{(name, 0): 1.0 for name in ("native_layer_norm", "native_group_norm", "native_batch_norm")},
}
# Beside an infinity, eager has inf for some of these and NaN for others, by its way of summing. Either will do.
MEANS_OF_MOMENTS = {(name, 1) for name, _ in STEADY_RESULTS}

Call = Callable[[Callable[[torch.Tensor], torch.Tensor]], Any]
"""Runs an op on the host, having passed each floating operand through the given function."""


def name_of(op: Any) -> str:
    return str(op.overloadpacket.__name__).removesuffix("_")


def call_of(op: Any, arguments: Any, keywords: Any) -> Call:
    def call(convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        def converted(tensor: torch.Tensor) -> torch.Tensor:
            return convert(tensor) if tensor.is_floating_point() else tensor

        dtype = convert(torch.zeros(())).dtype
        values, named = tree_map_only(torch.Tensor, converted, (arguments, keywords))
        if dtype == torch.float64:
            values, named = tree_map_only(torch.dtype, lambda _: dtype, (values, named))
        return op(*values, **named)

    return call


def in_float64(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.float64, copy=True)


def beyond(ours: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor, allowed: torch.Tensor | float) -> str | None:
    """Where eager has overflowed or made a NaN that float64 does not, it sets no standard."""
    rounded = exact.to(ours.dtype)
    same = (ours == eager) | (ours == rounded) | (ours.isnan() & (eager.isnan() | exact.isnan()))
    excused = ~eager.isfinite() & rounded.isfinite()
    wrong = ~(same | excused | ((ours.double() - exact).abs() <= allowed))
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values are less accurate than eager's; at {index}: "
        f"{ours[index].item()!r}, eager has {eager[index].item()!r}, float64 {exact[index].item()!r}"
    )


def pointwise_difference(op: Any, arguments: Any, keywords: Any, ours: torch.Tensor, eager: torch.Tensor) -> str | None:
    name, exact, limits = name_of(op), call_of(op, arguments, keywords)(in_float64), torch.finfo(ours.dtype)
    operands = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if name == "elu_backward":  # At a NaN, eager's vector loop has NaN and its tail a number.
        ours = ours.where(~operands[1].isnan(), eager)
    size = exact.abs()
    if name in CANCELLING or name.endswith("_backward"):
        size = sum((operand.double().abs().nan_to_num(0, 0) for operand in operands), size)
    eagers_error = (eager.double() - exact).abs().nan_to_num(0, 0)
    # A function may give zero for a subnormal result, as eager's sigmoid does.
    allowed = TIMES_EAGERS_ERROR * eagers_error + ULPS[ours.dtype] * limits.eps * size.nan_to_num(0, 0) + limits.tiny
    return beyond(ours, eager, exact, allowed)


def jiggled(tensor: torch.Tensor) -> torch.Tensor:
    """Moves each value by about one rounding of the type in which its dtype is summed."""
    eps = torch.finfo(torch.promote_types(tensor.dtype, torch.float32)).eps
    signs = torch.randint(2, tensor.shape, generator=torch.Generator().manual_seed(tensor.numel())) * 2 - 1
    return tensor.double() * (1 + eps * signs.double())


def in_extended_precision(
    reduce: Callable[..., Any], x: torch.Tensor, dim: Sequence[int] | None, keepdim: bool
) -> torch.Tensor:
    """Runs a NumPy reduction, since the error of eager's float64 moments and norms grows with their length."""
    with numpy.errstate(all="ignore"):
        values = x.double().numpy(force=True).astype(numpy.longdouble)
        result = reduce(values, axis=tuple(dim) if dim else None, keepdims=keepdim)
        return torch.tensor(numpy.asarray(result, numpy.float64))


def exact_spread(
    name: str, x: torch.Tensor, dim: Sequence[int] | None = None, correction: float = 1, keepdim: bool = False
) -> torch.Tensor:
    return in_extended_precision(partial(getattr(numpy, name), ddof=correction), x, dim, keepdim)


def exact_length(
    x: torch.Tensor, _order: float = 2, dim: Sequence[int] | None = None, keepdim: bool = False
) -> torch.Tensor:
    return in_extended_precision(lambda values, **along: numpy.sqrt((values**2).sum(**along)), x, dim, keepdim)


def reduction_difference(op: Any, arguments: Any, keywords: Any, ours: Any, eager: Any) -> str | None:
    """For an op whose sums may be reordered. Errors count against the largest of a result's values."""
    name, call = name_of(op), call_of(op, arguments, keywords)
    if name in ("var", "std"):
        truth = exact_spread(name, *arguments, **keywords)
    elif name == "linalg_vector_norm" and arguments[1:2] in ((), (2,)) and not keywords:
        truth = exact_length(*arguments)
    else:
        truth = call(in_float64)
    results = zip(*map(tree_leaves, (ours, eager, truth)), strict=True)
    for index, (actual, expected, exact) in enumerate(results):
        if expected is None:
            continue
        if not expected.is_floating_point():
            if difference := value_difference(actual, expected):
                return f"result {index}: {difference}"
            continue
        limits, floor = torch.finfo(expected.dtype), STEADY_RESULTS.get((name, index))
        rounding = limits.eps * max(largest_finite(exact.to(expected.dtype)), floor or 0, limits.tiny)
        allowed = TIMES_EAGERS_ERROR * largest_finite(expected.double() - exact) + ULPS[expected.dtype] * rounding
        if (name, index) in MEANS_OF_MOMENTS:
            actual = actual.where(actual.isfinite() | exact.isfinite(), expected)
        difference = beyond(actual, expected, exact, allowed)
        # Terms that cancel leave their roundings, in whatever order they are summed. In float64 they are in the
        # reference too.
        if difference and (floor is None or expected.dtype == torch.float64):
            sensitivity = largest_finite(tree_leaves(call(jiggled))[index] - exact)
            difference = beyond(actual, expected, exact, allowed + ULPS[torch.float32] * sensitivity)
        if difference:
            return f"result {index}: {difference}"
    return None
