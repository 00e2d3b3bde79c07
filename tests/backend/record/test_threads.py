"""Each thread records its own trace, and any thread may use or run what another has left pending."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support.compare import assert_holds
from support.counters import counting
from support.data import noise
from support.device import DEVICE, TARGET, seed_generators, stats
from support.fresh_process import output_of, run_source


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=120)


@pytest.mark.needs_values
def test_pending_values_pass_between_threads():
    counter = torch.zeros(3, device=DEVICE) + 4
    snapshot = counter * 10
    squared = on_another_thread(lambda: counter.add_(1).square())
    counter.neg_()
    assert on_another_thread(snapshot.tolist) == [40] * 3
    assert_holds(squared, [25] * 3)
    assert_holds(counter, [-5] * 3)


@pytest.mark.needs_values
def test_threads_record_and_read_at_the_same_time():
    shared = torch.ones(16, device=DEVICE) * 2

    def accumulate(increment):
        total = torch.zeros(16, device=DEVICE)
        for step in range(60):
            total = total + shared * increment
            if step % 20 == 0:
                assert total[0].item() == 2 * increment * (step + 1)
        return total

    with ThreadPoolExecutor(8) as pool:
        for increment, total in enumerate(pool.map(accumulate, range(8), timeout=240)):
            assert_holds(total, [120 * increment] * 16)


def test_threads_run_backward_at_the_same_time():
    def gradient(seed):
        x = noise(DEVICE, 20, seed=seed).requires_grad_()
        (x * x).sum().backward()
        return x.grad.cpu()

    with ThreadPoolExecutor(3) as pool:
        for seed, result in enumerate(pool.map(gradient, range(9), timeout=240)):
            torch.testing.assert_close(result, noise("cpu", 20, seed=seed) * 2, rtol=0, atol=0)


def in_lockstep(threads, steps, make_step):
    """Has each thread run its generator of steps, with all of them taking turns at every yield."""
    turn = threading.Barrier(threads, timeout=120)

    def run(index):
        step = make_step(index)
        try:
            for _ in range(steps):
                for result in step():  # noqa: B007
                    turn.wait()
        except BaseException:
            turn.abort()
            raise
        return result

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(run, range(threads), timeout=240))


def trainer(device, seed, dropout=0.0):
    weights = [noise(device, 16, 16, seed=seed + k).div(4).detach().requires_grad_() for k in range(2)]
    batch = noise(device, 8, 16, seed=seed)
    weights[0].sum().item()

    def step():
        hidden = F.dropout((batch @ weights[0]).tanh() * 2, dropout)
        yield
        loss = (hidden @ weights[1]).sigmoid().square().mean()
        yield
        gradients = torch.autograd.grad(loss, weights)
        yield
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight -= 0.1 * gradient
        yield loss.detach().cpu()

    return step


@pytest.mark.braid_only
@pytest.mark.usefixtures("native_codegen")
@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_threads_that_train_their_own_models_fuse_as_one_does(dropout):
    def counted(threads):
        with counting() as counts:
            losses = in_lockstep(threads, 20, lambda index: trainer(DEVICE, index, dropout))
        return counts, losses

    counted(1)
    alone, _ = counted(1)
    together, losses = counted(6)
    assert together["ops_fused"] >= 0.9 * 6 * alone["ops_fused"] > 0
    # Sharing a generator changes each trace once, and its first clashes cut some.
    assert together["graphs_lowered"] <= (20 if dropout else 0)
    if not dropout:
        expected = in_lockstep(6, 20, lambda index: trainer("cpu", index))
        torch.testing.assert_close(losses, expected)


@pytest.mark.braid_only
def test_threads_that_only_read_a_shared_tensor_do_not_cut_each_others_traces():
    shared = noise(DEVICE, 64)

    def make_step(index):
        def step():
            scaled = shared * index
            yield
            yield (scaled + shared).cpu()

        return step

    in_lockstep(3, 1, make_step)
    with counting() as counts:
        results = in_lockstep(3, 5, make_step)
    assert (counts["graphs_run"], counts["kernels_launched"]) == (15, 15)
    torch.testing.assert_close(results, [noise("cpu", 64) * index + noise("cpu", 64) for index in range(3)])


@pytest.mark.needs_values
def test_a_write_waits_for_another_threads_pending_read():
    shared = torch.ones(4).to(DEVICE)
    with ThreadPoolExecutor(1) as pool:
        doubled = pool.submit(lambda: shared * 2).result(timeout=120)
        shared.add_(10)
        assert_holds(shared, [11] * 4)
        assert_holds(doubled, [2] * 4)


@pytest.mark.needs_values
def test_threads_draw_in_the_order_of_their_calls():
    def draws(device):
        seed_generators(device, 5)
        drawn = []
        with ThreadPoolExecutor(1) as pool:
            for _ in range(4):
                drawn.append(torch.rand(3, device=device))
                drawn.append(pool.submit(torch.rand, 3, device=device).result(timeout=120))
        return [tensor.cpu() for tensor in reversed(drawn)]

    torch.testing.assert_close(draws(DEVICE), draws(TARGET), rtol=0, atol=0)


@pytest.mark.braid_only
def test_ended_threads_do_not_pile_up_pending_work():
    x = torch.ones(4).to(DEVICE)
    kept = [x + 1]
    before = stats()["graphs_run"]
    for _ in range(10):
        thread = threading.Thread(target=lambda: kept.append(x + 1))
        thread.start()
        thread.join()
    # Python's join can return a little before the thread has ended, so the last few may still be pending.
    assert torch.braid.stats()["graphs_run"] - before >= 5


@pytest.mark.braid_only
@pytest.mark.parametrize("guard", [torch.inference_mode, lambda: torch.autograd.set_multithreading_enabled(False)])
def test_backward_stays_on_a_thread_whose_first_op_was_under_a_guard(guard):
    def threads_of_backward():
        with guard():
            torch.ones(2, device=DEVICE) + 1
        seen = []
        x = torch.ones(2, device=DEVICE, requires_grad=True)
        y = x * 2
        y.register_hook(lambda _: seen.append(threading.get_ident()))
        y.sum().backward()
        return seen, [threading.get_ident()]

    seen, own = on_another_thread(threads_of_backward)
    assert seen == own


@pytest.mark.braid_only
@pytest.mark.cpu_target
def test_other_threads_go_on_while_one_waits_for_the_compiler(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f'#!/bin/sh\nwhile [ -e "{tmp_path}/hold" ]; do touch "{tmp_path}/held"; sleep 0.05; done\nexec c++ "$@"\n'
    )
    compiler.chmod(0o755)
    source = """
        import pathlib, sys, threading, time, torch, torch_braid
        folder = pathlib.Path(sys.argv[1])
        x = torch.ones(64).to("braid")
        known = lambda: (x * 2 + 1).sum().item()
        known()
        (folder / "hold").touch()
        compiling = threading.Thread(target=lambda: (x.sin() - x).cpu())
        compiling.start()
        while not (folder / "held").exists():
            time.sleep(0.01)
        print(known(), compiling.is_alive())
        (folder / "hold").unlink()
        compiling.join()
    """
    variables = {"BRAID_CODEGEN": "cpu", "BRAID_COMPILE": "sync", "BRAID_CACHE_DIR": str(tmp_path / "cache")}
    assert output_of(run_source(source, tmp_path, CXX=str(compiler), **variables)) == "192.0 True"


@pytest.mark.braid_only
@pytest.mark.cuda_target
def test_draws_are_recorded_again_once_the_other_thread_has_ended():
    drawn = []
    with ThreadPoolExecutor(1) as pool:
        task = Path(f"/proc/self/task/{pool.submit(threading.get_native_id).result()}")
        for _ in range(3):
            drawn.append(torch.rand(3, device=DEVICE))
            drawn.append(pool.submit(torch.rand, 3, device=DEVICE).result(timeout=120))
        with counting() as while_shared:
            drawn.append(torch.rand(3, device=DEVICE))
    while task.exists():  # join() returns before the thread's C++ destructors have run
        time.sleep(0.01)
    with counting() as afterwards:
        drawn.append(torch.rand(3, device=DEVICE))
    assert (while_shared["ops_immediate"], afterwards["ops_immediate"]) == (1, 0)
