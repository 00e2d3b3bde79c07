"""ATen's product with a weight that it has packed in four bits."""

import pytest
import torch
from support.compare import to_host
from support.counters import counting
from support.device import DEVICE
from support.own_kernels import NEEDS_OWN_KERNELS, normal_numbers

pytestmark = [*NEEDS_OWN_KERNELS, pytest.mark.usefixtures("native_codegen")]

multiply = torch.ops.aten._weight_int4pack_mm_for_cpu


def layer(rows, depth, columns, group, dtype):
    """Returns the op's tensors, and the weight in float64."""
    codes = torch.randint(16, (columns, depth), dtype=torch.int32, generator=torch.Generator().manual_seed(depth))
    pairs = (0.01 * normal_numbers(depth // group, columns, 2)).to(dtype)
    scales, zeros = pairs.double().repeat_interleave(group, 0).unbind(-1)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    return (normal_numbers(rows, depth).to(dtype), packed, pairs), (codes.T - 8) * scales + zeros


def on_braid(tensors, group, then=lambda y: y):
    x, packed, pairs = (tensor.to(DEVICE) for tensor in tensors)
    with counting() as counts:
        result = to_host(then(multiply(x, packed, group, pairs)))
    return result, counts


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 11, 16, 70])
def test_it_is_as_accurate_as_eager(rows, dtype, threads):
    for depth, columns, group in [(256, 64, 32), (4608, 192, 256), (384, 4160, 128)]:
        (x, packed, pairs), weight = layer(rows, depth, columns, group, dtype)
        ours, counts = on_braid((x, packed, pairs), group)
        exact, eagers = x.double() @ weight, multiply(x, packed, group, pairs)
        assert counts["cpu_kernel_calls"] == 1
        assert (ours - exact).norm() <= 2 * (eagers - exact).norm()


def test_infinite_inputs_give_eagers_infinities():
    (x, packed, pairs), _ = layer(2, 128, 128, 32, torch.bfloat16)
    x[1, 40] = torch.inf
    expected = multiply(x, packed, 32, pairs)
    assert expected[1].isinf().any()
    torch.testing.assert_close(on_braid((x, packed, pairs), 32)[0], expected, equal_nan=True)


def test_it_has_an_epilogue():
    tensors, _ = layer(3, 128, 128, 32, torch.bfloat16)
    result, counts = on_braid(tensors, 32, torch.relu)
    assert counts["epilogues_applied"] == 1
    assert torch.equal(result, on_braid(tensors, 32)[0].relu())


@pytest.mark.parametrize("columns, dtype", [(80, torch.bfloat16), (64, torch.float16)])
def test_aten_keeps_the_other_forms(columns, dtype):
    (x, packed, pairs), _ = layer(2, 64, columns, 32, dtype)
    result, counts = on_braid((x, packed, pairs), 32)
    assert counts["cpu_kernel_calls"] == 0
    assert torch.equal(result, multiply(x, packed, 32, pairs))


def test_a_group_size_that_aten_refuses():
    tensors, _ = layer(1, 64, 64, 16, torch.bfloat16)
    with pytest.raises(RuntimeError, match="qGroupSize"):
        on_braid(tensors, 16)
