"""The pointwise operators under test, as expressions over tensors x, y and z, and the values to try them on."""

import math

import torch
from torch.nn import functional

from support.cuda_rounding import host_number

DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
)
EXACT = 0
FEW_ULPS = 4

# Further names: n is a 0-dim tensor of x's dtype, host a 0-dim float64 on the CPU, mask a bool tensor, and unit is
# x scaled into [-1, 1]. `new` copies a tensor, for in-place forms.
UNARY = {
    EXACT: [
        *("-x", "x.abs()", "x.sign()", "x.sgn()", "x.signbit()", "~x", "x.logical_not()", "x.clone()", "x.square()"),
        *("x.floor()", "x.ceil()", "x.round()", "x.trunc()", "x.frac()", "x.reciprocal()", "x.relu()"),
        *("x.isposinf()", "x.isneginf()"),
        *("x.isnan()", "x.isinf()", "x.isfinite()", "x.nan_to_num()", "x.nan_to_num(1, 2, -2)"),
        *("torch.zeros_like(x)", "torch.full_like(x, 3)", "new(x).fill_(1)", "new(x).neg_()", "new(x).relu_()"),
    ],
    FEW_ULPS: [
        *("x.sqrt()", "x.rsqrt()", "x.exp()", "x.exp2()", "x.expm1()", "x.log()", "x.log2()", "x.log10()"),
        *("x.log1p()", "x.sin()", "x.cos()", "x.tan()", "x.asin()", "x.acos()", "x.atan()", "x.sinh()", "x.cosh()"),
        *("x.tanh()", "x.erf()", "x.erfc()", "x.sigmoid()", "new(x).exp_()", "new(x).sigmoid_()"),
    ],
}
TENSOR_OPERANDS = {
    EXACT: [
        *("x + y", "x - y", "x * y", "x / y", "x // y", "x % y", "x.fmod(y)", "x.div(y, rounding_mode='trunc')"),
        *("x.add(y, alpha=3)", "x.sub(y, alpha=3)", "x.add(y, alpha=0.3)", "torch.rsub(x, y, alpha=2)", "x * y + z"),
        *("x == y", "x != y", "x < y", "x <= y", "x > y", "x >= y", "x & y", "x | y", "x ^ y"),
        *("x << y", "x >> y", "new(x).bitwise_right_shift_(y)", "new(x).__ilshift__(y)"),
        *("x.logical_and(y)", "x.logical_or(y)", "x.logical_xor(y)", "x.copysign(y)"),
        *("x.maximum(y)", "x.minimum(y)", "x.clamp(min=y)", "x.clamp(max=y)", "x.clamp(y, z)"),
        *("torch.where(mask, x, y)", "new(x).add_(y)", "new(x).sub_(y, alpha=2)", "new(x).mul_(y)", "new(x).div_(y)"),
        *("new(x).copy_(y)", "new(x).bitwise_and_(y)", "new(x).lt_(y)", "torch.mul(x, y, out=new(z))"),
    ],
    FEW_ULPS: [
        *("x.pow(y)", "x.atan2(y)", "x.addcmul(y, z, value=2)", "x.addcdiv(y, z, value=0.3)", "x.lerp(y, unit)"),
        *("new(x).addcmul_(y, z)", "new(x).addcdiv_(y, z, value=-2)"),
    ],
}
SCALAR_OPERANDS = {
    EXACT: [
        *("x + 3", "x + 0.1", "x + True", "x - 3", "2 - x", "0.1 - x", "x * 3", "x * 0.1", "x * -0.0", "x * inf"),
        *(
            "x / 3",
            "x / 0.1",
            "x / 1e-3",
            "x // 1e-3",
            "3 / x",
            "x // 3",
            "x // -0.3",
            "x % 3",
            "x % -0.3",
            "x.fmod(3)",
            "x.add(3, alpha=2)",
        ),
        *("x == 3", "x != 0", "x < 0.1", "x <= 3", "x > nan", "x >= 1", "x & 6", "x | 1", "x ^ 5", "x << 2", "x >> 1"),
        *("x.clamp(1, 5)", "x.clamp(5, 1)", "x.clamp(min=0.5)", "x.clamp_max(2)", "x.pow(0)", "x.pow(1)", "x.pow(2)"),
        *("torch.where(mask, x, 2)", "torch.where(mask, 0.1, x)", "x.masked_fill(mask, 1)"),
        *("x.masked_fill(mask, -inf)", "new(x).add_(3)", "new(x).mul_(0.1)", "new(x).div_(3)", "new(x).clamp_(1, 5)"),
        *("new(x).masked_fill_(mask, 1)", "x + n", "n - x", "x * n", "x / n", "x > n", "x.maximum(n)"),
        *("x.masked_fill(mask, n)", "x + n.double()", "x * n.long()", "x + host", "x * host", "x / host", "x < host"),
    ],
    FEW_ULPS: ["x.pow(3)", "x.pow(0.5)", "x.pow(-0.5)", "x.pow(-1.0)", "x.pow(1.75)", "2**x", "x.lerp(y, 0.3)"],
}
ACTIVATIONS = {
    EXACT: [
        *("F.relu6(x)", "F.hardtanh(x)", "F.threshold(x, 1, 5)", "F.leaky_relu(x, 0.25)"),
        *("aten.threshold_backward(y, x, 0)", "aten.hardtanh_backward(y, x, -1, 1)"),
        "aten.leaky_relu_backward(y, x, 0.25, False)",
    ],
    FEW_ULPS: [
        *("F.gelu(x)", "F.gelu(x, approximate='tanh')", "F.silu(x)", "F.elu(x, 0.7)", "F.softplus(x)", "F.mish(x)"),
        *("F.hardsigmoid(x)", "F.hardswish(x)", "F.silu(new(x), inplace=True)"),
        *("aten.sigmoid_backward(y, unit)", "aten.tanh_backward(y, unit)", "aten.gelu_backward(y, x)"),
        *("aten.gelu_backward(y, x, approximate='tanh')", "aten.silu_backward(y, x)", "aten.mish_backward(y, x)"),
        *("aten.elu_backward(y, 0.7, 1, 1, False, x)", "aten.softplus_backward(y, x, 1, 20)"),
        *("aten.hardsigmoid_backward(y, x)", "aten.hardswish_backward(y, x)"),
    ],
}
# A float out of an integer type's range converts to no defined value, so those casts start from unit.
CASTS = {
    EXACT: [
        *(f"x.to({dtype})" for dtype in DTYPES if dtype.is_floating_point or dtype == torch.bool),
        *(
            f"(unit.abs() * 99 if x.is_floating_point() else x).to({dtype})"
            for dtype in DTYPES
            if not dtype.is_floating_point
        ),
        *(f"x + mask.to({dtype})" for dtype in DTYPES),
        *("(unit * 99).to(torch.int32)", "x.half().double()", "x.bfloat16().float()"),
    ],
}
FAMILIES = {
    "unary": UNARY,
    "tensor_operands": TENSOR_OPERANDS,
    "scalar_operands": SCALAR_OPERANDS,
    "activations": ACTIVATIONS,
    "casts": CASTS,
}

# Eager raises or traps on an integer zero divisor and on the lowest value over -1, and on CUDA gives no defined value.
INTEGER_DIVISIONS = ("x // y", "x % y", "x.fmod(y)", "x.div(y, rounding_mode='trunc')")
# These have no tensor expression, for integers or at all.
INTEGER_BUILTINS = (*INTEGER_DIVISIONS, "x.pow(y)", "2**x")
BUILTINS = ("torch.mul(x, y, out=new(z))", "x.masked_fill(mask, n)", "x << 2", "x >> 1")


def special_values(dtype):
    """Sixteen values, so that all pairs fill whole vectors of every width."""
    if dtype == torch.bool:
        return torch.tensor([False, True, True, False] * 4)
    if dtype.is_floating_point:
        edges = [math.nan, math.inf, -math.inf, 0.0, -0.0]
        return torch.tensor([*edges, 1, -1, 0.1, -0.3, 0.5, 2.5, -3.5, 3, 1e-3, -19.7, 300], dtype=torch.double).to(
            dtype
        )
    limits = torch.iinfo(dtype)
    edges = [limits.min, limits.min + 1, limits.max, limits.max - 1]
    return torch.tensor([*edges, 0, 1, -1, 2, -2, 3, 5, -7, 8, 31, 100, -100]).to(dtype)


def operands(dtype, device, step=1):
    """The names an expression may use. With a step of 2 the tensors are strided, which eager does not vectorise."""
    values = special_values(dtype)
    position = torch.arange(len(values) ** 2 + 5)  # The five more make a loop remainder.
    x, y = values[position % 16], values[position // 16 % 16]
    divisor = y if dtype.is_floating_point else torch.where((y == 0) | (y == -1), 4, y).to(dtype)
    tensors = {
        "x": x,
        "y": y,
        "z": values[(position * 3 + position // 16) % 16],
        "divisor": divisor,
        "mask": position % 3 == 0,
        "unit": x.double().nan_to_num(0.5).tanh().to(dtype if dtype.is_floating_point else torch.float32),
    }
    return {
        **{name: tensor.repeat_interleave(step).to(device)[::step] for name, tensor in tensors.items()},
        "n": values[9].to(device),
        "host": host_number(0.3),
        "new": lambda tensor: tensor.clone() if step == 1 else tensor.repeat_interleave(step)[::step],
        **{"torch": torch, "aten": torch.ops.aten, "F": functional, "nan": math.nan, "inf": math.inf},
    }


def evaluate(expression, names):
    return eval(expression, {**names, "y": names["divisor"]} if expression in INTEGER_DIVISIONS else names)
