"""Plans that recur on a GPU run as CUDA graphs, with the numbers that they give uncaptured."""

import pytest
import torch
from support.counters import counting
from support.device import DEVICE, TARGET

pytestmark = pytest.mark.skipif((DEVICE, TARGET) != ("braid", "cuda"), reason="needs the CUDA target")


def layers(x, weight, scale):
    return ((x * scale).tanh() @ weight).relu() @ weight + scale


def operands(device):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(32, 32, generator=generator).to(device) for _ in range(2)]


def test_changing_scalars_reach_a_captured_graph():
    ours, eagers = operands(DEVICE), operands(TARGET)
    with counting() as counts:
        for step in range(30):
            torch.testing.assert_close(layers(*ours, step / 7).cpu(), layers(*eagers, step / 7).cpu())
    assert counts["cuda_graphs_replayed"] >= 25
    assert counts["cuda_graphs_captured"] <= 2


def test_results_that_are_kept_are_never_overwritten_and_end_up_staged():
    ours, eagers, kept = operands(DEVICE), operands(TARGET), []
    with counting() as counts:
        for step in range(200):
            kept.append(layers(*ours, step / 50))
            torch.braid.synchronize()
    assert counts["cuda_graphs_replayed"] >= 50
    assert counts["cuda_graphs_captured"] <= 4
    for step, result in enumerate(kept):
        torch.testing.assert_close(result.cpu(), layers(*eagers, step / 50).cpu())


def test_replayed_dropout_draws_what_eager_draws():
    def run(device):
        x, weight = operands(device)
        torch.manual_seed(3)
        dropped = (torch.nn.functional.dropout(x @ weight, 0.5) * torch.rand(32, device=device) for _ in range(20))
        return [result.cpu() for result in dropped]

    with counting() as counts:
        actual = run(DEVICE)
    assert counts["cuda_graphs_replayed"] >= 8
    torch.testing.assert_close(actual, run(TARGET))


def test_an_op_that_cannot_be_captured_splits_the_plan():
    ours, eagers = operands(DEVICE), operands(TARGET)

    def split(x, weight):
        return layers(layers(x, weight, 0.5).sort(0).values, weight, 0.01).cpu()

    with counting() as counts:
        for _ in range(12):
            torch.testing.assert_close(split(*ours), split(*eagers), rtol=1e-4, atol=1e-4)
    assert counts["cuda_graphs_replayed"] >= 10


def test_an_optimizer_takes_a_few_launches_for_all_parameters():
    parameters = [torch.nn.Parameter(torch.ones(100 + k, device=DEVICE)) for k in range(40)]
    optimizer = torch.optim.AdamW(parameters)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = torch.ones_like(parameter)
        with counting() as counts:
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
    assert counts["kernels_launched"] <= 6


def test_the_process_goes_on_after_running_out_of_memory():
    good = torch.ones(4, device=DEVICE) * 2
    with pytest.raises(torch.OutOfMemoryError):
        huge = torch.ones(1 << 40, device=DEVICE)
        torch.braid.synchronize()
    with pytest.raises(torch.OutOfMemoryError):
        huge[0].item()
    assert (good + 1).tolist() == [3] * 4
