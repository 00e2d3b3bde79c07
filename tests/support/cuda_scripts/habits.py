"""What scripts for CUDA do, with no word of Braid. `python -m torch_braid run` runs it, and it prints what failed."""

import io
import json
import pickle
import sys
import traceback
from unittest import mock

import torch
from torch import nn
from torch.cuda.amp import GradScaler, autocast
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.nn.attention import SDPBackend, sdpa_kernel

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def assert_on_device(*tensors):
    assert [tensor.device.type for tensor in tensors] == ["braid"] * len(tensors)


@check
def every_way_to_name_the_gpu():
    host, device = torch.ones(2), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    moved = host.to(device)
    assert_on_device(
        *(moved, host.cuda(), host.cuda(0, non_blocking=True), host.to("cuda:0", torch.half), host.to(device=0)),
        *(torch.zeros(2, device="cuda"), torch.tensor([1], device=device), torch.ones_like(host, device="cuda")),
        *(torch.as_tensor([1], device="cuda"), torch.as_tensor([1], torch.int32, "cuda"), host.new_ones(2, device=0)),
        *(torch.fft.fftfreq(4, device="cuda"), torch.randn(2, device="cuda", generator=torch.Generator("cuda"))),
        *(nn.Linear(2, 2, device="cuda").weight, nn.Linear(2, 2).cuda().weight, nn.Linear(2, 2).to(device).weight),
        *(torch.cuda.FloatTensor([1, 2]), host.type(torch.cuda.LongTensor), host.type("torch.cuda.HalfTensor")),
    )
    assert moved.is_cuda and moved.cuda() is moved and moved.to(device) is moved
    assert not host.is_cuda and host.to("cpu") is host and host.type() == "torch.FloatTensor"
    assert isinstance(torch.default_generator, torch.Generator)


@check
def old_ways_to_ask_for_the_gpu():
    moved, storage = torch.ones(2).cuda(), torch.ones(2).untyped_storage()
    assert isinstance(moved, torch.cuda.FloatTensor) and not isinstance(moved, torch.cuda.LongTensor)
    assert not isinstance(moved.cpu(), torch.cuda.FloatTensor) and not isinstance(1.0, torch.cuda.FloatTensor)
    packed = nn.utils.rnn.pack_sequence([torch.ones(3, 2)])
    assert packed.cuda().is_cuda and not packed.is_cuda
    on_device = storage.cuda()
    assert_on_device(on_device, storage.to(device="cuda:0"))
    assert on_device.cuda() is on_device and storage.to(device="cpu") is storage


@check
def attention_with_one_chosen_kernel():
    x = torch.ones(1, 2, 8, 16, device="cuda", dtype=torch.half)
    for kernel in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION):
        for dropout in (0.0, 0.1):
            with sdpa_kernel(kernel):
                assert nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=dropout).cpu().shape == x.shape


@check
def default_devices():
    with torch.device("cuda"):
        assert_on_device(torch.ones(2), nn.Linear(2, 2).weight)
    torch.set_default_device("cuda")
    assert_on_device(torch.arange(2))
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    assert (torch.ones(2).dtype, torch.ones(2).device.type) == (torch.float64, "braid")
    torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(2).is_cpu


@check
def mixed_precision_training():
    for region, scaler in ((autocast, GradScaler()), (lambda: torch.autocast("cuda"), torch.amp.GradScaler())):
        model = nn.DataParallel(nn.Linear(4, 4)).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        with region():
            assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.float16
            output = model(torch.ones(2, 4).pin_memory())
        assert output.dtype == torch.float16 and scaler.is_enabled() and not torch.is_autocast_enabled()
        scaler.scale(output.float().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert_on_device(model.module.weight.grad)


@check
def functions_that_ask_for_float32():
    class Doubled(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(context, x):
            return x * 2

    with torch.autocast("cuda", torch.bfloat16):
        assert Doubled.apply(torch.ones(2, device="cuda").bfloat16()).dtype == torch.float32


@check
def seeds_streams_events_and_memory():
    torch.cuda.set_device(0)
    torch.cuda.manual_seed_all(5)
    assert torch.braid.initial_seed() == 5
    assert torch.equal(torch.cuda.random.get_rng_state("cuda"), torch.braid.get_rng_state())
    state = torch.cuda.default_generators[0].get_state()
    with torch.random.fork_rng(devices=[0]):
        torch.rand(8, device="cuda")
    assert torch.equal(torch.braid.get_rng_state(), state)
    torch.cuda.set_per_process_memory_fraction(0.9)
    start, end, side = torch.cuda.Event(enable_timing=True), torch.cuda.Event(True), torch.cuda.Stream()
    torch.cuda.reset_peak_memory_stats("cuda")
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(side):
        kept = torch.ones(1000, device="cuda") * 2
    torch.cuda.current_stream().wait_stream(side)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0 and torch.cuda.max_memory_allocated(torch.device("cuda")) >= kept.nbytes
    assert torch.cuda.get_device_name(0) and torch.cuda.get_device_properties("cuda").total_memory > 0
    assert torch.cuda.device_count() >= 1 and "memory_allocated" in torch.cuda.memory_summary()
    torch.cuda.empty_cache()


@check
def checkpoints_for_cuda():
    torch.save(torch.ones(2), file := io.BytesIO())
    for place in ("cuda", "cuda:1", torch.device("cuda"), {"cpu": "cuda:0"}):
        assert_on_device(torch.load(io.BytesIO(file.getvalue()), map_location=place))
    save(script(nn.Linear(2, 2)), archive := io.BytesIO())
    assert_on_device(load(io.BytesIO(archive.getvalue()), map_location="cuda").weight)


@check
def custom_ops_keep_their_own_device():
    @torch.library.custom_op("habits::padded", mutates_args=())
    def padded(x: torch.Tensor) -> torch.Tensor:
        return torch.cat([x, torch.zeros(1, device=x.device)])

    assert_on_device(padded(torch.ones(2, device="cuda")))


def shifted(x):
    return x + torch.ones(2, device=x.device)


@check
def compilers():
    x = torch.ones(2, device="cuda")
    compiled = torch.compile(lambda x: (x + torch.ones(2, device="cuda")).to("cuda").cuda(), fullgraph=True)
    assert_on_device(script(shifted)(x), compiled(x))


@check
def graphs_of_its_own_are_refused():
    try:
        torch.cuda.CUDAGraph()
    except NotImplementedError as error:
        assert "Call the code directly" in str(error)
    else:
        raise AssertionError("nothing was raised")


@check
def leaving_autocast():
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda", torch.half):
        with torch.autocast("cuda" if x.device.type == "cuda" else "cpu", enabled=False):
            assert (x @ x).dtype == torch.float32
        assert (x @ x).dtype == torch.half
        torch.set_autocast_enabled("cuda", False)
        assert (x @ x).dtype == torch.float32


@check
def replaced_functions_behave_as_the_originals():
    assert_on_device(nn.LazyLinear(3).to("cuda")(torch.ones(2, 4, device="cuda")))
    assert_on_device(type("Noise", (), {"draw": torch.randn})().draw(3, device="cuda"))
    assert pickle.loads(pickle.dumps(torch.randn)) is torch.randn
    assert pickle.loads(pickle.dumps(torch.Generator().manual_seed(5))).initial_seed() == 5
    with mock.patch("torch.cuda.is_available", return_value=False):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


@check
def mapping_a_checkpoint_by_the_gpus_name():
    torch.save(torch.ones(1, device="cuda"), file := io.BytesIO())
    for location in ({"cuda:0": "cpu"}, lambda storage, name: storage if name == "cuda:0" else None):
        file.seek(0)
        assert torch.load(file, map_location=location).is_cpu


def in_a_child(rank):
    assert_on_device(torch.ones(2).cuda())


@check
def spawned_processes():
    torch.multiprocessing.spawn(in_a_child)


if __name__ == "__main__":
    failures = {}
    for function in CHECKS:
        try:
            function()
        except Exception:
            failures[function.__name__] = traceback.format_exc()
    print(json.dumps({"arguments": sys.argv[1:], "checks": len(CHECKS), "failures": failures}))
    sys.exit(3)
