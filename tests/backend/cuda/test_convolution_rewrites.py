"""On a GPU, convolutions run channels-last and their bias is a stage. Without one these run on its stand-in."""

import json

import pytest
import torch
import torch.nn.functional as F
from support.data import integers
from support.device import DEVICE, TARGET, on_a_gpu

pytestmark = pytest.mark.braid_only


@pytest.fixture(autouse=True)
def gpu():
    with on_a_gpu(TARGET):
        yield


def network(x, weight, depthwise, bias):
    """Its values are small integers, which every dtype holds."""
    for _ in range(3):
        x = F.conv2d(x, weight, bias, padding=1).clamp(-2, 2)
        x = F.conv2d(x, depthwise, padding=1, groups=x.size(1)).clamp(-2, 2) + 1
    return F.conv2d(x, depthwise, bias, groups=x.size(1)).relu()


def inputs(device, dtype, batch=2, layout=torch.contiguous_format):
    shapes = [(batch, 8, 6, 5), (8, 8, 3, 3), (8, 1, 3, 3), (8,)]
    x, *others = (integers("cpu", 3, *shape).sub(1).to(device, dtype) for shape in shapes)
    return x.contiguous(memory_format=layout), *others


def steps_of(work):
    work()
    with torch.braid.explain() as report:
        work()
    return [(plan.title_of(step), step.is_kernel) for plan in report._findings().plans for step in plan.steps]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_values_and_strides_are_eagers(dtype, batch, layout):
    ours, expected = inputs(DEVICE, dtype, batch, layout), network(*inputs(TARGET, dtype, batch, layout))
    for _ in range(6):
        actual = network(*ours)
        assert actual.stride() == expected.stride()
        torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0)


WINDOWS = {
    "max": lambda x: F.max_pool2d(x, 2),
    "average": lambda x: F.avg_pool2d(x, 2),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_a_window_over_a_moved_image_gives_a_result_in_eagers_layout(window):
    def work(x, weight, _depthwise, _bias):
        for _ in range(6):
            x = F.conv2d(x, weight, padding=1).clamp(-2, 2)
        return WINDOWS[window](x)

    ours, expected = inputs(DEVICE, torch.float16), work(*inputs(TARGET, torch.float16)).cpu()
    for _ in range(8):  # a CUDA graph gives the result its place beforehand
        torch.testing.assert_close(work(*ours).cpu(), expected, rtol=0, atol=0, check_stride=True)


def test_the_bias_fuses_only_where_eager_rounds_before_adding_it():
    x, weight, depthwise, bias = inputs(DEVICE, torch.bfloat16)

    def fuses(convolve):
        steps = steps_of(lambda: convolve().relu().cpu())
        return any(is_kernel and "convolution" in title for title, is_kernel in steps)

    assert fuses(lambda: F.conv2d(x, weight, bias))
    assert not fuses(lambda: F.conv2d(x, depthwise, bias, groups=8))
    with torch.backends.cudnn.flags(enabled=False):
        assert not fuses(lambda: F.conv2d(x, weight, bias))


def test_a_network_in_the_default_layout_runs_channels_last_inside(tmp_path):
    x, weight, _, _ = inputs(DEVICE, torch.bfloat16)

    def work():
        h = x
        for _ in range(4):
            h = F.conv2d(h, weight, padding=1).relu()
        return h.cpu()

    work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        work()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    calls = [
        event
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if event["name"] == "aten::convolution"
    ]
    channel_strides = [call["args"]["Input Strides"][0][1] for call in sorted(calls, key=lambda call: call["ts"])]
    assert channel_strides[-4:] == [1] * 4
