"""Cases that hold for eager "cuda" and for "braid" alike, each for support.forked to run in a fresh process.

They use only copies to move values, so they hold on the double as well as on a GPU.
"""

import threading

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from support import null_cuda

ON_ANY_GPU = []
ON_THE_DOUBLE = []


def case_of(group):
    return lambda function: group.append(function) or function


def chain(x):
    return ((x @ x).tanh() @ x).relu() @ x


def graph_launches(work, runs=12):
    with null_cuda.counting() as calls:
        for _ in range(runs):
            work().sum().item()
    return calls["graph_launches"]


def forking_loader(**options):
    return DataLoader(range(8), num_workers=1, multiprocessing_context="fork", **options)


def attention_gradient(query):
    return torch.autograd.grad(F.scaled_dot_product_attention(query, query, query, dropout_p=0.1).sum(), query)[0]


# Results and arguments on the host


@case_of(ON_ANY_GPU)
def attention_with_dropout_has_a_backward(device):
    query = torch.randn(2, 4, 32, 16, device=device, requires_grad=True)
    for _ in range(8):  # at once, recorded, captured and replayed
        assert attention_gradient(query).cpu().isfinite().all()


@case_of(ON_ANY_GPU)
def a_transformer_layer_trains(device):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).to(device)
    layer(torch.randn(2, 32, 64, device=device)).sum().backward()
    assert layer.linear1.weight.grad.cpu().isfinite().all()


@case_of(ON_ANY_GPU)
def ops_take_the_host_arguments_that_they_take_in_eager(device):
    x, places = torch.zeros(4, 3, device=device), torch.tensor([2, 0])
    scores = torch.randn(6, 2, 3, device=device, requires_grad=True)
    for _ in range(2):
        x[places] = x[places] + 1
        x.bernoulli_(torch.rand(4, 3))
        torch._foreach_addcmul_([x], [x], [x], torch.tensor([2.0]))
        F.ctc_loss(scores, torch.tensor([[1, 2], [2, 1]]), torch.tensor([6, 5]), torch.tensor([2, 2])).backward()
        packed = nn.utils.rnn.pack_padded_sequence(scores, torch.tensor([6, 5]))
        assert (packed.data.device.type, packed.batch_sizes.tolist()) == (device, [2, 2, 2, 2, 2, 1])
        assert [len(part) for part in x.tensor_split(torch.tensor([1, 3]))] == [1, 2, 1]
    assert x.cpu().shape == (4, 3)


# Forks


@case_of(ON_ANY_GPU)
def loader_workers_start(device):
    torch.ones(4).to(device).cpu()
    assert len(list(forking_loader(batch_size=2))) == 4


@case_of(ON_ANY_GPU)
def loader_workers_start_before_the_first_tensor(device):
    torch.manual_seed(0)
    assert len(list(forking_loader(batch_size=2))) == 4


@case_of(ON_ANY_GPU)
def a_forked_child_is_told_why_it_has_no_gpu(device):
    torch.ones(4).to(device).cpu()
    with pytest.raises(RuntimeError, match="'spawn'"):
        list(forking_loader(collate_fn=lambda _: torch.ones(2, device=device)))


# Copies and streams


@case_of(ON_ANY_GPU)
def a_blocking_copy_from_pinned_memory_takes_its_values(device):
    registered = torch.empty(4)
    assert torch.cuda.cudart().cudaHostRegister(registered.data_ptr(), registered.nbytes, 0) == 0
    for host in (torch.empty(4, pin_memory=True), torch.empty(4).pin_memory(), registered):
        assert host.is_pinned()
        x = host.fill_(1).to(device)
        host.fill_(2)
        assert x.tolist() == [1] * 4


@case_of(ON_ANY_GPU)
def a_copy_from_cuda_waits_for_the_callers_stream(device):
    source, destination = torch.ones(4).pin_memory(), torch.empty(4, device=device)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert destination.copy_(source.to("cuda", non_blocking=True)).tolist() == [1] * 4


@case_of(ON_ANY_GPU)
def the_callers_stream_waits_for_a_copy_to_cuda(device):
    source = torch.ones(4).pin_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert source.to(device, non_blocking=True).to("cuda", copy=True).tolist() == [1] * 4


@case_of(ON_ANY_GPU)
def a_custom_op_keeps_its_place_among_the_callers_work(device):
    @torch.library.custom_op("cases::exchange", mutates_args=["plain"], device_types="cuda")
    def exchange(x: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
        earlier = plain.clone()
        plain.copy_(x)
        return earlier

    ones, twos = torch.ones(4).pin_memory(), torch.full((4,), 2.0).pin_memory()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = ones.to(device, non_blocking=True)
        plain = twos.to("cuda", non_blocking=True)
        earlier = exchange(x, plain)
        assert (plain.tolist(), earlier.tolist()) == ([1] * 4, [2] * 4)


@case_of(ON_ANY_GPU)
def a_blocking_upload_converts_on_the_host(device):
    """The GPU would give the largest integer for both."""
    source = torch.tensor([3e9, float("inf")])
    assert source.to(device, torch.int32).tolist() == source.to(torch.int32).tolist()


@case_of(ON_ANY_GPU)
def synchronizing_the_device_waits_for_every_stream(device):
    source, destination = torch.ones(4).cuda(), torch.zeros(4).pin_memory()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        destination.copy_(source, non_blocking=True)
    torch.get_device_module(device).synchronize()
    assert destination.tolist() == [1] * 4


@case_of(ON_THE_DOUBLE)
def an_event_waits_for_earlier_work_alone(device):
    x, earlier, later = torch.ones(4).to(device), torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    earlier.copy_(x, non_blocking=True)
    (event := torch.Event(device)).record()
    later.copy_(x, non_blocking=True)
    event.synchronize()
    assert (earlier.tolist(), later.tolist()) == ([1] * 4, [0] * 4)


@case_of(ON_THE_DOUBLE)
def queries_do_not_wait(device):
    x = torch.ones(4).to(device)
    x.add_(1)
    (event := torch.Event(device)).record()
    with null_cuda.counting() as calls:
        event.query()
        torch.get_device_module(device).current_stream().query()
    assert calls["syncs"] == 0


@case_of(ON_THE_DOUBLE)
def an_upload_on_a_side_stream_overlaps_with_later_work(device):
    module = torch.get_device_module(device)
    source, other, side = torch.ones(4).pin_memory(), torch.zeros(4).to(device), module.Stream()
    with module.stream(side):
        x = source.to(device, non_blocking=True)
    assert other.tolist() == [0] * 4
    source.fill_(2)  # the double reads it as late as it may
    module.current_stream().wait_stream(side)
    assert other.tolist() == [0] * 4
    source.fill_(3)
    assert x.tolist() == [2] * 4


@case_of(ON_ANY_GPU)
def each_way_to_wait_covers_an_upload_on_a_side_stream(device):
    module = torch.get_device_module(device)
    source, side = torch.empty(4 if null_cuda.IS_LOADED else 1 << 26).pin_memory(), module.Stream()
    for wait in (side.synchronize, module.synchronize, lambda: side.record_event().synchronize()):
        with module.stream(side):
            x = source.fill_(1).to(device, non_blocking=True)
        wait()
        source.fill_(2)
        assert x.cpu().eq(1).all()


@case_of(ON_ANY_GPU)
def a_custom_op_may_go_on_reading_on_a_stream_that_it_records(device):
    side, destination = torch.cuda.Stream(), torch.zeros(4).pin_memory()

    @torch.library.custom_op("cases::offload", mutates_args=[], device_types="cuda")
    def offload(x: torch.Tensor) -> torch.Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            destination.copy_(x, non_blocking=True)
        x.record_stream(side)
        return x.new_empty(0)

    offload(torch.ones(4).to(device))
    assert torch.full((4,), 2.0).to(device).tolist() == [2] * 4  # in the same memory, unless that is held back
    side.synchronize()
    assert destination.tolist() == [1] * 4


# The choice of a GPU


@case_of(ON_THE_DOUBLE)
def seeds_and_questions_may_come_before_the_choice_of_a_gpu(device):
    module = torch.get_device_module(device)
    torch.manual_seed(7)
    generator = torch.Generator(device).manual_seed(1)
    assert (module.current_device(), module.initial_seed(), len(module.get_rng_state())) == (0, 7, 16)
    module.set_device(1)
    assert module.initial_seed() == 7
    x = torch.rand(32, 32, device=device) + torch.rand(32, device=device, generator=generator)
    assert x.device.index == 1
    assert graph_launches(lambda: F.dropout(chain(x))) > 0 or device == "cuda"
    assert len(list(forking_loader(batch_size=2, pin_memory=True))) == 4
    module.empty_cache()
    assert module.memory_allocated() > 0
    assert not null_cuda.counters()["context_0"]


@case_of(ON_THE_DOUBLE)
def a_new_thread_works_on_the_chosen_gpu(device):
    torch.get_device_module(device).set_device(1)
    x = torch.rand(32, 32, device=device)
    launches = []
    thread = threading.Thread(target=lambda: launches.append(graph_launches(lambda: chain(x))))
    thread.start()
    thread.join()
    assert launches[0] > 0 or device == "cuda"
    assert null_cuda.counters()["bytes_0"] == 0


# Captures


@case_of(ON_THE_DOUBLE)
def work_goes_on_after_a_spoiled_capture(device):
    x = torch.randn(32, 32, device=device)
    # The first has no graph to own the pool. Each is replayed in the end, the spoiled ones at a second attempt.
    for spoiled, work in [
        (1, lambda: chain(x)),
        (0, lambda: F.dropout(chain(x))),
        (1, lambda: F.dropout(chain(x)) @ x),
    ]:
        null_cuda.spoil_captures(spoiled)
        assert graph_launches(work, runs=16) > 0 or device == "cuda"
    assert null_cuda.counters()["captures_spoiled"] == (2 if device == "braid" else 0)
    torch.rand(4, device="cuda")
    torch.empty(1 << 20, pin_memory=True)


@case_of(ON_THE_DOUBLE)
def a_section_that_always_spoils_its_capture_is_tried_ever_more_seldom(device):
    x = torch.randn(32, 32, device=device)
    null_cuda.spoil_captures(1000)
    assert graph_launches(lambda: chain(x), runs=300) == 0
    assert null_cuda.counters()["captures_spoiled"] <= 8


@case_of(ON_THE_DOUBLE)
def a_new_threads_first_library_calls_spoil_no_capture(device):
    x, weight = torch.randn(1, 8, 8, 8, device=device), torch.randn(8, 8, 1, 1, device=device)

    def work():
        flat = F.conv2d(x.tanh(), weight).flatten()
        return flat.exp().dot(flat)

    threads, may_end, is_done = [], threading.Event(), threading.Semaphore(0)

    def run_once():
        work().item()
        is_done.release()
        may_end.wait()  # or the next thread would get this one's handles

    for _ in range(8):
        threads.append(threading.Thread(target=run_once))
        threads[-1].start()
        assert is_done.acquire(timeout=60)
    may_end.set()
    assert null_cuda.counters()["captures_spoiled"] == 0
    assert null_cuda.counters()["graph_launches"] > 0 or device == "cuda"


@case_of(ON_THE_DOUBLE)
def the_programs_own_graphs_and_streams_are_left_alone(device):
    plain = torch.ones(32, 32, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        chain(plain)  # cuBLAS's workspace for this stream is then outside the graph's pool
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        torch.addmm(plain[0], chain(plain), plain)
    x = torch.randn(32, 32, device=device)
    graph_launches(lambda: chain(x).flatten().dot(x.flatten()))
    torch.accelerator.empty_cache()
    graph.replay()
    torch.cuda.synchronize()


# Memory

MEBIBYTE = 1 << 20


@case_of(ON_THE_DOUBLE)
def a_step_that_fits_is_captured(device):
    small = torch.empty(32, 32, device=device)
    graph_launches(lambda: chain(small))
    with null_cuda.free_memory(896 * MEBIBYTE):
        x = torch.empty(8192, 8192, device=device)  # 256 MiB, and the chain holds two more such
        assert graph_launches(lambda: chain(x)) > 0 or device == "cuda"


@case_of(ON_THE_DOUBLE)
def replay_starts_once_there_is_memory_for_it(device):
    # Kept alive by a tensor in it, this segment has room for the chain's temporaries, but no graph's pool can use it.
    torch.empty(1024 * MEBIBYTE, dtype=torch.uint8, device="cuda")
    x = torch.empty(4096, 4096, device=device).zero_()
    chain(x).sum().item()
    with null_cuda.free_memory(16 * MEBIBYTE), null_cuda.counting() as calls:
        assert graph_launches(lambda: chain(x)) == 0
    assert calls["captures"] > 0 or device == "cuda"
    assert graph_launches(lambda: chain(x), runs=40) > 0 or device == "cuda"


@case_of(ON_THE_DOUBLE)
def emptying_the_cache_frees_the_graphs_pool(device):
    x = torch.empty(8192, 8192, device=device)
    graph_launches(lambda x=x: (chain(x)[0] @ chain(x + 1)).dot(x[0]))
    del x
    torch.accelerator.empty_cache()
    assert null_cuda.counters()["bytes_0"] < 64 * MEBIBYTE


@case_of(ON_THE_DOUBLE)
def emptying_the_cache_frees_what_moving_inputs_were_copied_through(device):
    rows, weight = torch.empty(128, 1 << 23, device=device), torch.empty(1024, 1024, device=device)  # 32 MiB a row
    with null_cuda.counting() as calls:
        for row in rows:
            ((row.view(-1, 1024) @ weight).tanh() @ weight).sum().item()
    assert calls["graph_launches"] > 0 or device == "cuda"
    del rows, row, weight
    torch.accelerator.empty_cache()
    assert null_cuda.counters()["bytes_0"] < 64 * MEBIBYTE  # cuBLAS's workspace takes 32


@case_of(ON_THE_DOUBLE)
def the_first_kernel_runs_when_the_allocators_cache_has_all_memory(device):
    x = torch.ones(1024).to(device)
    with null_cuda.free_memory(1024 * MEBIBYTE):
        torch.empty(1024 * MEBIBYTE, dtype=torch.uint8, device="cuda")
        (x * 2 + 1).sin().cpu()


@case_of(ON_THE_DOUBLE)
def the_graphs_memory_makes_way_for_draws_updates_and_uploads(device):
    x, places = torch.zeros(4096, 4096, device=device), torch.zeros(1 << 21, dtype=torch.long).to(device)
    on_host, module = torch.zeros(4096, 4096).T[::2], torch.get_device_module(device)
    uses = [
        lambda: torch.randperm(1 << 21, device=device),
        lambda: F.dropout(x),
        lambda: x.view(-1).index_put_((places,), torch.ones((), device=device), accumulate=True),
        lambda: x[:2048, ::2].copy_(on_host[:, ::2]),
    ]
    for use in uses:
        for _ in range(3):
            module.manual_seed(0)
            use()
            module.synchronize()
        state = module.get_rng_state()
        module.empty_cache()
        assert graph_launches(lambda: chain(x)) > 0 or device == "cuda"
        if device == "braid":
            torch.cuda.empty_cache()
        with null_cuda.free_memory(0):
            module.manual_seed(0)
            use().flatten()[0].item()
        assert torch.equal(module.get_rng_state(), state)


@case_of(ON_THE_DOUBLE)
def a_graphs_pool_is_not_unmapped_under_its_replay(device):
    x, total = torch.ones(64, 1 << 16).to(device), torch.zeros(64).to(device)
    for run in range(9):
        if run == 8:
            torch.cuda.empty_cache()  # as the allocator does before it gives up
        total.add_((x * 2).cumsum(1).sin().cumsum(1).sum(1))
        torch.Event(device).record()
    torch.get_device_module(device).empty_cache()
    assert null_cuda.faults_in(null_cuda.counters()) == {}


# Matrix products


@case_of(ON_THE_DOUBLE)
def gradients_of_linear_algebra_never_use_tf32(device):
    torch.set_float32_matmul_precision("high")
    matrix = torch.eye(64).to(device).requires_grad_()
    factor = torch.linalg.cholesky_ex(matrix)[0]
    with null_cuda.counting() as calls:
        factor.backward(torch.ones_like(factor))
        matrix.grad.cpu()
    assert calls["tf32_products"] == 0
    with null_cuda.counting() as calls:
        (matrix @ matrix).cpu()
    assert calls["tf32_products"] > 0


@case_of(ON_ANY_GPU)
def a_bias_may_lie_at_any_address(device):
    flat, x = torch.ones(64 * 64 + 65).half().to(device), torch.ones(64, 64).half().to(device)
    for _ in range(3):
        result = F.linear(x, flat[: 64 * 64].view(64, 64), flat[64 * 64 + 1 :]).cpu()
    assert null_cuda.IS_LOADED or result.eq(65).all()
