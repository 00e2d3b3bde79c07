"""Mixed precision: torch.autocast and GradScaler."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.compare import assert_holds, assert_matches_eager
from support.data import dtype_name, integers, noise, seeded_module
from support.device import DEVICE, TARGET
from torch import nn
from torch.nn import functional as F


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=dtype_name)
def test_ops_get_the_backing_devices_precision(dtype):
    def scenario(device):
        x, labels = noise(device, 8, 8), integers(device, 8, 8)
        with torch.autocast(device, dtype=dtype):
            low = F.linear(x, x, x[0])
            assert low.dtype == dtype
            return [
                *(low, low.relu(), low + x, low.softmax(1), low.sum(), low.exp().log(), F.layer_norm(low, (8,))),
                *(F.conv1d(x[None], x[..., None]), F.cross_entropy(low, labels), F.mse_loss(low, x)),
                *(torch.cat([low, x]), x.double() @ x.double()),
            ]

    assert_matches_eager(scenario, 2e-2)


def test_precision_is_that_of_the_call_and_not_of_the_read():
    needs_ten_bits = torch.full((2, 2), 513.0, device=DEVICE)
    identity = torch.eye(2, device=DEVICE)
    (needs_ten_bits @ identity).cpu()
    full = needs_ten_bits @ identity
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        low = needs_ten_bits @ identity
    with torch.autocast(DEVICE, dtype=torch.float16), torch.autocast(TARGET, dtype=torch.bfloat16):
        assert_holds(full, [[513] * 2] * 2)
    assert_holds(low, [[512] * 2] * 2, torch.bfloat16)


def test_gradients_arrive_in_the_parameters_dtype():
    def scenario(device):
        layer = seeded_module(device, lambda: nn.Linear(8, 4))
        with torch.autocast(device, dtype=torch.bfloat16):
            output = layer(noise(device, 5, 8))
        output.float().square().mean().backward()
        return layer.weight.grad, layer.bias.grad

    assert_matches_eager(scenario, 1e-2, backward=True)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.needs_values
def test_grad_scaler_skips_an_overflowing_step_and_rescales(fused):
    weight = nn.Parameter(torch.zeros(2, device=DEVICE))
    optimizer = torch.optim.SGD([weight], lr=1, fused=fused)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=8, growth_interval=2)
    scales = []
    for slope in (1.0, float("inf"), 2.0, 4.0):
        optimizer.zero_grad()
        scaler.scale((weight * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales == [8, 4, 4, 8]
    assert_holds(weight, [-7, -7])


@pytest.mark.needs_values
def test_torchvisions_rules_hold(native_codegen):
    ops = pytest.importorskip("torchvision.ops")

    def scenario(device):
        corners = noise(device, 12, 2).abs() * 3
        boxes = torch.cat([corners, corners + 2], 1).bfloat16()
        image = noise(device, 1, 2, 12, 12, dtype=torch.bfloat16).requires_grad_()
        with torch.autocast(device, torch.bfloat16):
            pooled, kept = ops.roi_align(image * 2, [boxes], 3), ops.nms(boxes, noise(device, 12), 0.3)
        pooled.sum().backward()
        return pooled, kept, image.grad

    assert_matches_eager(scenario, 1e-2, backward=True)


def test_a_rule_that_is_registered_late_holds():
    @torch.library.custom_op("autocast_tests::total", mutates_args=())
    def total(terms: list[torch.Tensor], index: torch.Tensor) -> torch.Tensor:
        assert index.dtype == torch.int64
        return terms[0] + terms[1]

    def scenario(device):
        with torch.autocast(device, torch.bfloat16):
            return total([noise(device, 4) * 2, noise(device, 4, dtype=torch.float16)], integers(device, 2, 2))

    assert scenario(DEVICE).dtype == torch.float32
    total.register_autocast(TARGET, torch.bfloat16)
    assert scenario(DEVICE).dtype == torch.bfloat16
    assert_matches_eager(scenario)


@pytest.mark.braid_only
def test_a_rule_that_never_calls_its_op_is_refused():
    with torch.library._scoped_library("autocast_tests", "FRAGMENT") as library:
        library.define("decomposed(Tensor x) -> Tensor")
        library.impl("decomposed", lambda x: x + 1, f"Autocast{TARGET.upper()}")
        with torch.autocast(DEVICE), pytest.raises(NotImplementedError, match="does not call that op"):
            torch.ops.autocast_tests.decomposed(noise(DEVICE, 4))


def test_every_thread_has_the_same_default_dtype():
    def product_dtype():
        with torch.autocast(DEVICE):
            return (x @ x).dtype

    x = noise(DEVICE, 4, 4)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(product_dtype).result() == product_dtype() == torch.get_autocast_dtype(TARGET)
