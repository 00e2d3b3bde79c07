"""At the end of a GPU's segment, cheap activations are left for their first use to compute again.

Without a GPU these run on its stand-in.
"""

import io
import random
import threading

import pytest
import torch
import torch.nn.functional as F
from support.counters import counting
from support.device import CODEGENS, DEFAULT_CODEGEN, DEVICE, TARGET, on_a_gpu, use_codegen

pytestmark = pytest.mark.braid_only
CLOSE = {"rtol": 1e-4, "atol": 1e-5}
ROWS, WIDTH = 8192, 32  # a mebibyte of floats, which is the least that is worth it
OPS_IN_A_SEGMENT = 64


@pytest.fixture(autouse=True)
def gpu():
    with on_a_gpu(TARGET):
        yield


def operands(device):
    generator = torch.Generator().manual_seed(0)
    x, weight = torch.randn(ROWS, WIDTH, generator=generator), torch.randn(WIDTH, WIDTH, generator=generator) / 4
    return x.to(device), weight.to(device).requires_grad_()


def written_out_gelu(h):
    return 0.5 * h * (1 + torch.tanh(0.8 * (h + 0.04 * h.pow(3))))


def gated(h):
    return F.silu(h) * h.flip(1)


def fill_a_segment(weight):
    for _ in range(OPS_IN_A_SEGMENT + 1):
        weight.detach() @ weight.detach()


def left_pending(device, dtype=torch.float32):
    """Returns a source, and two results that on braid have not been stored."""
    for _ in range(2):  # an op's first call may run at once
        x, weight = (operand.to(dtype) for operand in operands(device))
        with counting() as counts:
            h = x @ weight
            results = (h * 2).tanh(), h.sigmoid()
            fill_a_segment(weight)
    return h, results, counts


@pytest.mark.parametrize("activation", [written_out_gelu, gated])
def test_training_gives_eagers_gradients(activation):
    def gradients(device):
        x, weight = operands(device)
        for _ in range(3):
            h = x
            for _ in range(24):
                h = F.layer_norm(activation(h @ weight) / 8 + h, (WIDTH,))
            loss = (h * x).sum(1).mean()
            (first,) = torch.autograd.grad(loss, weight, retain_graph=True)
            (second,) = torch.autograd.grad(loss, weight)
        return first.cpu(), second.cpu()

    with counting() as counts:
        actual = gradients(DEVICE)
    torch.testing.assert_close(actual, gradients("cpu"), rtol=1e-3, atol=1e-4)
    assert counts["ops_to_recompute"] >= 24


def read(_h, results):
    return [result.detach().cpu() for result in results]


def overwrite_the_source(h, results):
    h.detach().mul_(3)
    return read(h, results)


def upload_over_the_source(h, results):
    h.detach().copy_(torch.zeros(ROWS, WIDTH))
    return read(h, results)


def update_a_result(h, results):
    results[0].detach()[::2].add_(1)
    return read(h, results)


def use_on_another_thread(h, results):
    sums = []
    thread = threading.Thread(target=lambda: sums.append((results[0] + results[1]).detach().cpu()))
    thread.start()
    thread.join()
    return sums + read(h, results)


def save(_h, results):
    torch.save([result.detach() for result in results], file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu")


def change_the_default_dtype(_h, results):
    torch.set_default_dtype(torch.float64)
    try:
        return [(result.detach() + 1).cpu() for result in results]
    finally:
        torch.set_default_dtype(torch.float32)


USES = [
    read,
    overwrite_the_source,
    upload_over_the_source,
    update_a_result,
    use_on_another_thread,
    save,
    change_the_default_dtype,
]


@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
def test_any_use_finds_the_values(use):
    h, results, counts = left_pending(DEVICE)
    assert counts["ops_to_recompute"] == 3
    torch.testing.assert_close(use(h, results), use(*left_pending(TARGET)[:2]), **CLOSE)


def random_program(device, seed):
    """Pointwise ops on tensors that are kept, dropped, overwritten and read at random, between products."""
    choices = random.Random(seed)
    weight = torch.randn(16, 16, generator=torch.Generator().manual_seed(seed)).div(4).to(device).requires_grad_()
    functions = [torch.tanh, torch.sin, lambda x: x * 0.7, lambda x: 1 - x, torch.cos, torch.t]
    kept, seen = [weight @ weight], []
    for _ in range(600):
        x, y, action = choices.choice(kept[-4:]), choices.choice(kept), choices.random()
        if action < 0.55:
            kept.append(choices.choice(functions)(x))
        elif action < 0.65:
            kept.append((x + y).tanh())
        elif action < 0.8:
            kept.append(y.detach().sin() @ weight)
        elif action < 0.85:
            y.detach()[::3].mul_(0.5)
        elif action < 0.855:
            seen.append(y.detach().cpu().clone())
        elif len(kept) > 1:
            kept.pop(choices.randrange(len(kept)))
    return seen + [x.detach().cpu() for x in kept]


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_match_eager(seed):
    use_codegen(f"{CODEGENS[0]}-in-blocks")  # for which small tensors are worth it
    try:
        with counting() as counts:
            actual = random_program(DEVICE, seed)
    finally:
        use_codegen(DEFAULT_CODEGEN)
    torch.testing.assert_close(actual, random_program(TARGET, seed), rtol=1e-3, atol=1e-4)
    assert counts["ops_to_recompute"] > 0


def test_float64_is_stored():
    """Its kernels do not all give their builtins' bits."""
    assert left_pending(DEVICE)[2]["ops_to_recompute"] > 0
    assert left_pending(DEVICE, torch.float64)[2]["ops_to_recompute"] == 0


def test_a_source_goes_with_the_last_of_its_results():
    torch.braid.empty_cache()
    before = torch.braid.memory_allocated()
    h, results, _ = left_pending(DEVICE)
    activation_bytes = h.nbytes
    del h, results
    graphs_run = torch.braid.stats()["graphs_run"]
    torch.braid.empty_cache()
    assert torch.braid.memory_allocated() < before + activation_bytes
    assert torch.braid.stats()["graphs_run"] == graphs_run


@pytest.mark.cuda_target
@pytest.mark.needs_values
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_ops_that_may_be_repeated_give_their_builtins_bits(dtype):
    """One run may be a kernel and the other ATen's, and a tensor has one value."""
    functions = [torch.neg, torch.abs, torch.reciprocal, torch.relu, torch.sqrt, torch.rsqrt, torch.exp, torch.log]
    functions += [torch.sin, torch.cos, torch.tanh, torch.erf, torch.sigmoid, F.silu]
    functions += [lambda x, power=power: x**power for power in (2, 3, 0.5, -0.5, -1, -2, 1.7)]
    functions += [lambda x: x / 0.7, lambda x: 0.3 - x, lambda x: 1.3**x, lambda x: x.add(x.flip(0), alpha=0.3)]
    functions += [lambda x: x / x.flip(0), lambda x: x.abs() ** x.flip(0), lambda x: x.div(0.7, rounding_mode="floor")]
    x = (torch.randn(1 << 20, dtype=torch.float64) * torch.logspace(-3, 2, 1 << 20)).to(dtype)
    differing = []
    for number, function in enumerate(functions):
        for _ in range(2):
            ours = function(x.to(DEVICE)).cpu()
        if not torch.allclose(ours, function(x.to(TARGET)).cpu(), rtol=0, atol=0, equal_nan=True):
            differing.append(number)
    assert differing == []
