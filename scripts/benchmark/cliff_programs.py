"""Every fusible op, alone and in short chains. A parameter's name says which of `Variant.operand` it gets."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

aten = torch.ops.aten
Programs = dict[str, Callable[..., Any]]

UNARY = (
    "abs neg sign sgn reciprocal floor ceil trunc round frac sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan"
    " asin acos atan sinh cosh tanh erf erfc isposinf isneginf isnan bitwise_not logical_not relu sigmoid gelu silu"
    " mish leaky_relu elu hardsigmoid softplus hardswish hardtanh"
)
BINARY = (
    "add sub rsub mul div floor_divide remainder fmod pow copysign maximum minimum clamp_min clamp_max atan2 eq ne lt"
    " le gt ge bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor sigmoid_backward tanh_backward"
    " gelu_backward silu_backward hardsigmoid_backward mish_backward hardswish_backward"
)
WITH_A_NUMBER = "add mul div floor_divide remainder fmod eq lt clamp_min"
REDUCTIONS = "sum mean prod amax amin max min argmax argmin any all var std var_mean std_mean logsumexp"


def gradients(function: Callable[..., Tensor], gradient: Tensor, *inputs: Tensor) -> Any:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return torch.autograd.grad(function(*leaves), leaves, gradient)


def normalize_rows_and_columns(x: Tensor) -> Tensor:
    x = x.abs() + 1
    for _ in range(5):
        x = x / x.sum(-1, keepdim=True)
        x = x / x.sum(0, keepdim=True)
    return x


def normalize_rows_again_and_again(x: Tensor) -> Tensor:
    for _ in range(30):
        x = x / x.sum(-1, keepdim=True)
    return x


#: The time of these depends on dtypes and values, and all have the same loops.
ARITHMETIC: Programs = {
    **{name: partial(lambda op, x: op(x), getattr(aten, name)) for name in UNARY.split()},
    **{name: partial(lambda op, x, y: op(x, y), getattr(aten, name)) for name in BINARY.split()},
    **{f"{name} 3": partial(lambda op, x: op(x, 3), getattr(torch, name)) for name in WITH_A_NUMBER.split()},
    **{f"pow {power}": partial(lambda power, x: x**power, power) for power in (2, 4, 0.5, -1.5)},
    "power of 2": lambda x: 2**x,
    "div trunc": lambda x, y: x.div(y, rounding_mode="trunc"),
    "addcmul": lambda x, y, z: x.addcmul(y, z, value=2),
    "addcdiv": lambda x, y, z: x.addcdiv(y, z, value=2),
    "lerp": lambda x, y, z: x.lerp(y, z),
    "clamp": lambda x: x.clamp(0, 1),
    "threshold": lambda x: F.threshold(x, 1, 0),
    "threshold_backward": lambda x, y: aten.threshold_backward(x, y, 0),
    "hardtanh_backward": lambda x, y: aten.hardtanh_backward(x, y, -1, 1),
    "leaky_relu_backward": lambda x, y: aten.leaky_relu_backward(x, y, 0.1, False),
    "elu_backward": lambda x, y: aten.elu_backward(x, 1, 1, 1, False, y),
    "softplus_backward": lambda x, y: aten.softplus_backward(x, y, 1, 20),
    "dropout_backward": lambda x, mask: aten.native_dropout_backward(x, mask, 2),
    **{
        f"to {dtype}": partial(lambda dtype, x: x.to(dtype, copy=True), getattr(torch, dtype))
        for dtype in ("float32", "float64", "bfloat16", "float16", "int64", "int8", "bool")
    },
}

#: The time of these depends on layouts and sizes too.
LOOPS: Programs = {
    "zeros": lambda x: torch.zeros_like(x),
    "contiguous copy": lambda x: x.clone(memory_format=torch.contiguous_format),
    "transposed copy": lambda x: x.mT.clone(memory_format=torch.contiguous_format),
    "add a row": lambda x, row: x + row,
    "add a row in place": lambda z, row: z.add_(row),
    "scale each row": lambda x, y: x * y[..., :1],
    "tanh of a sum": lambda x, row: (x + row).tanh(),
    "where": lambda mask, x, y: torch.where(mask, x, y),
    "masked_fill": lambda x, mask: x.masked_fill(mask, 0),
    "cat rows": lambda x, y: torch.cat([x, y]),
    "cat columns": lambda x, y: torch.cat([x, y], -1),
    "stack last": lambda x, y: torch.stack([x, y], -1),
    "flip rows": lambda x: x.flip(0),
    "flip columns": lambda x: x.flip(-1),
    "triu": lambda x: x.triu(),
    "tril": lambda x: x.tril(),
    "embedding": lambda x, rows: F.embedding(rows, x),
    "index rows": lambda x, rows: x[rows],
    "index_select columns": lambda x, columns: x.index_select(-1, columns),
    "gather": lambda x, places: x.gather(-1, places),
    "matrix times vector": lambda x, row: x @ row[:, None],
    "vector times matrix": lambda x, y: y[:, :1].T @ x,
    **{f"{name} rows": partial(lambda op, x: op(x, -1), getattr(torch, name)) for name in REDUCTIONS.split()},
    **{f"{name} columns": partial(lambda op, x: op(x, 0), getattr(torch, name)) for name in REDUCTIONS.split()},
    **{f"{name} whole": partial(lambda op, x: op(x), getattr(torch, name)) for name in ("sum", "max", "argmax", "var")},
    "norm rows": lambda x: torch.linalg.vector_norm(x, dim=-1),
    "softmax rows": lambda x: x.softmax(-1),
    "softmax columns": lambda x: x.softmax(0),
    "log_softmax rows": lambda x: x.log_softmax(-1),
    "softmax backward": lambda x, y: aten._softmax_backward_data(x, y, -1, x.dtype),
    "log_softmax backward": lambda x, y: aten._log_softmax_backward_data(x, y, -1, x.dtype),
    "layer_norm": lambda x, row: F.layer_norm(x, row.shape, row, row),
    "layer_norm backward": lambda x, y, row: gradients(lambda x, w: F.layer_norm(x, w.shape, w), y, x, row),
    "rms_norm backward": lambda x, y, row: gradients(lambda x, w: F.rms_norm(x, w.shape, w), y, x, row),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "batch_norm backward": lambda x, y: gradients(lambda x: F.batch_norm(x, None, None, training=True), y, x),
    "group_norm": lambda x: F.group_norm(x, 8),
    "group_norm backward": lambda x, y: gradients(lambda x: F.group_norm(x, 8), y, x),
    "mse_loss": lambda x, y: F.mse_loss(x, y),
    "mse_loss backward": lambda x, y, z: gradients(lambda x: F.mse_loss(x, y), z[0, 0], x),
    "nll_loss": lambda x, labels: F.nll_loss(x, labels),
    "nll_loss backward": lambda x, y, labels: gradients(lambda x: F.nll_loss(x, labels), y[0, 0], x),
    "cross_entropy backward": lambda x, y, labels: gradients(lambda x: F.cross_entropy(x, labels), y[0, 0], x),
    "costly row, summed over its copies": lambda x, row: row.sin().exp().tanh().expand_as(x).sum(0),
    "costly row, times a matrix": lambda x, row: (row.sin().exp().tanh() * x).sum(-1),
    "rows and columns normalized": normalize_rows_and_columns,
    "rows normalized again and again": normalize_rows_again_and_again,
}
