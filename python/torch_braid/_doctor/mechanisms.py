"""The doctor's trial of each mechanism of the CUDA target: a small program that needs it, run under BRAID_CHECK."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

# A plan comes with a graph's second run and is checked in the third. Its capture and replay take a few more.
_RUNS = 10
_RUNS_UNTIL_STAGED = 110

_Step = Callable[[int], Tensor]


@dataclass(frozen=True)
class Mechanism:
    name: str
    # Takes a device and returns the program's step function, which takes the number of the iteration.
    start: Callable[[str], _Step]
    # The counter that shows that the mechanism was used.
    counter: str = "kernels_launched"
    runs: int = _RUNS
    # Whether the CPU computes the same. It draws other random numbers, and is slow in float16.
    matches_cpu: bool = True
    # A run with new sizes is checked by running its builtins in the plan's place, which would leave nothing to replay.
    is_checked: bool = True


def _noise(device: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype).to(device)


def _of(
    function: Callable[..., Tensor], *shapes: tuple[int, ...], dtype: torch.dtype = torch.float32
) -> Callable[[str], _Step]:
    def start(device: str) -> _Step:
        inputs = [_noise(device, *shape, dtype=dtype) for shape in shapes]
        return lambda _: function(*inputs)

    return start


def _logic(x: Tensor) -> Tensor:
    low, high = x > -0.5, x < 0.25
    return (low & high).int() + 2 * (low | (x == 0)) + 4 * (low ^ high)


def _look_up(table: Tensor) -> Tensor:
    return table[table[:, 0].abs().mul(20).long()].flip(0)[:, :-1] + 1


def _distances(x: Tensor) -> Tensor:
    """Some releases of ptxas lose a negation in the largest of several absolute values."""
    steps = (x * 9).int()
    return torch.maximum((steps - 3).abs(), (steps.flip(0) + 2).abs()).clamp(min=6)


def _branches(x: Tensor) -> Tensor:
    """Threads diverge at a row's ends, and again in sin and pow. Some releases of ptxas fail to reconverge them."""
    return ((x * 1e6).sin() + x.abs() ** x.flip(1).clamp(-1, 0.5) * (x > 1)).abs().sum(1)


def _layers(x: Tensor, weight: Tensor, scale: float = 0.1) -> Tensor:
    return ((x * scale).tanh() @ weight).sin() @ weight


def _updates(device: str) -> _Step:
    weights = [_noise(device, 100 + 37 * k) for k in range(12)]

    def step(number: int) -> Tensor:
        torch._foreach_mul_(weights, 1 - 0.01 * number)
        return torch.stack(torch._foreach_norm(weights))

    return step


def _changing_number(device: str) -> _Step:
    x, weight = _noise(device, 32, 64), _noise(device, 64, 64)
    return lambda number: _layers(x, weight, 0.01 * number)


def _moving_input(device: str) -> _Step:
    batches, weight = _noise(device, _RUNS_UNTIL_STAGED, 4, 64), _noise(device, 64, 64)
    return lambda number: _layers(batches[number], weight)


def _gradient(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def differentiate(x: Tensor, *others: Tensor) -> Tensor:
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(function(leaf, *others).square().sum(), leaf)[0]

    return differentiate


def _attend(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x * 0.5, x, x, dropout_p=0.1)


def _attend_in_half(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x * 0.5, x, x, is_causal=True).float()


def _images(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    for _ in range(3):
        x = F.conv2d(x, weight, bias, padding=1).tanh()
    return x


def _deep(x: Tensor, weight: Tensor) -> Tensor:
    for _ in range(16):
        h = x @ weight * 0.1
        x = 0.5 * h * (1 + h.tanh()) + x.tanh()
    return x


def _growing_cache(first_length: int) -> Callable[[str], _Step]:
    def start(device: str) -> _Step:
        x, weight, cache = _noise(device, 4, 64), _noise(device, 64, 64), _noise(device, 1, 4, first_length, 64)

        def step(number: int) -> Tensor:
            nonlocal cache
            query = _layers(x, weight, 0.01 * number).tanh().view(1, 4, 1, 64)
            cache = torch.cat([cache, query], 2)
            return _layers(F.scaled_dot_product_attention(query, cache, cache).view(4, 64), weight)

        return step

    return start


def _side_uploads(device: str) -> _Step:
    batches = [torch.full((1 << 20,), float(number), pin_memory=device != "cpu") for number in range(_RUNS)]
    module = torch.get_device_module(device)
    side = module.Stream()

    def step(number: int) -> Tensor:
        with module.stream(side):
            x = batches[number].to(device, non_blocking=True)
        return x.neg()

    return step


def _pinned_copies(device: str) -> _Step:
    host = torch.empty(1 << 20, pin_memory=device != "cpu")

    def step(number: int) -> Tensor:
        x = host.fill_(number).to(device, copy=True)
        host.fill_(-1)
        return x * 2

    return step


def _packed_weight(device: str) -> _Step:
    pairs, scales, x = (
        (_noise("cpu", 512, 16, 16) * 99).char().to(device),
        _noise(device, 512, 16, 1),
        _noise(device, 2, 512),
    )
    return lambda _: F.linear(x, (torch.cat([pairs & 15, pairs >> 4], -1) * scales).flatten(1))


def _recurrent_layer(device: str) -> _Step:
    layer = torch.nn.LSTM(8, 16, 2, bidirectional=True, proj_size=4, device="meta").to_empty(device=device)
    layer.load_state_dict({name: _noise("cpu", *value.shape) / 4 for name, value in layer.state_dict().items()})
    return _of(_gradient(lambda x: layer(x)[0].tanh()), (9, 3, 8))(device)


def _masks(x: Tensor) -> Tensor:
    """The count of elements decides how many a thread takes at a time."""
    return torch.cat([F.dropout(x[:count]) + x[:count] for count in (4096, 4092, 4094, 4095)])


def _norm_gradients(x: Tensor, weight: Tensor) -> Tensor:
    leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]
    to_x, to_weight = torch.autograd.grad(F.layer_norm(leaves[0], weight.shape, leaves[1]), leaves, x.sin())
    return to_x + to_weight / len(x)


def _scans(x: Tensor) -> Tensor:
    return (x.tanh() / 9).cumsum(1).cummax(1).values + x.logcumsumexp(0)


def _time_loop(device: str) -> _Step:
    points = _noise(device, 500, 3)

    def step(number: int) -> Tensor:
        state = points
        for _ in range(40 + number):
            x, y, z = state.unbind(1)
            state = state + 0.01 * torch.stack([y - x, x * z.cos(), -z], 1)
        return state

    return step


_REPLAYED = "cuda_graphs_replayed"
_MULTIPLIED = "cublaslt_calls"
MECHANISMS = (
    Mechanism("vectors", _of(lambda x: (x * 3 + 1).tanh() / 7, (256, 1028))),
    Mechanism("odd sizes", _of(lambda x: x[1:, 1:].exp() - x[:-1, :-1], (129, 1031))),
    Mechanism("bfloat16", _of(lambda x: (x * x + x).half().float(), (512, 1024), dtype=torch.bfloat16)),
    Mechanism("logic", _of(_logic, (300, 100))),
    Mechanism("distances", _of(_distances, (300, 100))),
    Mechanism("branches", _of(_branches, (300, 1031)), matches_cpu=False),
    Mechanism("row sums", _of(lambda x: F.layer_norm(x, (768,)).softmax(1) * 768, (130, 768))),
    Mechanism("column sums", _of(lambda x: x.abs().mean(0) + x.argmax(0), (4100, 96))),
    Mechanism("split sums", _of(lambda x: x.square().mean(), (300_001,))),
    Mechanism("online softmax", _of(lambda x: (x * 9).log_softmax(1), (520, 9001)), runs=4),
    Mechanism("norm gradients", _of(_norm_gradients, (2736, 768), (768,)), runs=4),
    Mechanism("scans", _of(_scans, (1100, 200))),
    Mechanism("time loops", _time_loop, is_checked=False),
    Mechanism("transposes", _of(lambda x: x.t().contiguous(), (512, 528))),
    Mechanism("look-ups", _of(_look_up, (200, 257))),
    Mechanism("batches", _updates),
    Mechanism("cuBLASLt", _of(lambda x, y: x @ y.mT + (x[0] @ y[0].T), (3, 40, 64), (3, 24, 64)), _MULTIPLIED),
    Mechanism("epilogues", _of(lambda x, w, b: F.linear(x, w, b).relu(), (40, 64), (24, 64), (24,)), _MULTIPLIED),
    Mechanism(
        "padding",
        _of(torch.mm, (1499, 1503), (1503, 1501), dtype=torch.bfloat16),
        _MULTIPLIED,
        runs=4,
        matches_cpu=False,
    ),
    Mechanism("packed weights", _packed_weight),
    Mechanism("whole LSTMs", _recurrent_layer, "ops_immediate"),
    Mechanism("replay", _changing_number, _REPLAYED),
    Mechanism("staging", _moving_input, _REPLAYED, _RUNS_UNTIL_STAGED),
    Mechanism("dropout", _of(lambda x: _layers(F.dropout(x @ x), x), (64, 64)), _REPLAYED, matches_cpu=False),
    Mechanism("masks", _of(_masks, (4096,), dtype=torch.bfloat16), "dropout_masks_drawn", matches_cpu=False),
    Mechanism("attention", _of(_gradient(_attend), (2, 4, 32, 16)), _REPLAYED, matches_cpu=False),
    Mechanism("convolution", _of(_gradient(lambda x, w: F.conv2d(x, w).tanh()), (2, 8, 9, 9), (8, 8, 3, 3)), _REPLAYED),
    Mechanism(
        "half attention",
        _of(_gradient(_attend_in_half), (2, 4, 64, 32), dtype=torch.float16),
        _REPLAYED,
        matches_cpu=False,
    ),
    Mechanism(
        "channels last",
        _of(_images, (2, 16, 9, 9), (16, 16, 3, 3), (16,), dtype=torch.float16),
        _REPLAYED,
        matches_cpu=False,
    ),
    Mechanism("changing sizes", _growing_cache(8), _REPLAYED, runs=2 * _RUNS, is_checked=False),
    Mechanism("growing caches", _growing_cache(1 << 13), "appends_in_place", is_checked=False),
    Mechanism(
        "recomputation", _of(_gradient(_deep), (4096, 64), (64, 64)), "ops_to_recompute", runs=4, matches_cpu=False
    ),
    Mechanism(
        "streaming", _of(lambda x: (x @ x.T).softmax(1) @ x, (12_000, 8)), "blocks_streamed", runs=4, matches_cpu=False
    ),
    Mechanism("pinned copies", _pinned_copies),
    Mechanism("side streams", _side_uploads),
)


@contextlib.contextmanager
def _checking(is_wanted: bool) -> Iterator[None]:
    was_checking = torch.ops.braid._set_checking(is_wanted)
    try:
        yield
    finally:
        torch.ops.braid._set_checking(was_checking)


def _last_result(mechanism: Mechanism, device: str) -> Tensor:
    step = mechanism.start(device)
    for number in range(mechanism.runs):
        result = step(number).cpu()
        torch.ops.braid._wait_for_compiles()
    return result


def try_mechanism(mechanism: Mechanism) -> tuple[bool, str]:
    """Return whether it works, and a line on that."""
    stats = torch.get_device_module("braid").stats
    before = stats()
    with (
        _checking(mechanism.is_checked),
        torch.backends.cudnn.flags(True, allow_tf32=False),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        result = _last_result(mechanism, "braid")
    grown = {name: total - before[name] for name, total in stats().items()}
    for warning in caught:
        message = str(warning.message)
        if message.startswith("braid"):
            return False, message.removeprefix("braid: ")
    if not grown[mechanism.counter] or (mechanism.is_checked and not grown["checks_passed"]):
        return False, f"it was not used: {mechanism.counter} did not grow"
    # The builtins could be as wrong as the plan, if a copy or a stream were at fault.
    if mechanism.matches_cpu and not torch.allclose(result, _last_result(mechanism, "cpu"), rtol=1e-2, atol=1e-3):
        return False, "it matches the builtins on the GPU, but its result differs from the CPU's"
    if not mechanism.is_checked:
        return True, "its result matches the CPU's"
    return True, f"{grown['checks_passed']} results match the builtins'"
