"""Networks in the default layout run channels-last inside. Only there can a convolution apply an epilogue."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE, checking
from support.own_kernels import NEEDS_OWN_KERNELS, counts_of, normal_numbers, whole_numbers, with_gradients
from torch import nn

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

MIDDLES = {
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "average pool": lambda x: F.avg_pool2d(x, 2),
    "upsampling": lambda x: F.interpolate(x, scale_factor=2),
    "cat": lambda x: torch.cat([x[:, 8:], -x[:, :8]], 1),
    "pad": lambda x: F.pad(x, (1, 2, 0, 3)),
    "shuffle": lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2),
    "squeeze and excite": lambda x: x * x.amax((2, 3), keepdim=True),
    "crop": lambda x: x[..., 1:-2, ::2],
}


def around(middle):
    def network(x, first, last):
        return F.conv2d(middle(F.conv2d(x, first, padding=1).clamp(0, 3)), last)

    return network


def inputs_of(batch, height=12, width=18):
    return whole_numbers(batch, 3, height, width), whole_numbers(20, 3, 3, 3), whole_numbers(6, 20, 3, 3)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("middle", MIDDLES)
def test_the_layout_lasts_through(middle, batch):
    def twice(x):
        between = MIDDLES[middle](x)
        return F.conv2d(between, torch.ones(20, 1, 1, 1, device=x.device), groups=20).clamp(-9, 9)

    assert counts_of(around(twice), *inputs_of(batch))["epilogues_applied"] >= 1


@pytest.mark.parametrize("middle", sorted(set(MIDDLES) - {"squeeze and excite"}))
def test_gradients(middle):
    assert counts_of(with_gradients(around(MIDDLES[middle])), *inputs_of(2))["cpu_kernel_calls"] == 4


@pytest.mark.parametrize(
    "middle",
    [
        pytest.param(lambda x: x.flatten(1).flip(1).view_as(x), id="channels mixed with pixels"),
        pytest.param(lambda x: x.as_strided(x.shape, (3000, 100, 7, 1), 5), id="as_strided"),
        pytest.param(lambda x: x.view(torch.int32).bitwise_and(-1).view(torch.float32), id="other dtype"),
        pytest.param(lambda x: x.view(torch.int16).roll(2, -1).view(torch.float32), id="narrower dtype"),
        pytest.param(lambda x: x - x.mode(3, keepdim=True).values, id="builtin"),
        pytest.param(lambda x: x.transpose(2, 3), id="transposed"),
        pytest.param(lambda x: x.index_select(1, torch.arange(19, -1, -1, device=x.device)), id="look-up"),
    ],
)
def test_ops_that_depend_on_where_elements_lie(middle):
    assert counts_of(around(middle), *inputs_of(2))["cpu_kernel_calls"] == 2


def test_a_scan_between_convolutions():
    assert counts_of(around(lambda x: x.cumsum(3)), *inputs_of(2))["cpu_kernel_calls"] == 2


def test_a_tensor_that_the_user_keeps_has_eagers_strides():
    def network(x, first, last):
        hidden = F.conv2d(x, first).relu()
        return hidden, F.conv2d(hidden, last)

    assert counts_of(network, *inputs_of(2))["cpu_kernel_calls"] == 2


def test_sizes_that_change_at_every_call():
    for batch, height, width in [(2, 12, 18), (3, 9, 9), (2, 20, 7), (5, 7, 31), (1, 8, 8), (4, 20, 20)]:
        assert counts_of(around(MIDDLES["cat"]), *inputs_of(batch, height, width))["cpu_kernel_calls"] == 2


def assert_trains_as_accurately_as_eager(model, images):
    def results(device, dtype):
        moved = copy.deepcopy(model).to(device, dtype)
        loss = moved(images.to(device, dtype)).square().mean()
        loss.backward()
        return [to_host(tensor) for tensor in (loss, *(p.grad for p in moved.parameters()), *moved.buffers())]

    results(DEVICE, torch.float32)
    with counting() as counts:
        ours = results(DEVICE, torch.float32)
    for actual, eager, exact in zip(ours, results("cpu", torch.float32), results("cpu", torch.float64), strict=True):
        exact = exact.double()
        assert (actual - exact).norm() <= 2 * (eager - exact).norm() + 1e-6 * exact.norm()
    return counts


@pytest.mark.parametrize("groups", [1, 4, 12, 24])
def test_group_norm(groups):
    torch.manual_seed(0)
    norm = nn.GroupNorm(groups, 24)
    nn.init.normal_(norm.weight)
    model = nn.Sequential(nn.Conv2d(3, 24, 3, bias=False), norm, nn.SiLU(), nn.Conv2d(24, 8, 3))
    assert assert_trains_as_accurately_as_eager(model, normal_numbers(2, 3, 20, 22) + 3)["cpu_kernel_calls"] == 4


def test_group_norm_of_equal_elements_is_its_bias():
    x = torch.full((2, 12, 8, 8), 1234.567).contiguous(memory_format=torch.channels_last).to(DEVICE)
    F.group_norm(x, 4)
    assert to_host(F.group_norm(x, 4)).eq(0).all()


def test_a_network_with_batch_norm_passes_the_checks():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, bias=False),
        nn.BatchNorm2d(16),
        nn.GELU(),
        nn.Conv2d(16, 16, 5, padding=2, groups=16),
        nn.ConvTranspose2d(16, 8, 4, 2),
        nn.Tanh(),
        nn.AdaptiveAvgPool2d(3),
    )
    assert_trains_as_accurately_as_eager(model, normal_numbers(4, 3, 32, 32))
    with checking(), counting() as counts:
        assert_trains_as_accurately_as_eager(model, normal_numbers(3, 3, 30, 34))
    assert counts["checks_passed"] > 0
    assert counts["checks_failed"] == 0
