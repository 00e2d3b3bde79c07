"""Programs that meet a fault, each in a process of its own. Importing this does not load Braid."""

import contextlib
import functools
import os
import resource
import shutil
import signal
import threading
import time
import traceback
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode

GRAPHS = [lambda x: x * 2 + 1, lambda x: (x - 3).abs(), lambda x: x.floor() / 4]
LARGE_ELEMENTS = 17 << 20  # too large for malloc to keep for later, or to fit in what it reserves for a thread


def write_compiler(path, before_compiling):
    """A compiler that runs some shell first, unless it is asked for its version."""
    real = os.environ.get("CXX", "c++")
    path.write_text(f'#!/bin/sh\nif [ "$1" != --version ]; then\n{before_compiling}\nfi\nexec "{real}" "$@"\n')
    path.chmod(0o700)
    return path


def wait_until(condition):
    while not condition():
        time.sleep(0.005)


def is_running(process):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def run_graph(index, elements=40):
    x = torch.arange(float(elements))
    assert torch.equal(GRAPHS[index](x.to("braid")).cpu(), GRAPHS[index](x))


def run_a_hot_graph_until(condition):
    """Only a kernel that has run for long enough goes to the compiler."""
    while not condition():
        run_graph(0, elements=1 << 18)


def run_until_compiled():
    def is_compiled():
        return torch.braid.stats()["kernels_launched"] > torch.braid.stats()["kernels_interpreted"]

    run_a_hot_graph_until(is_compiled)
    print_outcome()


def print_outcome():
    stats = torch.braid.stats()
    is_compiled = stats["kernels_launched"] > stats["kernels_interpreted"]
    how = "unfused" if not stats["ops_fused"] else "fused" if is_compiled else "interpreted"
    print(f"{how}, {stats['kernels_compiled']} compiled, {stats['kernels_loaded']} loaded")


def run_graphs(count):
    for index in list(range(count)) * 2:
        run_graph(index)
    print_outcome()


def run_graphs_with_a_limit_on_files(largest_file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    run_graphs(2)


def delete_the_cache_between_graphs():
    run_graph(0)
    shutil.rmtree(os.environ["BRAID_CACHE_DIR"])
    run_graphs(2)


def interrupt_a_compile():
    """The compiler sends Ctrl-C and then hangs, the first time only."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, total = torch.arange(40.0).to("braid"), torch.zeros(40).to("braid")
    total.add_(x)
    with pytest.raises(KeyboardInterrupt):
        total.cpu()
    assert torch.braid.stats()["ops_fused"] == 0
    assert torch.equal(total.cpu(), x.cpu())
    assert torch.equal(total.add_(x).cpu(), x.cpu() * 2)
    print_outcome()


def go_on_beside_a_compile(started):
    """The compiler creates `started`, and then hangs."""
    torch.use_deterministic_algorithms(True)
    run_a_hot_graph_until(started.exists)
    for _ in range(100):
        run_graph(1)
    print_outcome()


def interrupt_a_flush():
    """A timer stands in for the key. The flush grows until the signal has been handled before its end."""
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    swap, start = torch.eye(512).flip(0).to("braid"), torch.arange(512.0 * 512).view(512, 512)
    (swap @ swap).cpu()  # the first call of its kind
    for products in (100, 400, 1600):
        x, count = start.to("braid"), torch.zeros(1).to("braid")
        for _ in range(products):
            x = swap @ x
            count += 1
        flushes = torch.braid.stats()["graphs_run"]
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            x.cpu()
            time.sleep(60)
        has_ended = torch.braid.stats()["graphs_run"] > flushes
        assert torch.equal(x.cpu(), start)
        assert count.item() == products
        if not has_ended:
            return print("interrupted")


def run_out_of_memory():
    """Under limits that make each allocation of a graph fail in turn, prints how many reads were right and raised."""
    torch.set_num_threads(1)

    def program(x, small):
        doubled = x * 2
        sums = doubled.cumsum(0, dtype=torch.int32)
        x.add_(sums)
        return [small + 1, doubled, x, (sums - doubled).flip(0), small * sums[-1]]

    def ends(tensor):
        return tensor[:2].tolist() + tensor[-2:].tolist()

    def inputs(device):
        return torch.ones(LARGE_ELEMENTS, dtype=torch.int32).to(device), torch.ones(4, dtype=torch.int32).to(device)

    expected = [ends(tensor) for tensor in program(*inputs("cpu"))]
    right = raised = 0
    for buffers in (None, 0.5, 1.5, 2.5, 3.5, None):
        results = program(*inputs("braid"))
        has_raised = False
        try:
            with contextlib.nullcontext() if buffers is None else room_for(int(buffers * 4 * LARGE_ELEMENTS)):
                torch.braid.synchronize()
        except RuntimeError as error:
            assert "can't allocate memory" in str(error)
            has_raised = True
        for tensor, values in zip(results, expected, strict=True):
            try:
                was_skipped = has_raised and tensor is results[2] and ends(tensor) == [1] * 4  # the write to x
                assert was_skipped or ends(tensor) == values
                right += not was_skipped
            except RuntimeError as error:
                assert has_raised and tensor is not results[2] and "can't allocate memory" in str(error)
                raised += 1
        del results, tensor
    print(right, raised)


@contextlib.contextmanager
def room_for(more_bytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def shift_without_room():
    """A plan carries out a write that overlaps its source in new memory, which here it cannot get."""
    torch.set_num_threads(1)
    grid, shifts = torch.arange(LARGE_ELEMENTS, dtype=torch.int32).to("braid"), 0
    for is_tight in (False, False, True, False):
        grid[1:] = grid[:-1] + 0
        with contextlib.suppress(RuntimeError), room_for(1 << 20) if is_tight else contextlib.nullcontext():
            torch.braid.synchronize()
            shifts += 1
        assert grid[-1].item() == LARGE_ELEMENTS - 1 - shifts
    print(shifts)


def leave_no_room_for_the_planner():
    """There is room for the work, but not for the stack of one more thread."""
    torch.set_num_threads(1)
    weight = torch.zeros(8).to("braid")
    values = [weight.mul_(1).add_(1)[0].item()]
    with room_for(2 << 20):
        values += [weight.mul_(1).add_(1)[0].item() for _ in range(3)]
    print(values)


def handle_a_signal_in_a_flush():
    seen, x = [], torch.eye(1024).to("braid")
    signal.signal(signal.SIGALRM, lambda *_: seen.append(torch.ones(2, requires_grad=True).sum().requires_grad))
    for _ in range(30):
        x = x @ x
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    x.sum().item()
    wait_until(lambda: seen)
    print(seen)


def fork_while_a_packed_weight_is_read():
    weight, x = torch.ones(2048, 2048).to("braid"), torch.ones(8, 2048).to("braid")
    for delay in (0.0005, 0.001, 0.002):
        for _ in range(14):
            (x @ weight.T).cpu()
        reader = threading.Thread(target=weight.cpu)
        reader.start()
        time.sleep(delay)
        run_in_a_child(lambda: torch.testing.assert_close(weight[0, 0].item(), 1.0))
        reader.join()


def fork_while_compiling(started, released):
    """The compiler creates `started`, and waits for `released`."""
    torch.set_num_threads(1)
    run_a_hot_graph_until(started.exists)
    pending = torch.ones(3, device="braid") * 5

    def go_on_alone():
        assert pending.add_(1).tolist() == [6] * 3
        for index in [0, 1] * 4:
            run_graph(index)
            torch.ops.braid._wait_for_compiles()

    run_in_a_child(go_on_alone)
    assert pending.tolist() == [5] * 3
    released.touch()
    run_until_compiled()


def run_in_a_child(function):
    """Forks, and fails if the child fails or hangs."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            function()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def fork_with_threaded_work_pending():
    """OpenMP's threads exist in the parent and not in the child, and the pending work would use them."""
    torch.set_num_threads(2)
    x = torch.ones(1 << 20).to("braid")
    torch.nn.functional.dropout(x).sum().item()
    for read in (torch.Tensor.item, lambda _: torch.manual_seed(1), lambda total: (x + total).sum().item()):
        pending = torch.nn.functional.dropout(x).sum()
        run_in_a_child(functools.partial(read, pending))
        assert pending.item() == pytest.approx(x.numel(), rel=0.01)
    assert torch.get_num_threads() == 2


def fork_with_a_plan_queued():
    """Each graph has run twice, and so has a plan that is yet to be made."""

    def go_on(index):
        fused = torch.braid.stats()["ops_fused"]
        for _ in range(2):
            run_graph(index)
            torch.ops.braid._wait_for_compiles()
        print("fused" if torch.braid.stats()["ops_fused"] > fused else "unfused", flush=True)

    for index in range(len(GRAPHS)):
        for _ in range(2):
            run_graph(index)
        run_in_a_child(functools.partial(go_on, index))
        torch.ops.braid._wait_for_compiles()


def backward_on_fake_cuda():
    """Fake tensors take the engine's path for CUDA without a GPU."""
    torch._C._ensureCUDADeviceGuardSet()  # from 2.13, the mode leaves this out when any accelerator is available
    with FakeTensorMode(), torch.autograd.set_multithreading_enabled(False):
        x = torch.ones(3, device="cuda", requires_grad=True)
        for differentiate in (torch.Tensor.backward, lambda loss: torch.autograd.grad(loss, x)):
            with pytest.raises(RuntimeError) as raised:
                differentiate((x * 2).sum())
            print(raised.value)
