"""New scalars, offsets and sizes reuse compiled code, and get their own answers from it."""

import torch
from support.compare import assert_matches_eager
from support.counters import assert_fused_without_compiling, counting
from support.data import noise, seeded_module
from support.device import DEVICE


def test_new_scalars_compile_nothing(codegen):
    def chain(x, scale, shift):
        return ((x * scale + shift).clamp(-scale, scale).add(x, alpha=2) - shift).masked_fill(x > scale, shift)

    x = noise(DEVICE, 50)
    chain(x, 1.5, 0.25).cpu()
    scalars = [(0.3, 7.0), (1.0, 0.0), (2.0, 2.0), (0.0, -1.0), (1e30, 1.0)]
    with counting() as counts:
        results = [chain(x, *pair).cpu() for pair in scalars]
    torch.testing.assert_close(results, [chain(x.cpu(), *pair) for pair in scalars], rtol=0, atol=0)
    assert_fused_without_compiling(counts)


def test_new_offsets_compile_nothing(codegen):
    def step(cache, position):
        cache[position : position + 8].mul_(2).add_(1)
        return (cache[position + 1 : position + 9] - 3).cpu()

    cache, eager_cache = noise(DEVICE, 64), noise("cpu", 64)
    results = [step(cache, 1)]
    with counting() as counts:
        results += [step(cache, position) for position in range(2, 40)]
    torch.testing.assert_close(results, [step(eager_cache, position) for position in range(1, 40)], rtol=0, atol=0)
    assert_fused_without_compiling(counts)


def test_new_sizes_stop_compiling(codegen):
    def attend(device, length):
        tokens = noise(device, length, 12, seed=length)
        return (((tokens @ tokens.t()) / 4).softmax(1) @ tokens).sigmoid().mean(0).cpu()

    # On the CPU a sum of up to 32 terms has other loops than a longer one, so the first sizes include one of those.
    first, later = [*range(2, 20), 60], range(20, 50)
    results = [attend(DEVICE, length) for length in first]
    with counting() as counts:
        results += [attend(DEVICE, length) for length in later]
    torch.testing.assert_close(results, [attend("cpu", length) for length in (*first, *later)])
    assert_fused_without_compiling(counts)


def test_a_plan_is_not_reused_where_its_guards_fail(codegen):
    """The same calls, on operands that broadcast, are empty, lie in another order or alias each other."""

    def scenario(device):
        square = noise(device, 4, 4)
        pairs = [(square, noise(device, *shape, seed=1)) for shape in [(4, 4), (1, 4), (4, 1), (4, 4)]]
        pairs += [(square[:0], square[:0]), (square, square.t()), (square, square), (square[:, ::2], square[:, 1::2])]
        results = []
        for x, y in pairs:
            results.append(x * 2 - y)
            results[-1].cpu()
        return results

    assert_matches_eager(scenario)


def test_an_intermediate_kept_only_on_a_later_run_is_computed():
    x = noise(DEVICE, 10)
    for keep in (False, False, False, True):
        doubled = x * 2
        result = doubled + 1
        if not keep:
            del doubled
        torch.testing.assert_close(result.cpu(), x.cpu() * 2 + 1, rtol=0, atol=0)
    assert torch.equal(doubled.cpu(), x.cpu() * 2)


def test_training_with_a_schedule_stops_compiling():
    def trainer(device):
        model = seeded_module(device, lambda: torch.nn.Linear(6, 3))
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.05, total_steps=30)

        def step(index):
            loss = model(noise(device, 8, 6, seed=index)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            return loss.item()

        return step

    step, eager_step = trainer(DEVICE), trainer("cpu")
    losses = [step(index) for index in range(12)]
    with counting() as counts:
        losses += [step(index) for index in range(12, 28)]
    torch.testing.assert_close(losses, [eager_step(index) for index in range(28)], rtol=1e-4, atol=0)
    assert_fused_without_compiling(counts)
