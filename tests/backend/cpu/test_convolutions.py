"""Braid's own convolutions, one at a time."""

import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE
from support.own_kernels import (
    BFLOAT16,
    NEEDS_OWN_KERNELS,
    assert_errors_at_most_twice_eagers,
    normal_numbers,
    own_calls,
    whole_numbers,
    with_gradients,
)

pytestmark = NEEDS_OWN_KERNELS


def random_convolution(choose, dims, is_transposed, is_depthwise):
    """Returns the function and its inputs."""
    groups = choose.randint(2, 40) if is_depthwise else choose.choice([1, 1, 2, 3])
    channels, filters = (
        (1, choose.choice([1, 1, 2])) if is_depthwise else (choose.randint(1, 20), choose.randint(1, 40))
    )
    taps, stride, dilation = ([choose.randint(1, most) for _ in range(dims)] for most in (5 - dims // 3 * 2, 3, 2))
    if max(taps) == 1:  # ATen checks the shape rule, and some of its kernels crash on these with strides
        stride = [1] * dims
    reach = [dilation[d] * (taps[d] - 1) for d in range(dims)]
    options = {
        "stride": stride,
        "padding": [choose.randint(0, size) for size in reach],
        "dilation": dilation,
        "groups": groups,
    }
    image = [size + choose.randint(1, (300, 30, 7)[dims - 1]) for size in reach]
    weight = (groups * filters, channels, *taps)
    if is_transposed:
        options["output_padding"] = [choose.randrange(step) for step in stride]
        weight = (groups * channels, filters, *taps)
    sizes = [(choose.randint(1, 3), groups * channels, *image), weight] + [(groups * filters,)] * choose.randint(0, 1)
    function = getattr(F, f"conv_transpose{dims}d" if is_transposed else f"conv{dims}d")
    return partial(function, **options), [whole_numbers(*size, most=2) for size in sizes]


def in_another_layout(choose, images):
    last = images.movedim(1, -1).contiguous().movedim(-1, 1)
    return choose.choice([images, last, torch.stack([images, images * torch.nan], -1)[..., 0]])


@pytest.mark.parametrize("dtype", [torch.float32, BFLOAT16])
@pytest.mark.parametrize("is_depthwise", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dims", [1, 2, 3])
def test_random_convolutions_and_their_gradients(dims, is_transposed, is_depthwise, dtype, threads):
    choose = random.Random(f"{dims} {is_transposed} {is_depthwise} {dtype} {torch.get_num_threads()}")
    for _ in range(5):
        function, inputs = random_convolution(choose, dims, is_transposed, is_depthwise)
        # In float64, since eager's own kernels crash on some of these layouts.
        result, gradients = with_gradients(function)(*(tensor.double() for tensor in inputs))
        inputs = [tensor.to(DEVICE, dtype) for tensor in inputs]
        inputs[0] = in_another_layout(choose, inputs[0])
        with_gradients(function)(*inputs)
        with counting() as counts:
            our_result, our_gradients = with_gradients(function)(*inputs)
        assert counts["cpu_kernel_calls"] == 2
        for ours, exact in zip((our_result, *our_gradients), (result, *gradients), strict=True):
            assert torch.equal(to_host(ours), exact.to(dtype)), (function, [tensor.shape for tensor in inputs])


@pytest.mark.parametrize("image", [(33,), (700,), (7, 7), (23, 31)])
def test_pointwise_convolutions(image, threads):
    convolve = getattr(F, f"conv{len(image)}d")
    for batch, channels, filters in [(1, 1, 5), (2, 450, 1), (3, 70, 200)]:
        inputs = whole_numbers(batch, channels, *image), whole_numbers(filters, channels, *[1] * len(image))
        assert own_calls(convolve, *inputs) == 1
        assert own_calls(convolve, *inputs, whole_numbers(filters)) == 1


@pytest.mark.parametrize("image", [(300,), (20, 31), (5, 9, 12)])
@pytest.mark.parametrize("padding", [0, 2])
def test_filters_that_each_see_one_of_a_few_channels(image, padding, threads):
    convolve = partial(getattr(F, f"conv{len(image)}d"), padding=padding, groups=3)
    inputs = whole_numbers(2, 3, *image), whole_numbers(6, 1, *[3] * len(image))
    assert own_calls(with_gradients(convolve), *inputs) == 2


@pytest.mark.parametrize("width", [18, 27, 90, 2100])
@pytest.mark.parametrize(("channels", "filters", "groups"), [(1, 1, 1), (3, 3, 3), (3, 2, 1), (8, 6, 2)])
def test_large_filters_on_few_channels(channels, filters, groups, width, threads):
    inputs = whole_numbers(2, channels, 14, width), whole_numbers(filters, channels // groups, 9, 11, most=2)
    inputs += (whole_numbers(filters),)
    assert own_calls(with_gradients(partial(F.conv2d, padding=(3, 0), stride=(2, 1), groups=groups)), *inputs) == 2
    transposed = partial(F.conv_transpose2d, stride=2, groups=groups)
    assert own_calls(transposed, inputs[0], whole_numbers(channels, 1, 3, 3)) == 1


def test_aten_scatters_long_strides_into_few_channels():
    def network(x, first, basis):
        return F.conv_transpose1d(F.conv1d(x, first).relu(), basis, stride=16)

    inputs = whole_numbers(2, 8, 40), whole_numbers(20, 8, 3), whole_numbers(20, 2, 48)
    assert own_calls(with_gradients(network), *inputs) == 3


def test_a_pointwise_convolution_with_a_stride(threads):
    inputs = whole_numbers(2, 32, 15, 14), whole_numbers(64, 32, 1, 1)
    assert own_calls(with_gradients(partial(F.conv2d, stride=2)), *inputs) == 2


def test_many_channels_on_few_pixels(threads):
    inputs = whole_numbers(1, 512, 7, 7), whole_numbers(200, 512, 3, 3)
    assert own_calls(with_gradients(partial(F.conv2d, padding=1)), *inputs) == 2


@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 1), (3, 40)])
@pytest.mark.parametrize("size", [14, 33])
def test_a_nan_pixel_spreads_no_further_than_the_filter(taps, groups, size):
    images = whole_numbers(2, 40, size, size)
    images[0, 39, -1, -1] = images[1, 0, 3, 0] = torch.nan
    weight = whole_numbers(40, 40 // groups, taps, taps)
    assert own_calls(lambda x, w: F.conv2d(x, w, padding=taps // 2, groups=groups), images, weight) == 1


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize(
    ("images", "weight"),
    [((1, 512, 9, 9), (64, 512, 1, 1)), ((4, 64, 28, 28), (48, 64, 3, 3)), ((4, 32, 56, 56), (32, 1, 5, 5))],
)
def test_errors_are_at_most_twice_eagers(images, weight, mean):
    function = with_gradients(partial(F.conv2d, groups=images[1] // weight[1]), normal_numbers)
    counts = assert_errors_at_most_twice_eagers(
        function, normal_numbers(*images) + mean, normal_numbers(*weight) + mean
    )
    assert counts["cpu_kernel_calls"] == 2


@pytest.mark.parametrize("dilation", [6, 13, 36])
@pytest.mark.parametrize("function", [F.conv2d, F.conv_transpose2d])
def test_dilations_that_reach_far_past_the_image(function, dilation, threads):
    convolve = partial(function, padding=dilation, dilation=dilation)
    inputs = whole_numbers(40, 64, 12, 14, most=1), whole_numbers(64, 64, 3, 3, most=1), whole_numbers(64)
    assert own_calls(with_gradients(lambda *tensors: convolve(*tensors).relu()), *inputs) == 2


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("taps", [3, 5, 7])
def test_depthwise_lines_of_every_width(taps, stride):
    for width, padding in [(2, taps // 2), (5, taps), (7, taps // 2), (15, 0), (30, 1), (70, taps // 2)]:
        convolve = partial(F.conv2d, stride=stride, padding=(taps // 2, padding), groups=21)
        inputs = whole_numbers(2, 21, 6, width), whole_numbers(21, 1, taps, taps), whole_numbers(21)
        assert own_calls(with_gradients(convolve), *inputs) == 2
