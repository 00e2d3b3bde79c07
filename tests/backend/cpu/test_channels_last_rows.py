"""Each op whose row says `channels_last: true` gives the same answers whichever of its tensors are in that layout."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
import yaml
from support.device import REPOSITORY
from support.own_kernels import NEEDS_OWN_KERNELS, counts_of, normal_numbers, with_gradients
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

SECTIONS = yaml.safe_load((REPOSITORY / "ops/braid_native_functions.yaml").read_text())
ROWS = [row["op"] for row in SECTIONS["fusible"] + SECTIONS["builtin"] if row.get("channels_last")]
MODES = {1: ("nearest", "linear"), 2: ("nearest", "bilinear", "bicubic"), 3: ("nearest", "trilinear")}
# ATen chooses other loops for large images, for axes of size 1, and by the number of channels.
SHAPES = [(2, 16, 9), (2, 16, 9, 9), (1, 3, 70, 70), (2, 16, 1, 9), (1, 3, 8, 2), (2, 16, 4, 6, 6), (1, 3, 3, 6, 6)]


def layers_for(dims, factors):
    for mode in MODES[dims]:
        for corners in (None,) if mode == "nearest" else (False, True):
            resize = functools.partial(F.interpolate, mode=mode, align_corners=corners)
            yield from (functools.partial(resize, scale_factor=factor) for factor in factors)
            yield from (functools.partial(resize, size=size) for size in (1, 5, 9, 13))
    for name, *arguments in [
        ("max", 3, 2, 1),
        ("max", 2, 1, 1),
        ("avg", 1, 2),
        ("adaptive_avg", 3),
        ("adaptive_max", 3),
    ]:
        yield lambda x, name=name, arguments=arguments: getattr(F, f"{name}_pool{dims}d")(x, *arguments)


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.by_name = {}

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        name = str(op).removeprefix("aten.").removesuffix(".default")
        if name in ROWS:
            self.by_name.setdefault(name, []).append((op, tree_map_only(torch.Tensor, torch.detach, arguments)))
        return op(*arguments, **keywords or {})


@pytest.fixture(scope="module")
def calls():
    """Only whole scale factors are pinned, and only calls whose numbers are pinned are moved."""
    with Calls() as seen:
        for shape in SHAPES:
            for layer in layers_for(len(shape) - 2, factors=(1.0, 2.0, 3.0)):
                with_gradients(layer)(normal_numbers(*shape).round(decimals=1))  # so that maxima tie
    return seen.by_name


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def layouts_of(argument):
    if not isinstance(argument, torch.Tensor):
        return [argument]
    with_gaps = channels_last(torch.cat([argument, argument], 1))[:, : argument.size(1)]
    return [argument.contiguous(), channels_last(argument), with_gaps]


@pytest.mark.parametrize("name", ROWS)
def test_the_row_holds_for_atens_kernel(calls, name):
    for op, arguments in calls[name]:
        expected, *others = (op(*choice) for choice in itertools.product(*map(layouts_of, arguments)))
        for results in others:
            torch.testing.assert_close(tree_leaves(results), tree_leaves(expected), rtol=1e-4, atol=1e-4)


SAMPLES = normal_numbers(2, 16, 3).sigmoid()
UNCHECKED = {
    "adaptive max": lambda x: F.adaptive_max_pool3d(x, (2, 3, 4)),
    "fractional": lambda x: F.fractional_max_pool3d(x, 2, output_size=3, _random_samples=SAMPLES.to(x.device)),
    "unpooling": lambda x: F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2),
    "a factor that keeps the size": lambda x: F.interpolate(x, scale_factor=1.09, mode="trilinear"),
    "a factor that doubles the size": lambda x: F.interpolate(x, scale_factor=2.09),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS_OWN_KERNELS) for name in UNCHECKED])
def test_other_calls_between_convolutions_get_eagers_layout(native_codegen, name):
    def network(x, first, last):
        return F.conv3d(UNCHECKED[name](F.conv3d(x, first, padding=1)), last)

    inputs = normal_numbers(2, 3, 6, 8, 10), normal_numbers(16, 3, 3, 3, 3) / 4, normal_numbers(4, 16, 1, 1, 1) / 9
    assert counts_of(with_gradients(network), *inputs, tolerance=2e-3)["cpu_kernel_calls"] > 0
