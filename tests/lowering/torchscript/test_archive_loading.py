"""torch.braid.load on archives that stock PyTorch wrote, and on files that are none."""

import copy
import io
import random
import zipfile

import pytest
import torch
from support import jit
from support.archives import bytes_written_by, to_device, write_archive
from support.compare import assert_holds
from support.counters import counting
from support.device import DEFAULT_CODEGEN, TARGET, use_codegen
from torch import Tensor, nn

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")]


@pytest.fixture
def reload(tmp_path):
    def save_and_load(script):
        jit.save(script, str(tmp_path / "model.pt"))
        return torch.braid.load(tmp_path / "model.pt")

    return save_and_load


def assert_same_on_braid(loaded, reference, *inputs):
    """Compares three calls, since TorchScript's own executor would profile and then optimize. Returns their counts."""
    for _ in range(3):
        arguments = to_device(inputs, "braid")
        with counting() as counts:
            result = loaded(*arguments)
        assert {leaf.device.type for leaf in torch.utils._pytree.tree_leaves(result)} == {"braid"}
        torch.testing.assert_close(to_device(result, "cpu"), reference(*inputs))
    return counts


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x: Tensor, scale: float = 2.0) -> tuple[Tensor, dict[str, list[Tensor]]]:
        y = (self.first(x) * scale + 1).tanh()
        return y, {"parts": [y[0], self.second(y).relu()]}

    @torch.jit.export
    def count(self) -> Tensor:
        return self.calls.add_(1)


def test_a_scripted_module_keeps_its_results_methods_and_weights(reload):
    model, x = Head(), torch.randn(3, 4)
    loaded = reload(jit.script(model))
    counts = assert_same_on_braid(loaded, model, x)
    assert (counts["ops_immediate"], counts["graphs_run"]) == (0, 1)
    assert counts["ops_fused"] >= (4 if TARGET == "cpu" else 3)  # on CUDA the ReLU is its product's epilogue
    torch.testing.assert_close(loaded(x.to("braid"), scale=0.5)[0].cpu(), model(x, scale=0.5)[0])
    assert_same_on_braid(loaded.first, model.first, x)
    assert_holds(loaded.count(), 1)
    assert_holds(loaded.count(), 2)
    assert loaded.state_dict().keys() == model.state_dict().keys()
    assert loaded.first.weight.data_ptr() == loaded.second.weight.data_ptr()


def test_a_loaded_module_trains(reload):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
    loaded, x = reload(jit.script(model)), torch.randn(6, 4)
    for each, device in ((model, "cpu"), (loaded, "braid")):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(x.to(device)).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(to_device(dict(loaded.state_dict()), "cpu"), dict(model.state_dict()))


def steps_to_one(n: Tensor) -> Tensor:
    steps = torch.zeros_like(n)
    while bool((n != 1).any()):
        steps += n != 1
        n = torch.where(n == 1, n, torch.where(n % 2 == 0, n // 2, 3 * n + 1))
    return steps


@pytest.mark.needs_values
def test_control_flow_reads_values(reload):
    loaded = reload(jit.script(steps_to_one))
    assert assert_same_on_braid(loaded, steps_to_one, torch.tensor([1, 6, 8]))["ops_fused"] > 0
    assert loaded(torch.tensor([5], device="braid")).item() == 5


def ramp(size: int, device: torch.device | None = None) -> Tensor:
    return torch.arange(size, device=device)


class Factories(nn.Module):
    def __init__(self):
        super().__init__()
        self.device = torch.device("cpu")
        self.devices = {"all": [(torch.device("cpu"), 1)]}

    def forward(self, x: Tensor) -> list[Tensor]:
        later = jit.fork(ramp, 3)
        made = [
            torch.ones(3),
            torch.tensor([1.0, 2.0, 3.0]),
            torch.full((3,), 2.0, device="cpu"),
            torch.eye(3, device=self.device),
            torch.ones(3, device=self.devices["all"][0][0]),
            ramp(3),
            ramp(3, x.device),
            x.to(torch.device("cpu")),
            jit.wait(later),
        ]
        return [x + each for each in made]


def test_every_device_in_scripted_code_becomes_braid(reload):
    assert_same_on_braid(reload(jit.script(Factories())), Factories(), torch.randn(3))


@pytest.mark.needs_values
def test_code_written_for_cuda_runs_and_can_ask_for_the_host(reload):
    def for_cuda(x: Tensor) -> tuple[Tensor, Tensor]:
        y = x.cuda() + torch.ones(2, device="cuda:1")
        return y, y.cpu() + torch.ones_like(y.cpu())

    on_device, on_host = reload(jit.script(for_cuda))(torch.zeros(2))
    assert (on_device.device.type, on_device.tolist()) == ("braid", [1, 1])
    assert (on_host.device.type, on_host.tolist()) == ("cpu", [2, 2])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_traced_sizes_and_constants_force_no_flush(reload):
    offsets, gain = torch.randn(4), torch.tensor(3.0)

    def split_heads(x):
        y = (x + offsets + torch.arange(x.size(1))) * 0.5 + gain.expand(4)
        return y.view(x.size(0) * 2, x.size(1) // 2).sigmoid()

    loaded = reload(jit.trace(split_heads, torch.randn(3, 4)))
    counts = assert_same_on_braid(loaded, split_heads, torch.randn(5, 4))
    assert (counts["graphs_run"], counts["kernels_launched"]) == (1, 1)


def test_a_frozen_module(reload):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Hardswish()).eval()
    loaded = reload(jit.freeze(jit.script(copy.deepcopy(model))))
    assert assert_same_on_braid(loaded, model, torch.randn(1, 2, 5, 5))["ops_fused"] > 0


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(2, 3)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0])[0]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.needs_values
def test_lengths_of_packed_sequences_go_to_the_host(reload, traced):
    model, inputs = Packed(), (torch.randn(4, 3, 2), torch.tensor([2, 4, 3]))
    assert_same_on_braid(reload(jit.trace(model, inputs) if traced else jit.script(model)), model, *inputs)


def test_multiplying_by_one_is_not_optimized_away(reload):
    def promote(x: Tensor) -> tuple[Tensor, Tensor]:
        return x / 1, x * 1.0

    assert_same_on_braid(reload(jit.script(promote)), promote, torch.arange(3))


def plain_zip(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "text")
    return buffer.getvalue()


def linear_archive():
    return bytes_written_by(jit.save, jit.script(nn.Linear(40, 40)))


def legacy_save(value, file):
    torch.save(value, file, _use_new_zipfile_serialization=False)


BAD_FILES = {
    "empty": (lambda: b"", "it is empty"),
    "two bytes": (lambda: linear_archive()[:2], "truncated"),
    "half": (lambda: linear_archive()[:4000], "truncated"),
    "all but a byte": (lambda: linear_archive()[:-1], "truncated"),
    "a hole": (lambda: linear_archive()[:1000] + linear_archive()[5000:], "damaged"),
    "random": (lambda: random.Random(0).randbytes(5000), "not a TorchScript archive"),
    "checkpoint": (lambda: bytes_written_by(torch.save, torch.ones(2)), "written by torch.save"),
    "legacy checkpoint": (lambda: bytes_written_by(legacy_save, torch.ones(2)), "not a TorchScript archive"),
    "zip": (lambda: plain_zip("notes.txt"), "zip file, but not a TorchScript archive"),
    "zip of a folder": (lambda: plain_zip("folder/notes.txt"), "zip file, but not a TorchScript archive"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_names_its_cause(tmp_path, kind):
    contents, cause = BAD_FILES[kind]
    (tmp_path / "model.pt").write_bytes(contents())
    with pytest.raises(ValueError, match=f"cannot load '.*model.pt': .*{cause}"):
        torch.braid.load(tmp_path / "model.pt")


def test_a_path_that_is_no_file(tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        torch.braid.load(tmp_path / "missing.pt")
    with pytest.raises(ValueError, match="it is a directory"):
        torch.braid.load(tmp_path)


def test_an_archive_from_a_later_pytorch(tmp_path):
    with pytest.raises(ValueError, match=r"too new for this PyTorch.*version 99"):
        torch.braid.load(write_archive(tmp_path / "a.pt", 99, "x: Tensor", "return x"))
    with pytest.raises(ValueError, match="Unknown builtin op: aten::op_of_the_future"):
        torch.braid.load(write_archive(tmp_path / "b.pt", 10, "x: Tensor", "return torch.op_of_the_future(x)"))


@pytest.mark.parametrize(
    "lines",
    [
        ("return x[i]",),
        ("return x[:, i]",),
        ("return x[i, i]",),
        ("return torch.index(x, [i])",),
        ("y = x.clone()", "y[i] = x[0]", "return y"),
        ("y = x.clone()", "y[:, i] += 1", "return y"),
        ("return torch.index_put(x, annotate(List[Optional[Tensor]], [i]), x[0], True)",),
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("inference", [False, True])
def test_indexing_by_tensors_as_a_first_call(codegen, tmp_path, lines, inference):
    path = write_archive(tmp_path / "model.pt", 10, "x: Tensor, i: Tensor", *lines)
    use_codegen(codegen)  # forgets the signatures that Python's calls taught
    with torch.inference_mode(inference):
        counts = assert_same_on_braid(torch.braid.load(path), jit.load(path), torch.randn(4, 4), torch.tensor([1, 3]))
    assert counts["ops_immediate"] == 0


def test_a_call_does_not_keep_a_list_that_the_script_changes(tmp_path):
    lines = ("size = [2]", "y = torch.max_pool2d_with_indices(x, size)[0]", "size[0] = 1", "return y")
    path = write_archive(tmp_path / "model.pt", 10, "x: Tensor", *lines)
    use_codegen(DEFAULT_CODEGEN)
    with torch.inference_mode():  # or else autograd would pass on a copy
        assert_same_on_braid(torch.braid.load(path), jit.load(path), torch.randn(1, 4, 4))


def test_a_custom_op_gets_backing_tensors_in_a_scripts_list(tmp_path):
    with torch.library._scoped_library("braid_lists_test", "DEF") as library:
        library.define("total(Tensor?[] terms) -> Tensor")
        library.impl("total", lambda terms: sum(x for x in terms if x.device.type == TARGET), TARGET.upper())
        line = "return ops.braid_lists_test.total(annotate(List[Optional[Tensor]], [x, x + 1]))"
        loaded = torch.braid.load(write_archive(tmp_path / "model.pt", 10, "x: Tensor", line))
        assert_holds(loaded(torch.ones(2).to("braid")), [3, 3])


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_weight_that_is_shorter_than_its_tensor_is_refused(tmp_path, kept):
    jit.save(jit.script(nn.Linear(4, 4)), str(tmp_path / "whole.pt"))
    with zipfile.ZipFile(tmp_path / "whole.pt") as whole, zipfile.ZipFile(tmp_path / "short.pt", "w") as short:
        for name in whole.namelist():
            data = whole.read(name)
            short.writestr(name, data[: int(kept * len(data))] if name.endswith("data/0") else data)
    with pytest.raises(ValueError, match="braid"):
        torch.braid.load(tmp_path / "short.pt")


def test_a_weight_with_a_changed_byte_is_refused(tmp_path):
    layer = nn.Linear(4, 4)
    archive, weight = bytes_written_by(jit.save, jit.script(layer)), layer.weight.detach().numpy().tobytes()
    (tmp_path / "changed.pt").write_bytes(archive.replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    with pytest.raises(ValueError, match="data/0"):
        torch.braid.load(tmp_path / "changed.pt")
