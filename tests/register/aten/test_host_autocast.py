"""On the CPU target, torch.autocast("cpu") casts braid tensors too."""

import pytest
import torch
from support.compare import assert_matches_eager
from support.data import dtype_name, noise
from support.device import DEVICE
from support.fresh_process import output_of, run_source
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.cpu_target


def product_dtype():
    x = torch.ones(2, 2, device=DEVICE)
    return (x @ x).dtype


@pytest.mark.parametrize("dtype", [None, torch.float16], ids=lambda dtype: dtype_name(dtype) if dtype else "default")
def test_it_casts_as_it_does_for_cpu_tensors(dtype):
    def scenario(device):
        x = noise(device, 8, 8)
        with torch.autocast("cpu", dtype):
            low = x @ x
            with torch.autocast("cpu", enabled=False):
                full = x @ x
            with torch.autocast(device, enabled=False):
                full_by_device = x @ x
            return [low, full, full_by_device, x @ x, torch.nn.functional.mse_loss(low, x)]

    assert_matches_eager(scenario, 2e-2)


def test_an_exception_leaves_no_state_behind():
    with pytest.raises(ZeroDivisionError), torch.autocast("cpu", torch.float16):
        raise ZeroDivisionError
    assert (product_dtype(), torch.get_autocast_dtype(DEVICE)) == (torch.float32, torch.bfloat16)


@pytest.mark.braid_only
def test_an_enclosing_context_for_braid_decides():
    with torch.autocast("braid"), torch.autocast("cpu", enabled=False):
        assert product_dtype() == torch.bfloat16
    with torch.autocast("braid", enabled=False), torch.autocast("cpu"):
        assert product_dtype() == torch.float32
    with torch.autocast("braid"):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


@pytest.mark.parametrize("use_reentrant", [False, True])
@pytest.mark.parametrize("on_for_host, on_for_device", [(True, True), (True, False), (False, True)])
def test_checkpointing_recomputes_in_the_same_dtype(on_for_host, on_for_device, use_reentrant):
    dtypes = []

    def layer(x):
        dtypes.append(product_dtype())
        return (x @ x).sin()

    x = noise(DEVICE, 4, 4).requires_grad_()
    with torch.autocast("cpu", enabled=on_for_host), torch.autocast(DEVICE, enabled=on_for_device):
        y = checkpoint(layer, x, use_reentrant=use_reentrant)
    y.sum().backward()
    assert dtypes == [torch.bfloat16 if on_for_device else torch.float32] * 2


def test_a_custom_function_for_the_cpu_gets_its_inputs_cast():
    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
        def forward(context, a, b):
            return a @ b

    x = noise(DEVICE, 4, 4)
    with torch.autocast("cpu"):
        assert Product.apply(x @ x, x).dtype == torch.float32


@pytest.mark.braid_only
@pytest.mark.filterwarnings("error:Dynamo does not know how to trace")
@pytest.mark.parametrize("breaks_graph", [False, True])
def test_it_holds_inside_torch_compile(breaks_graph):
    def function(x):
        with torch.autocast("cpu"):
            first = x @ x
            if breaks_graph:
                torch._dynamo.graph_break()
            second = x @ x.t()
        return first, second, x @ x

    compiled = torch.compile(function, backend="braid", fullgraph=not breaks_graph)
    for _ in range(2):
        assert [y.dtype for y in compiled(noise(DEVICE, 4, 4))] == [torch.bfloat16, torch.bfloat16, torch.float32]
    assert product_dtype() == torch.float32
    with torch.autocast("cpu"):
        assert product_dtype() == torch.bfloat16


@pytest.mark.braid_only
def test_it_holds_as_a_decorator_inside_torch_compile():
    square = torch.autocast("cpu")(lambda x: x @ x)
    compiled = torch.compile(lambda x: square(x) + 1, backend="braid", fullgraph=True)
    assert compiled(noise(DEVICE, 4, 4)).dtype == torch.bfloat16


def test_torchscript_still_compiles_the_context():
    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.mm(x, x)

    assert torch.jit.script(function)(torch.ones(2, 2)).dtype == torch.bfloat16


@pytest.mark.braid_only
def test_it_leaves_the_tensors_of_a_redirected_script_alone():
    source = """
        import torch, torch_braid
        torch.braid.redirect_cuda()
        x = torch.ones(2, 2, device="cuda")
        with torch.autocast("cpu"):
            print((x @ x).dtype)
    """
    assert output_of(run_source(source)) == "torch.float32"
