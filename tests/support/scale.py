"""Programs whose cost could grow with something that eager's does not. Each runs in a process of its own."""

import gc
import os
import pickle
import signal
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F


def mebibytes(name, file="status"):
    lines = Path(f"/proc/self/{file}").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(name))


def print_growth_of_peak(step):
    step()
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS")
    step()
    print(mebibytes("VmHWM") - before)


def convolve_with_a_wide_dilation():
    x, weight = torch.ones(8, 512, 14, 14).to("braid"), torch.ones(32, 512, 3, 3).to("braid")
    print_growth_of_peak(lambda: F.conv2d(x, weight, padding=36, dilation=36).cpu())


def attend_to_many_keys():
    torch.set_num_threads(8)
    query, key = torch.ones(1, 1, 768, 16).to("braid"), torch.ones(1, 1, 100_000, 16).to("braid")
    print_growth_of_peak(lambda: F.scaled_dot_product_attention(query, key, key).cpu())


def find_gradients_of_attention_on_many_threads():
    torch.set_num_threads(32)
    inputs = [torch.ones(1, 1, 8192, 64).to("braid").requires_grad_() for _ in range(3)]
    output = F.scaled_dot_product_attention(*inputs, is_causal=True)
    print_growth_of_peak(lambda: [one.cpu() for one in torch.autograd.grad(output, inputs, output, retain_graph=True)])


def load_a_second_model():
    def load():
        return [torch.ones(16 << 20).to("braid") for _ in range(6)]

    before, weights = mebibytes("VmRSS"), load()
    torch._foreach_mul_(weights, 2)
    del weights
    gc.collect()
    weights = load()
    print(mebibytes("VmRSS") - before - sum(weight.nbytes >> 20 for weight in weights))


def serve_in_a_forked_worker():
    torch.set_num_threads(1)
    weight, x = torch.ones(4096, 4096).to("braid"), torch.ones(16, 4096).to("braid")
    F.linear(x, weight).cpu()
    if os.fork() == 0:
        before = mebibytes("Private_Dirty", "smaps_rollup")
        for _ in range(12):
            F.linear(x, weight).cpu()
        print(mebibytes("Private_Dirty", "smaps_rollup") - before, flush=True)
        os._exit(0)
    os.wait()


def interrupt_one_long_kernel():
    """It would take many minutes. Its result is gone, so the next op does not wait for the rest."""
    x = torch.rand(2_000_000).to("braid")
    (x[:1000, None] - x[:1000]).abs().exp().mean().item()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 2)
    with pytest.raises(KeyboardInterrupt):
        (x[:, None] - x).abs().exp().mean().item()
    gc.collect()
    print((x * 0 + 1).sum().item())


def unscale_a_long_list():
    """One tensor comes twice, which the op must see as the same."""
    gradients = [torch.ones(1).to("braid") for _ in range(3000)]
    found, scale = torch.zeros(1).to("braid"), torch.full((1,), 0.5).to("braid")
    torch._amp_foreach_non_finite_check_and_unscale_([*gradients, gradients[1]], found, scale)
    print([copy.item() for copy in pickle.loads(pickle.dumps(gradients[:3]))])
