"""Convolutions that feed each other large images, and so run together a band of lines at a time."""

import pytest
import torch
import torch.nn.functional as F
from support.own_kernels import NEEDS_OWN_KERNELS, counts_of, whole_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

NARROW, WIDE = 8, 104


def images_of(batch, height, width):
    return whole_numbers(batch, NARROW, height, width, most=2).contiguous(memory_format=torch.channels_last)


def weights_of(taps):
    sizes = [(WIDE, NARROW, 1, 1), (WIDE, 1, taps, taps), (NARROW, WIDE, 1, 1), (WIDE,)]
    return [whole_numbers(*size, most=1) for size in sizes]


def bottleneck(x, expansion, filters, projection, shift, look=lambda wide: None, **options):
    wide = (F.conv2d(x, expansion) + shift[:, None, None]).clamp(0, 6)
    look(wide)
    return F.conv2d(F.conv2d(wide, filters, shift, groups=WIDE, **options).relu(), projection)


@pytest.mark.parametrize(
    ("taps", "options"),
    [
        (3, {"padding": 1}),
        (5, {"padding": 2, "stride": 2}),
        (3, {"padding": 4, "dilation": 3}),
        (4, {"stride": (3, 1)}),
        (3, {"padding": (9, 0)}),
    ],
)
def test_a_bottleneck_equals_eagers(taps, options, threads):
    counts = counts_of(lambda *inputs: bottleneck(*inputs, **options), images_of(2, 75, 61), *weights_of(taps))
    assert counts["calls_chained"] >= 2
    assert counts["cpu_kernel_calls"] == 3


def test_a_residual_is_not_written_over_the_lines_that_later_bands_read(threads):
    def two_blocks(x, *weights):
        x = x + 1
        for _ in range(2):
            x = (x + bottleneck(x, *weights, padding=1)).clamp(-2, 2)
        return x

    assert counts_of(two_blocks, images_of(1, 640, 256), *weights_of(3))["cpu_kernel_calls"] >= 6
    assert counts_of(two_blocks, images_of(2, 75, 61), *weights_of(3))["calls_chained"] == 6


def test_an_image_that_something_else_reads_is_stored():
    def with_the_wide_image(*inputs):
        kept = []
        return bottleneck(*inputs, look=kept.append, padding=1), kept

    assert counts_of(with_the_wide_image, images_of(2, 75, 61), *weights_of(3))["calls_chained"] == 2


def test_one_plan_follows_changing_sizes(threads):
    sizes = [(2, 75, 61), (3, 64, 50), (2, 90, 70), (2, 4, 5), (4, 51, 47)]
    chained = [
        counts_of(lambda *inputs: bottleneck(*inputs, padding=1), images_of(*size), *weights_of(3))["calls_chained"]
        for size in sizes
    ]
    assert chained[0] == chained[-1] == 3
