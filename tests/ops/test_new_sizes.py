"""An op with a shape rule is recorded at a size that it has never seen, and still refuses a wrong one at the call."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_matches_eager
from support.counters import counting
from support.data import integers, noise
from support.device import DEVICE, TARGET, seed_generators, until_plans_take_over
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

pytestmark = pytest.mark.braid_only

aten = torch.ops.aten

# By their end, each size that changes is a symbol of the plan.
WARM_UP_SIZES = (6, 9, 37, 12)
NEW_SIZES = (7, 10, 19, 45)
TOLERANCE = 1e-4

Inputs = Callable[[str, int], list[Tensor]]


@dataclass(frozen=True)
class Case:
    """`run` takes the device, the size and the inputs. With `backward`, the inputs' gradients are results too."""

    inputs: Inputs
    run: Callable[..., Any]
    backward: bool = False

    def results(self, device: str, size: int, inputs: list[Tensor]) -> Any:
        if not self.backward:
            return self.run(device, size, *inputs)
        leaves = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
        output = self.run(device, size, *inputs)
        return output, torch.autograd.grad(output, leaves, output.detach())


def floats(shapes: Callable[[int], list[tuple[int, ...]]], dtype: torch.dtype = torch.float32) -> Inputs:
    return lambda device, n: [noise(device, *shape, seed=k, dtype=dtype) for k, shape in enumerate(shapes(n))]


def channels_last(inputs: Inputs) -> Inputs:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return lambda device, n: [
        x.contiguous(memory_format=formats.get(x.dim(), torch.contiguous_format)) for x in inputs(device, n)
    ]


def layer(function: Callable[..., Tensor], inputs: Inputs) -> Case:
    """For a function of the size and the inputs that is run forward and backward."""
    return Case(inputs, lambda device, *rest: function(*rest), backward=True)


def factory(function: Callable[[str, int], Any]) -> Case:
    return Case(lambda device, n: [], function)


SEQUENCES = floats(lambda n: [(2, 4, n)])
IMAGES = floats(lambda n: [(2, 4, n, n + 1)])
VOLUMES = floats(lambda n: [(2, 4, 4, n, 6)])
FILTERED = floats(lambda n: [(2, 4, n, n + 1), (6, 4, 3, 3), (6,)])
WITH_CHANNEL_PARAMETERS = floats(lambda n: [(2, 4, n, n + 1), (4,), (4,)])


def convolution_gradients(device: str, n: int, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
    """Calls the backward op itself, whose strides can then be compared on CUDA too."""
    arguments = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)
    output = aten.convolution(x, weight, bias, *arguments)
    return aten.convolution_backward(output, x, weight, bias.shape, *arguments, [True] * 3)


CONVOLUTIONS = {
    "conv1d": layer(lambda n, *x: F.conv1d(*x, stride=2), floats(lambda n: [(2, 4, n), (6, 4, 3), (6,)])),
    "conv2d": layer(lambda n, *x: F.conv2d(*x, padding=1), FILTERED),
    "conv2d channels-last": layer(lambda n, *x: F.conv2d(*x, dilation=2), channels_last(FILTERED)),
    "conv3d": layer(lambda n, *x: F.conv3d(*x), floats(lambda n: [(2, 4, 4, n, 5), (6, 4, 2, 2, 2)])),
    "as many groups as samples": layer(
        lambda n, *x: F.conv2d(*x, groups=n), floats(lambda n: [(2, 2 * n, 5, 5), (3 * n, 2, 3, 3)])
    ),
    "transposed": layer(
        lambda n, *x: F.conv_transpose2d(*x, stride=2, output_padding=1, groups=2),
        floats(lambda n: [(2, 4, n, 5), (4, 3, 3, 3), (6,)]),
    ),
    "as TorchScript has it": layer(
        lambda n, *x: torch._convolution(*x, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, True, False),
        FILTERED,
    ),
    "convolution_backward": Case(channels_last(FILTERED), convolution_gradients),
}

POOLS = {
    "max_pool2d": layer(lambda n, x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), channels_last(IMAGES)),
    "max_pool1d over all": layer(lambda n, x: F.max_pool1d(x, n, n), SEQUENCES),
    "max_pool3d": layer(lambda n, x: F.max_pool3d(x, 2), VOLUMES),
    "avg_pool2d": layer(lambda n, x: F.avg_pool2d(x, 2), IMAGES),
    "avg_pool3d": layer(lambda n, x: F.avg_pool3d(x, 2), VOLUMES),
    "adaptive_avg_pool2d": layer(lambda n, x: F.adaptive_avg_pool2d(x, (n // 2, 3)), channels_last(IMAGES)),
    "adaptive_avg_pool3d": layer(lambda n, x: F.adaptive_avg_pool3d(x, (2, n // 2, 3)), VOLUMES),
    "adaptive_max_pool2d": layer(lambda n, x: F.adaptive_max_pool2d(x, (n // 2, 3)), IMAGES),
    "adaptive_max_pool3d": layer(lambda n, x: F.adaptive_max_pool3d(x, (2, n // 2, 3)), VOLUMES),
    "nearest": layer(lambda n, x: F.interpolate(x, scale_factor=1.013 + n / 16), IMAGES),
    "nearest in 1d": layer(lambda n, x: F.interpolate(x, 2 * n + 1), SEQUENCES),
    "nearest in 3d": layer(lambda n, x: F.interpolate(x, (5, n + 3, 7)), VOLUMES),
    "linear": layer(lambda n, x: F.interpolate(x, 2 * n + 1, mode="linear"), SEQUENCES),
    "bilinear": layer(lambda n, x: F.interpolate(x, (n + 3, 9), mode="bilinear"), channels_last(IMAGES)),
    "bicubic": layer(lambda n, x: F.interpolate(x, (n + 3, 9), mode="bicubic"), IMAGES),
    "trilinear": layer(lambda n, x: F.interpolate(x, (5, n + 3, 7), mode="trilinear"), VOLUMES),
}

NORMS = {
    "batch_norm": layer(lambda n, x, *p: F.batch_norm(x, None, None, *p, training=True), WITH_CHANNEL_PARAMETERS),
    "batch_norm in eval": Case(
        channels_last(WITH_CHANNEL_PARAMETERS), lambda device, n, x, mean, std: F.batch_norm(x, mean, std * std)
    ),
    "group_norm": layer(lambda n, x, *p: F.group_norm(x, 2, *p), WITH_CHANNEL_PARAMETERS),
    "rms_norm": layer(lambda n, x, weight: F.rms_norm(x, [8], weight), floats(lambda n: [(n, 8), (8,)])),
    "mse_loss": layer(lambda n, x, y: F.mse_loss(x, y), floats(lambda n: [(n, 8), (n, 8)])),
}

GENERATORS = {device: torch.Generator(device) for device in (TARGET, DEVICE)}

FACTORIES = {
    "arange": factory(lambda device, n: torch.arange(n, device=device)),
    "arange from a start": factory(lambda device, n: torch.arange(n, 3 * n, device=device)),
    "arange of floats": factory(lambda device, n: torch.arange(n, 0.5, -3 / n, device=device)),
    "linspace": factory(lambda device, n: torch.linspace(-n, 1 / n, n, device=device)),
    "eye": factory(lambda device, n: (torch.eye(n, device=device), torch.eye(n, n + 2, device=device))),
    "randperm": factory(lambda device, n: torch.randperm(n, device=device)),
    "own generator": factory(
        lambda device, n: torch.randperm(n, device=device, generator=GENERATORS[device]).random_(
            0, n, generator=GENERATORS[device]
        )
    ),
    "randn": factory(lambda device, n: torch.randn(n, 3, device=device)),
    "randint": factory(lambda device, n: torch.randint(-n, n, (n,), device=device)),
    "uniform_": factory(lambda device, n: torch.empty(n, device=device).uniform_(-1 / n, n)),
    "exponential_": factory(lambda device, n: torch.empty(n, device=device).exponential_(n)),
    "dropout": Case(SEQUENCES, lambda device, n, x: F.dropout(x, 1 / n)),
}
# The CPU target shares the host's generator, so it cannot defer a draw.
DRAWS_AT_THE_CALL = {
    **dict.fromkeys(["randperm", "randn", "randint", "uniform_", "exponential_", "dropout"], int(TARGET == "cpu")),
    "own generator": 2 * (TARGET == "cpu"),
}


def scatter_inputs(device: str, n: int) -> list[Tensor]:
    """No index repeats in its column, so that no result depends on an order."""
    rows = torch.randperm(n + 2, generator=torch.Generator().manual_seed(0))[:n]
    return [noise(device, n + 2, 5), rows[:, None].repeat(1, 5).to(device), noise(device, n, 5, seed=1)]


def scatter(function: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Case:
    return Case(scatter_inputs, lambda device, n, *inputs: function(*inputs))


SCATTERS = {
    "scatter": scatter(lambda x, index, source: x.scatter(0, index, source).scatter_(0, index[1:], source)),
    "scatter a number": scatter(lambda x, index, source: x.scatter_(0, index, len(x))),
    "scatter_add": scatter(lambda x, index, source: x.scatter_add(0, index, source).scatter_add_(0, index, source)),
    "scatter_reduce": scatter(lambda x, index, source: x.scatter_reduce(0, index, source, "amax")),
    "index_add_": scatter(lambda x, index, source: x.index_add_(0, index[:, 0], source)),
    "index_copy_": scatter(lambda x, index, source: x.index_copy_(0, index[:, 0], source)),
    "embedding": layer(
        lambda n, table, ids: F.embedding(ids, table),
        lambda device, n: [noise(device, n, 8), integers(device, n, 3, n)],
    ),
    "topk": Case(SEQUENCES, lambda device, n, x: tuple(x.topk(n // 2))),
    "sort": Case(SEQUENCES, lambda device, n, x: tuple(x.sort(descending=True))),
    "cumsum": Case(SEQUENCES, lambda device, n, x: x.cumsum(-1).cumsum_(1)),
}

PAIRS = floats(lambda n: [(3, n), (3, n)])
OTHERS = {
    "reflected sequences": layer(lambda n, x: F.pad(x, (2, 1), mode="reflect"), SEQUENCES),
    "reflected images": layer(lambda n, x: F.pad(x, (2, 1, 0, 3), mode="reflect"), IMAGES),
    "reflected channels-last images": layer(lambda n, x: F.pad(x, (1,) * 4, mode="reflect"), channels_last(IMAGES)),
    "replicated sequences": Case(SEQUENCES, lambda device, n, x: F.pad(x, (2, 1), mode="replicate")),
    "replicated images": Case(IMAGES, lambda device, n, x: F.pad(x, (2, 1, 0, 3), mode="replicate")),
    "smooth l1": layer(lambda n, x, y: F.smooth_l1_loss(x, y, beta=0.5), PAIRS),
    "huber": layer(lambda n, x, y: F.huber_loss(x, y, reduction="none", delta=0.5), PAIRS),
    "glu": Case(IMAGES, lambda device, n, x: F.glu(x, 1)),
    "polar": Case(PAIRS, lambda device, n, x, y: torch.polar(x, y)),
    "complex": Case(PAIRS, lambda device, n, x, y: torch.complex(x, y)),
    "angle": Case(IMAGES, lambda device, n, x: torch.complex(x, x).mT.angle()),
    "fft": Case(IMAGES, lambda device, n, x: torch.fft.fft(torch.complex(x, x), dim=2)),
    "fft of permuted images": Case(
        IMAGES, lambda device, n, x: torch.fft.fft2(torch.complex(x, x).permute(3, 1, 0, 2))
    ),
    "fft of real numbers": Case(IMAGES, lambda device, n, x: torch.fft.fft(x, dim=1)),
    "rfft and back": Case(SEQUENCES, lambda device, n, x: torch.fft.irfft(torch.fft.rfft(x), n)),
    "rfft2 and back": Case(IMAGES, lambda device, n, x: torch.fft.irfft2(torch.fft.rfft2(x), (n, n + 1))),
    "cross": Case(floats(lambda n: [(n, 3), (1, 3)]), lambda device, n, x, y: torch.linalg.cross(x, y)),
    "a pointwise op with no row": Case(PAIRS, lambda device, n, x, y: torch.hypot(x, y[:1])),
}

CASES = CONVOLUTIONS | POOLS | NORMS | FACTORIES | SCATTERS | OTHERS


def warm_up(case: Case) -> None:
    for size in WARM_UP_SIZES:
        for _ in until_plans_take_over(2):
            inputs = case.inputs(DEVICE, size)
            with counting():
                _results = case.results(DEVICE, size, inputs)


def check_new_size(case: Case, size: int, tolerance: float, may_replan: bool = False, draws: int = 0) -> None:
    def scenario(device: str) -> Any:
        inputs = case.inputs(device, size)
        seed_generators(device, size)
        for generator in GENERATORS.values():
            generator.manual_seed(size)
        with counting() as counts:
            results = case.results(device, size, inputs)
        if device == DEVICE:
            assert counts["ops_immediate"] == draws
            assert counts["graphs_run"] == 1 or (draws and counts["graphs_run"] == 0)
            assert may_replan or counts["graphs_lowered"] == 0
        return results

    assert_matches_eager(scenario, tolerance, case.backward)


@pytest.mark.parametrize("name", CASES)
def test_a_new_size_needs_no_flush_and_no_new_graph(name: str) -> None:
    warm_up(CASES[name])
    for size in NEW_SIZES:
        # The norms are kernels of ours, whose launch on CUDA is chosen by the size.
        may_replan = name in NORMS and TARGET == "cuda"
        check_new_size(CASES[name], size, TOLERANCE, may_replan, DRAWS_AT_THE_CALL.get(name, 0))


ATTENTION_BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    pytest.param(SDPBackend.EFFICIENT_ATTENTION, marks=pytest.mark.cuda_target),
    pytest.param(SDPBackend.CUDNN_ATTENTION, marks=pytest.mark.cuda_target),
]


def check_attention(backend: SDPBackend, shapes: Callable[[int], list[tuple[int, ...]]], backward: bool) -> None:
    """The shapes have the positions before the heads, as a transformer's projections give them."""

    def run(device: str, n: int, *tensors: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION if device == "cpu" else backend):
            return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in tensors), enable_gqa=True)

    dtype, tolerance = (torch.float16, 1e-2) if TARGET == "cuda" else (torch.float32, TOLERANCE)
    case = Case(floats(shapes, dtype), run, backward)
    warm_up(case)
    for size in NEW_SIZES:
        check_new_size(case, size, tolerance)


@pytest.mark.parametrize("backend", ATTENTION_BACKENDS, ids=lambda backend: backend.name)
@pytest.mark.parametrize("backward", [False, True])
def test_attention_at_new_lengths(backend: SDPBackend, backward: bool) -> None:
    check_attention(backend, lambda n: [(2, n, 3, 16), (2, n + 2, 3, 16), (2, n + 2, 3, 16)], backward)


def test_decoding_with_a_growing_cache_and_shared_heads() -> None:
    check_attention(SDPBackend.FLASH_ATTENTION, lambda n: [(2, 1, 6, 16), (2, n, 2, 16), (2, n, 2, 16)], False)


def ones(device: str, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.ones(shape, dtype=dtype, device=device)


def attention_kernel(device: str, values: int) -> Any:
    kernel = {
        "cpu": aten._scaled_dot_product_flash_attention_for_cpu,
        "cuda": lambda *tensors: aten._scaled_dot_product_efficient_attention(*tensors, None, False),
    }[TARGET]
    return kernel(ones(device, 2, 2, 4, 8), ones(device, 2, 2, 4, values), ones(device, 2, 2, 4, 8))


# A function of the device and a number, a number that eager takes, and one that it refuses.
REFUSALS: dict[str, tuple[Callable[[str, Any], Any], Any, Any]] = {
    "channels": (lambda d, n: F.conv2d(ones(d, 2, n, 5, 5), ones(d, 6, 4, 3, 3)), 4, 5),
    "small image": (lambda d, n: F.conv2d(ones(d, 2, 4, n, 5), ones(d, 6, 4, 3, 3)), 5, 2),
    "bias": (lambda d, n: F.conv1d(ones(d, 2, 4, 5), ones(d, 6, 4, 3), ones(d, n)), 6, 5),
    "groups": (lambda d, n: F.conv2d(ones(d, 2, 4, 5, 5), ones(d, 6, 2, 3, 3), groups=n), 2, 3),
    "transposed": (lambda d, n: F.conv_transpose1d(ones(d, 2, 4, n), ones(d, 4, 2, 2), padding=3), 9, 2),
    "attention": (attention_kernel, 8, 16),
    "window": (lambda d, n: F.max_pool2d(ones(d, 2, 3, 6, 6), n), 2, 7),
    "padded window": (lambda d, n: F.avg_pool2d(ones(d, 2, 3, 6, 6), n, padding=2), 4, 3),
    "window in 3d": (lambda d, n: F.max_pool3d(ones(d, 2, 3, 6, 6, 6), n), 2, 7),
    "adaptive size": (lambda d, n: aten._adaptive_avg_pool2d(ones(d, 2, 3, 6, 6), [n, 2]), 2, -2),
    "upsampled size": (lambda d, n: F.interpolate(ones(d, 2, 3, 6, 6), (n, 2)), 2, 0),
    "running mean": (lambda d, n: F.batch_norm(ones(d, 2, 3, 6), ones(d, n), ones(d, 3)), 3, 4),
    "mse_loss": (lambda d, n: aten.mse_loss(ones(d, 2, 3), ones(d, 2, n)), 3, 4),
    "step": (lambda d, n: torch.arange(0, 9, n, device=d), 2, -2),
    "end of linspace": (lambda d, n: torch.linspace(0, n, 5, dtype=torch.int8, device=d), 100, 1000),
    "eye": (lambda d, n: torch.eye(3, n, device=d), 4, -4),
    "randperm": (lambda d, n: torch.randperm(n, device=d), 4, -4),
    "deviation": (lambda d, n: ones(d, 4).normal_(0, n), 1.0, -1.0),
    "interval": (lambda d, n: ones(d, 4).uniform_(0, n), 1.0, -1.0),
    "wide interval": (lambda d, n: ones(d, 4).uniform_(-n, n), 1.0, 3e38),
    "bound": (lambda d, n: ones(d, 4, dtype=torch.int8).random_(0, n), 128, 129),
    "rate": (lambda d, n: ones(d, 4).exponential_(n), 1.0, 0.0),
    "probability": (lambda d, n: ones(d, 4).bernoulli_(n), 0.5, 1.5),
    "scatter": (lambda d, n: ones(d, 4, 4).scatter_(0, ones(d, 3, n, dtype=torch.long), ones(d, 4, 4)), 3, 5),
    "index_add_": (lambda d, n: ones(d, 4, 4).index_add_(0, ones(d, n, dtype=torch.long), ones(d, 3, 4)), 3, 2),
    "reflection": (lambda d, n: F.pad(ones(d, 2, 3, n, 8), (3,) * 4, mode="reflect"), 4, 3),
    "delta": (lambda d, n: aten.huber_loss(ones(d, 4), ones(d, 4), 1, n), 1.0, 0.0),
    "a pointwise op's order": (lambda d, n: torch.polygamma(n, ones(d, 4)), 1, -1),
    "halves": (lambda d, n: F.glu(ones(d, 2, n)), 4, 5),
    "k": (lambda d, n: ones(d, 2, 5).topk(n), 3, 6),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_wrong_size_or_setting_raises_eagers_error_at_the_call(name: str) -> None:
    call, good, bad = REFUSALS[name]
    with pytest.raises(Exception) as eagers:
        call(TARGET, bad)
    call(DEVICE, good)  # From now on the rule is trusted.
    with pytest.raises(eagers.type, match=re.escape(str(eagers.value).splitlines()[0])):
        call(DEVICE, bad)


def test_the_types_of_aranges_bounds_decide_its_dtype() -> None:
    assert_matches_eager(lambda device: [torch.arange(end, device=device) for end in (5, 6, 7.0, 8.0, 9)])


def test_a_factory_refuses_another_device_at_a_known_size() -> None:
    for _ in range(2):
        torch.arange(5, device=f"{DEVICE}:0")
    with pytest.raises(RuntimeError, match="there is no device"):
        torch.arange(5, device=f"{DEVICE}:7")


def test_a_factory_refuses_pinned_memory() -> None:
    with pytest.raises(RuntimeError, match="Only dense CPU tensors can be pinned"):
        torch.arange(5, device=DEVICE, pin_memory=True)


def test_calls_whose_settings_are_equal_only_at_first_stay_apart() -> None:
    def scenario(device: str) -> list[Tensor]:
        x, results = noise(device, 2, 3, 11, 11), []
        for start, window in [(0, 4), (0, 4), (0, 4), (3, 5)]:
            with counting():
                results.append(torch.arange(0, 5, device=device) + torch.arange(start, start + 5, device=device))
                results.append(F.avg_pool2d(x, 4) - F.avg_pool2d(x, window))
        return results

    assert_matches_eager(scenario)


def test_equal_random_calls_stay_apart() -> None:
    def scenario(device: str) -> list[Tensor]:
        seed_generators(device, 0)
        results = []
        for _ in until_plans_take_over(3):
            with counting():
                results.append(torch.randperm(9, device=device) - torch.randperm(9, device=device))
        return results

    assert_matches_eager(scenario)
