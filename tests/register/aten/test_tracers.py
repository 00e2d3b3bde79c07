"""torch.jit.trace and PyTorch's modes see the user's ops, and none of the work that Braid does for them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import jit, null_cuda
from support.compare import assert_holds, to_host
from support.device import DEVICE, TARGET
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def first_calls(codegen):
    """Choosing a codegen forgets every signature."""


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def scaled_in_place(x):
    parts = [x + 1, x + 2]
    torch._foreach_mul_(parts, 3.0)
    torch._foreach_add_(parts, [x, x])
    return parts[0] * parts[1]


def read_midway(x):
    y = x.cumsum(0) * 2
    y.sum().item()
    torch.get_device_module(x.device).synchronize()
    return y + 1


MODELS = {
    "convolution": (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()), (2, 3, 6, 6)),
    "padded convolution": (lambda: nn.Conv1d(3, 4, 2, padding="same"), (3, 6)),
    "transposed convolution": (lambda: nn.ConvTranspose3d(2, 2, 2), (1, 2, 3, 3, 3)),
    "LSTM cell": (lambda: nn.LSTMCell(3, 4), (2, 3)),
    "GRU cell": (lambda: nn.GRUCell(3, 4, bias=False), (2, 3)),
    "foreach": (lambda: Calling(scaled_in_place), (4,)),
    "out": (lambda: Calling(lambda x: torch.add(x, 1, out=torch.empty_like(x))), (4,)),
    "composites": (lambda: Calling(lambda x: F.pad(x.roll(1, 0), (1, 2))), (2, 3)),
    "sized by data": (lambda: Calling(lambda x: x[x == x].sort()[0]), (4,)),
    "flush": (lambda: Calling(read_midway), (4,)),
    "copies": (lambda: Calling(lambda x: (x * 2).cpu().sin().to(x.device)), (4,)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", MODELS)
def test_a_traced_model_follows_its_input(name):
    if name == "sized by data" and null_cuda.IS_LOADED:
        pytest.skip("needs computed values")
    make, size = MODELS[name]
    reference = make().eval()
    model = copy.deepcopy(reference).to(DEVICE)
    example, x = torch.randn(2, *size)
    for _ in ("unknown signatures", "known ones"):
        traced = jit.trace(model, example.to(DEVICE), check_trace=False)
        with torch.no_grad():
            torch.testing.assert_close(traced(x.to(DEVICE)), reference(x), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["convolution", "LSTM cell", "GRU cell"])
def test_a_traced_model_runs_on_the_cpu(name):
    make, size = MODELS[name]
    reference, state = make().eval(), torch.randn(2, 4)
    inputs = (torch.randn(size), *{"LSTM cell": [(state, state + 1)], "GRU cell": [state]}.get(name, []))
    examples = tree_map(lambda x: torch.randn_like(x).to(DEVICE), inputs)
    traced = jit.trace(copy.deepcopy(reference).to(DEVICE), examples, check_trace=False)
    torch.testing.assert_close(traced.cpu()(*inputs), reference(*inputs))


def test_the_onnx_exporter_keeps_a_convolution():
    """Writing the file needs the onnx package, so this stops at the exporter's graph."""
    from torch.onnx._internal.torchscript_exporter.utils import _model_to_graph

    make, size = MODELS["convolution"]
    graph = _model_to_graph(make().eval().to(DEVICE), (torch.randn(size).to(DEVICE),))[0]
    convolution = graph.findNode("onnx::Conv")
    assert convolution.inputsAt(0) is next(graph.inputs())


def test_a_traced_cell_checks_its_arguments():
    cell = nn.GRUCell(3, 4).to(DEVICE)
    with pytest.raises(RuntimeError, match="batch size"):
        jit.trace(cell, (torch.ones(2, 3).to(DEVICE), torch.ones(1, 4).to(DEVICE)))


def test_a_traced_convolution_has_gradients():
    reference = nn.Conv1d(2, 2, 2)
    example, x = torch.randn(2, 1, 2, 5)
    traced = jit.trace(copy.deepcopy(reference).to(DEVICE), example.to(DEVICE), check_trace=False)
    traced(x.to(DEVICE)).sum().backward()
    reference(x).sum().backward()
    torch.testing.assert_close(to_host(traced.weight.grad), reference.weight.grad)


@pytest.mark.braid_only
def test_the_device_module_leaves_no_ops_in_a_trace():
    def function(x):
        torch.manual_seed(0)
        torch.braid.stats()
        return x.neg()

    traced = jit.trace(function, torch.ones(2).to(DEVICE), check_trace=False)
    assert [node.kind() for node in traced.graph.nodes()] == ["aten::neg"]


@pytest.mark.braid_only
def test_the_tracer_is_told_that_it_cannot_see_into_a_program():
    x = torch.ones(2).to(DEVICE)
    program = torch.braid.trace(torch.neg, x)
    with pytest.raises(RuntimeError, match="cannot see the ops of a program"):
        jit.trace(lambda y: program(y), x)
    assert_holds(program(x), [-1, -1])


class DispatchLog(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.ops.append(str(func))
        return func(*args, **(kwargs or {}))


class FunctionLog(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.ops.append(func.__name__)
        return func(*args, **(kwargs or {}))


def grown_storage(x):
    y = x + 1
    y.untyped_storage().resize_(64)
    return y


def seeded(x):
    torch.manual_seed(0)
    return x + 1


@pytest.mark.parametrize(
    ("name", "log"),
    [(name, log) for name in MODELS if "cell" not in name for log in (DispatchLog, FunctionLog)]
    + [("grown storage", DispatchLog), ("seeded", DispatchLog)],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.cpu_target
def test_a_mode_sees_what_it_sees_in_eager(name, log):
    others = {"grown storage": grown_storage, "seeded": seeded}
    make, size = MODELS.get(name) or (lambda: Calling(others[name]), (4,))
    logs = []
    for device in (TARGET, DEVICE, DEVICE):
        model, x = make().eval().to(device), torch.randn(size).to(device)
        with torch.no_grad(), log() as seen:
            model(x)
        logs.append([op for op in seen.ops if op != "aten._to_copy.default"])  # eager has no device to leave
    assert logs[0]
    assert logs[1] == logs[2] == logs[0]


@pytest.mark.braid_only
def test_a_mode_sees_a_program_as_one_op():
    x = torch.ones(2).to(DEVICE)
    program = torch.braid.trace(lambda y: (y + 1).cumsum(0), x)
    pending = x * 2
    with DispatchLog() as seen:
        result = program(pending)
    assert seen.ops == ["braid._call_program.default"]
    assert_holds(result, [3, 6])
