"""Eager PyTorch on the CPU, made to round as its CUDA kernels do: the reference for plans lowered for CUDA.

It covers the ops whose results differ by more than the tests allow. CUDA's kernels keep a number in float32 beside
float16 and bfloat16 tensors, round once after `alpha`, and divide by a number through its reciprocal.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def host_number(value: float) -> torch.Tensor:
    """A 0-dim tensor that is on the CPU whatever the device. The reference could not tell it from the device's own."""
    tensor = torch.tensor(value, dtype=torch.float64)
    tensor.is_host_number = True  # type: ignore[attr-defined]
    return tensor


def is_number(operand: Any) -> bool:
    return not isinstance(operand, torch.Tensor) or hasattr(operand, "is_host_number")


def reciprocal(number: float, dtype: torch.dtype, rounds_first: bool) -> torch.Tensor:
    """A plain division takes it in float64, and one with a rounding mode in the dtype that it computes in."""
    divisor = torch.tensor(number, dtype=torch.float64)
    return (1 / (divisor.to(dtype) if rounds_first else divisor)).to(dtype)


def floor_quotient(dividend: torch.Tensor, divisor: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
    rest = dividend.fmod(divisor)
    near = (dividend - rest) * inverse - ((rest != 0) & ((divisor < 0) != (rest < 0))).to(dividend.dtype)
    whole = near.floor() + (near - near.floor() > 0.5)
    return torch.where(near != 0, whole, torch.zeros_like(near).copysign(dividend * inverse))


def arithmetic(name: str, first: Any, second: Any, alpha: Any = 1, rounding_mode: str | None = None) -> Any:
    """The result of an op, or None where the CPU's kernel serves."""
    dtype = torch.result_type(first, second)
    if name == "div" and rounding_mode is None and not dtype.is_floating_point:
        dtype = torch.get_default_dtype()
    if not dtype.is_floating_point:
        return None
    wide = torch.promote_types(dtype, torch.float32)
    a, b = (torch.tensor(float(x), dtype=wide) if is_number(x) else x.to(dtype).to(wide) for x in (first, second))
    if name == "mul":
        return (a * b).to(dtype)
    if name in ("add", "sub", "rsub"):
        return getattr(torch, name)(a, b, alpha=alpha).to(dtype)
    if name == "div" and rounding_mode is None:
        return (a * reciprocal(float(second), wide, rounds_first=False) if is_number(second) else a.to(dtype) / b).to(
            dtype
        )
    if dtype != wide or not is_number(second):  # Braid leaves the narrow types' rounding modes to the builtin.
        return None
    inverse = reciprocal(float(second), wide, rounds_first=True)
    return (a * inverse).trunc() if rounding_mode == "trunc" else floor_quotient(a, b, inverse)


def root(base: Any, exponent: Any) -> Any:
    """CUDA takes these powers as roots in every dtype, which shows at -inf and -0."""
    if is_number(base) or not is_number(exponent) or exponent not in (0.5, -0.5):
        return None
    return base.sqrt() if exponent > 0 else base.rsqrt()


def hard_sigmoid(x: torch.Tensor, factor: Any = 1) -> Any:
    """CUDA's sixth is a float32 in float64 too."""
    return factor * (x + 3).clamp(0, 6) * torch.tensor(1 / 6, dtype=torch.float32) if x.dtype == torch.float64 else None


# By an op's name, what gives its values from its arguments.
CUDA_VALUES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(arithmetic, name) for name in ("add", "sub", "rsub", "mul", "div", "floor_divide")},
    "pow": root,
    "hardsigmoid": hard_sigmoid,
    "hardswish": lambda x: hard_sigmoid(x, factor=x),
}


class CudaRounding(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        compute = CUDA_VALUES.get(op.overloadpacket.__name__.removesuffix("_"))
        values = compute and compute(*arguments, **{key: value for key, value in keywords.items() if key != "out"})
        result = op(*arguments, **keywords)  # for its errors, its strides and what it aliases
        return result if values is None else result.copy_(values)
