"""When work reaches the GPU, and how often."""

import pytest
import torch
from support import null_cuda
from support.device import DEVICE

pytestmark = [pytest.mark.braid_only, pytest.mark.needs_double]


@pytest.mark.parametrize(("width", "is_launched"), [(2048, True), (8, False)])
def test_an_optimizers_step_is_launched_when_it_ends_unless_it_is_tiny(width, is_launched):
    model = torch.nn.Linear(width, width).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        model(torch.ones(width, device=DEVICE)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        graphs_run = torch.braid.stats()["graphs_run"]
        torch.braid.synchronize()
        assert torch.braid.stats()["graphs_run"] == graphs_run + (not is_launched)


def holds_a_trial(program, x):
    program(torch.empty(8, 8, device=DEVICE)).cpu()  # an op's first call launches kernels too

    def launches():
        with null_cuda.counting() as calls:
            _result = program(x)
            torch.braid.synchronize()
        return calls["kernels"]

    return max(launches() for _ in range(3)) > launches()


@pytest.mark.parametrize(("is_deterministic", "columns"), [(False, 2**13), (True, 2**14)])
def test_a_heavy_kernel_has_one_trial_unless_bits_must_repeat(is_deterministic, columns):
    x = torch.empty(1024, columns, device=DEVICE)
    torch.use_deterministic_algorithms(is_deterministic)
    try:
        assert holds_a_trial(lambda x: x.T.contiguous() * 2, x) != is_deterministic
    finally:
        torch.use_deterministic_algorithms(False)


def test_no_timing_orders_a_sum_when_compiling_at_first_sight():
    assert not holds_a_trial(lambda x: x.softmax(1), torch.empty(1021, 2**13, device=DEVICE))


def test_a_token_with_a_growing_cache_takes_a_fifth_of_eagers_launches():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        num_hidden_layers=30, hidden_size=128, intermediate_size=256, num_attention_heads=2, vocab_size=64
    )

    @torch.no_grad()
    def launches(device):
        model = LlamaForCausalLM(config).eval().to(device, torch.bfloat16)
        token, cache = torch.zeros(1, 1, dtype=torch.long).to(device), None
        for _ in range(40):
            with null_cuda.counting() as calls:
                output = model(token, past_key_values=cache)
                output.logits.cpu()
            cache = output.past_key_values
        kinds = ("kernels", "blas_calls", "cudnn_calls", "memsets", "copies_d2d", "graph_launches")
        return sum(calls[kind] for kind in kinds)

    assert launches(DEVICE) < launches("cuda") / 5
