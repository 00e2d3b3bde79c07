"""Program.save: what stock TorchScript and torch.braid.load make of its archives, against eager."""

import copy
import math
import os
import resource
import runpy
import signal
import subprocess

import pytest
import torch
import torch.nn.functional as F
from support import jit
from support.archives import records_of, to_device
from support.counters import counting
from support.device import REPOSITORY
from support.fresh_process import output_of, run_source
from torch import nn

pytestmark = [pytest.mark.braid_only, pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.pt"


def save(path, fn, *args, **kwargs):
    torch.braid.trace(fn, *to_device(args, "braid"), **to_device(kwargs, "braid")).save(path)


def assert_equal(actual, expected, **tolerances):
    torch.testing.assert_close(to_device(actual, "cpu"), expected, equal_nan=True, **tolerances)


def check_both_loaders(path, fn, *inputs, **tolerances):
    """Compares results and inputs afterwards, three times, since TorchScript optimizes after it has profiled."""
    for module, device in ((jit.load(path), "cpu"), (torch.braid.load(path), "braid")):
        for _ in range(3):
            ours, eagers = to_device(inputs, device), to_device(inputs, "cpu")
            assert_equal((module(*ours), ours), (fn(*eagers), eagers), **tolerances)


def write_through_views(x):
    y = x.t().clone()
    y[1:, ::2].mul_(3)
    y.diagonal().zero_()
    x[1].add_(y[0, 0])
    return y, y[2], x.flip(0)


def fill_in_parts(x):
    out = torch.empty(2, *x.shape, device=x.device)
    out[1] = x
    torch.mul(x, x, out=out[0])
    torch.max(x, out=out[0, 0, 0])
    torch.min(x, out=out[1, 1, 1])
    return out


def write_bits(x):
    y = x.clone()
    y[1].view(torch.int32).bitwise_and_(0x7FFFFFFF)
    return y, x[2].view(torch.int16) + 1, x.view(torch.uint8)[1, 1:4].clone()


def complex_views(x):
    z = torch.view_as_complex(x.reshape(6, 2) * 1.5)
    w = torch.addcmul(z, z, z, value=2 - 1j)
    w.imag[1:].neg_()
    return w.conj(), w.conj().imag * 2, z.conj().view(2, 3) @ w.view(3, 2)


def odd_numbers(x):
    mask, whole = x > 0, (x * 4).long()
    return (
        [x.masked_fill(mask, value) for value in (-math.inf, math.nan, 1e-45, -3e38, 0.1)],
        [1 / (x * zero) for zero in (0.0, -0.0)],
        [whole / 1, whole * 1.0, whole + 0.0, mask * 1, mask * True, mask + True, mask.masked_fill(mask, False)],
        whole.clamp(min=-(2**63)) + (2**53 + 1),
    )


def numbers_first(x):
    whole, half = (x * 4).int() | 1, x.bfloat16()
    firsts = [torch.div(3, each) for each in (x, whole, half, half[0, 0])]
    return firsts, torch.sub(2.5, whole), torch.sub(2, whole[0, 0]), 7 // whole, 7 % whole, 2**x, 1 - x


def factories(x):
    like = {"device": x.device}
    steps = torch.arange(4, **like) + torch.linspace(0, 1, 4, **like) + torch.tensor([1.0, 5, 2, 3], **like)
    return x + steps + torch.eye(3, 4, **like), torch.zeros(0, 2, **like), torch.full((), 2, **like)


def attention(x):
    q = torch.cat([x, -x], 1).expand(2, 4, 3, 8) * 0.5
    mask = torch.ones(3, 3, dtype=torch.bool, device=x.device).tril()
    return (
        F.scaled_dot_product_attention(q, q.cos(), q.sin(), is_causal=True).transpose(1, 2).reshape(2, -1),
        F.scaled_dot_product_attention(q, q.cos(), q.sin(), attn_mask=mask, scale=0.3),
        F.scaled_dot_product_attention(q, q[:, :2].cos(), q[:, :2].sin(), enable_gqa=True),
    )


def indexing(x):
    rows = x[:, 0].argsort()
    y = x.clone()
    y[rows[:2], 1] = 4.0
    return y, x[:, rows], x.gather(0, rows[:, None]), x.max(1).indices, x.topk(2).values, x.sum(), x.var(0)


FUNCTIONS = {
    "views": lambda x: (x.t()[1:] * 2, x.reshape(2, 6).unfold(1, 3, 2).sum(2), x[:, None].expand(3, 2, 4) + 1),
    "no ops": lambda x: (x, x[1], x.t()),
    "host tensor": lambda x: x * torch.tensor(0.25, dtype=torch.float64),
    "norms": lambda x: (F.rms_norm(x, [4], x[0]), F.layer_norm(x, [4]), F.gelu(x, approximate="tanh").softmax(0)),
    **{
        fn.__name__: fn
        for fn in (
            *(write_through_views, fill_in_parts, write_bits, complex_views),
            *(odd_numbers, numbers_first, factories, attention, indexing),
        )
    },
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_archive_does_what_eager_does(path, name):
    torch.manual_seed(0)
    save(path, FUNCTIONS[name], torch.randn(3, 4))
    check_both_loaders(path, FUNCTIONS[name], torch.randn(3, 4))
    text = b"".join(contents for record, contents in records_of(path).items() if record.endswith((".py", "data.pkl")))
    assert not [word for word in (b"braid", b"cuda", b"_for_cpu", b"flash", b"_fused") if word in text]


def test_a_result_that_would_stop_being_a_view_is_refused(path):
    with pytest.raises(RuntimeError, match="a view with another dtype"):
        save(path, lambda x: x.view(torch.uint8)[1], torch.ones(3, 4))
    assert not path.exists()


LAYOUTS = {
    "contiguous": lambda x: x.clone(),
    "transposed": lambda x: x.t().contiguous().t(),
    "offset": lambda x: torch.stack([x * 0, x])[1],
    "gaps": lambda x: torch.stack([x * 0, x], 2)[..., 1],
}


@pytest.mark.parametrize("traced", LAYOUTS)
def test_inputs_may_have_other_strides_and_offsets(path, traced):
    def fn(x):
        y = x.exp()
        y[0].zero_()
        return x[1:, 2] * 2, y.t().reshape(-1)[1:], x.reshape(6, 2).sum(1)

    torch.braid.trace(fn, LAYOUTS[traced](torch.randn(3, 4, device="braid"))).save(path)
    x = torch.randn(3, 4)
    for module, device in ((jit.load(path), "cpu"), (torch.braid.load(path), "braid")):
        for lay_out in LAYOUTS.values():
            assert_equal(module(lay_out(x.to(device))), fn(x))


@pytest.mark.parametrize(
    ("fn", "traced", "given", "message"),
    [
        (torch.neg, lambda x: x, lambda x: x[:2], r"input 0 must be a float32 tensor of size \[3, 4\]"),
        (torch.neg, lambda x: x, lambda x: x.double(), "input 0 must be a float32"),
        (lambda x: x[1].neg_(), lambda x: x, LAYOUTS["transposed"], r"must have the strides \[4, 1\]"),
        (lambda x: x[1] + 1, lambda x: x[0].expand(3, 4), lambda x: x, r"must have the strides \[0, 1\]"),
        (lambda x: x.as_strided([2], [1], 3) + 1, lambda x: x, LAYOUTS["offset"], "must have the storage offset 0"),
    ],
    ids=["size", "dtype", "written", "expanded", "absolute offset"],
)
def test_inputs_that_it_does_not_hold_for_raise(path, fn, traced, given, message):
    torch.braid.trace(fn, traced(torch.ones(3, 4, device="braid"))).save(path)
    with pytest.raises(torch.jit.Error, match=message):
        jit.load(path)(given(torch.ones(3, 4)))


def test_another_default_dtype_raises_only_where_it_matters(path):
    torch.set_default_dtype(torch.float64)
    try:
        save(path, lambda x: x / 3, torch.arange(3))
        save(path.with_name("floats.pt"), lambda x: x / 3, torch.ones(3))
    finally:
        torch.set_default_dtype(torch.float32)
    with pytest.raises(torch.jit.Error, match="default dtype must be float64"):
        jit.load(path)(torch.arange(3))
    assert jit.load(path.with_name("floats.pt"))(torch.ones(3).double()).tolist() == [1 / 3] * 3


def test_nested_arguments_and_results_keep_their_shape(path):
    def fn(pair, batch, scale, *, bias, mode):
        total = pair[0] + pair[1][0] * batch["x"] * scale + bias + batch["more"][1]
        return {"total": total, "parts": [total[0], total[1]], 'é"': (None, 3, mode)}, [pair[0], 2.5], {1: ()}

    def arguments():
        x = [torch.randn(2) for _ in range(6)]
        return ((x[0], [x[1]]), {"x": x[2], "more": [x[3], x[4]], "none": None}, 0.5), {"bias": x[5]}

    args, kwargs = arguments()
    save(path, fn, *args, **kwargs, mode="fast")
    module, (args, kwargs) = jit.load(path), arguments()
    result, expected = module(*args, **kwargs), fn(*args, **kwargs, mode="fast")
    assert repr(result) == repr(expected)
    assert result[1][0] is args[0][0]
    with pytest.raises(torch.jit.Error, match=r"arg2 must be 0\.5"):
        module(*args[:2], 0.25, **kwargs)
    with pytest.raises(torch.jit.Error, match="mode must be 'fast'"):
        module(*args, **kwargs, mode="slow")
    with pytest.raises(torch.jit.Error, match=r"arg0\[1\] must have 1 items"):
        module((args[0][0], args[0][1] * 2), *args[1:], **kwargs)


def test_weights_are_saved_as_they_are_now_under_their_names(path):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)).to("braid")
    model.add_module("in", nn.PReLU(device="braid"))
    model[2].weight = model[0].weight
    program = torch.braid.trace(model, torch.randn(5, 4, device="braid"))
    with torch.no_grad():
        model[0].weight.mul_(2)
    program.save(path)
    module, eager, x = jit.load(path), copy.deepcopy(model).cpu(), torch.randn(5, 4)
    names = {"0.weight", "0.bias", "1.weight", "1.bias", "2.bias", "in_.weight"}
    assert set(dict(module.named_parameters())) == names
    for _ in range(3):
        assert_equal(module(x), eager(x))
    assert_equal(dict(module.named_buffers()), dict(eager.named_buffers()))
    assert_equal(jit.load(path, map_location="braid")(x.to("braid")), eager(x))
    assert_equal(module.to("braid")(x.to("braid")), eager(x))


def test_weights_that_overlap_stay_shared(path):
    def make(device):
        flat = torch.arange(8.0, device=device)
        left, right = flat[:5], flat[3:]
        return lambda x: left.add_(x) * right

    eager, fn, x = make("cpu"), make("braid"), torch.ones(5)
    save(path, fn, x)
    eager(x)
    module = jit.load(path)
    for _ in range(3):
        assert_equal(module(x), eager(x))


def test_a_training_step_goes_on_in_the_archive(path):
    def step_of(model):
        def step(x):
            with torch.enable_grad():
                loss = model(x).square().mean()
                gradients = torch.autograd.grad(loss, list(model.parameters()))
            with torch.no_grad():
                torch._foreach_add_(list(model.parameters()), gradients, alpha=-0.1)
            return loss.detach()

        return step

    model, x = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1)).to("braid"), torch.randn(6, 4)
    save(path, step_of(model), x)
    module, step = jit.load(path), step_of(model.cpu())
    assert_equal([module(x) for _ in range(4)], [step(x) for _ in range(4)])


def test_a_program_of_no_tensors_draws_new_numbers_on_the_loaded_device(path):
    save(path, lambda: torch.rand(3, device="braid") + torch.randn(3, device="braid"))
    module = jit.load(path)
    torch.manual_seed(1)
    draws = [module() for _ in range(3)]
    torch.manual_seed(1)
    assert_equal(draws, [torch.rand(3) + torch.randn(3) for _ in range(3)])
    assert torch.braid.load(path)().device.type == "braid"


def test_an_archive_has_the_present_operator_version_and_runs_fused(path, codegen):
    save(path, lambda x: (x[1:] * 2 + 1).t().tanh(), torch.randn(3, 4))
    assert int(records_of(path)[".data/version"]) == torch._C._get_max_operator_version()
    module, x = torch.braid.load(path), torch.randn(3, 4)
    on_braid = x.to("braid")
    with counting() as counts:
        result = module(on_braid)
    assert (counts["ops_fused"], counts["ops_builtin"], counts["kernels_launched"]) == (3, 0, 1)
    assert_equal(result, (x[1:] * 2 + 1).t().tanh())


def attention_gradient(x):
    with torch.enable_grad():
        q = x.repeat(1, 1, 1, 2).requires_grad_()
        return torch.autograd.grad(F.scaled_dot_product_attention(q, q, q).sum(), q)


def own_generator():
    generator = torch.Generator("braid")
    return lambda x: x + torch.rand(4, device="braid", generator=generator)


@pytest.mark.parametrize(
    ("make_program", "error", "message"),
    [
        (lambda x: torch.braid.trace(attention_gradient, x), RuntimeError, "attention.*_backward: .*no portable form"),
        (lambda x: torch.braid.trace(own_generator(), x), RuntimeError, "cannot hold a generator"),
        (lambda x: torch.braid.trace(torch.add, x[:2], x[1:]), RuntimeError, "input 1 shared memory"),
        (lambda x: torch.braid.trace(lambda y: y.as_strided([8], [1]) + 1, x[0]), RuntimeError, "memory outside"),
        (lambda x: torch.braid.trace(torch.Tensor.to, x, torch.half), TypeError, "cannot take or return a dtype"),
    ],
    ids=["target-only op", "generator", "aliased inputs", "outside an input", "argument"],
)
def test_a_refused_save_names_its_cause_and_keeps_the_earlier_file(path, make_program, error, message):
    path.write_bytes(b"earlier")
    program = make_program(torch.ones(3, 4, device="braid"))
    with pytest.raises(error, match=message):
        program.save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"earlier", [path.name])


def test_weights_that_changed_their_form_are_refused(path):
    model, scale = nn.Linear(2, 2, device="braid"), torch.tensor(2.0)
    program = torch.braid.trace(lambda x: model(x) * scale, torch.ones(2, device="braid"))
    model.double()
    with pytest.raises(RuntimeError, match="a weight's device, dtype"):
        program.save(path)
    model.float()
    scale.add_(1)
    with pytest.raises(RuntimeError, match="a tensor on cpu has changed"):
        program.save(path)


def test_a_write_that_fails_midway_keeps_the_earlier_file(path):
    program = torch.braid.trace(nn.Linear(200, 200, device="braid"), torch.ones(200, device="braid"))
    torch.braid.synchronize()
    path.write_bytes(b"earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(RuntimeError, match=r"cannot write '.*program\.pt': File too large"):
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"earlier", [path.name])
    with pytest.raises(RuntimeError, match="No such file or directory"):
        program.save(path.parent / "missing" / "a.pt")
    with pytest.raises(RuntimeError, match="not a regular file"):
        program.save(path.parent)


def test_saving_again_follows_a_link_and_keeps_the_permissions(path):
    path.touch(0o600)
    link = path.with_name("latest.pt")
    link.symlink_to(path)
    save(link, torch.neg, torch.ones(2))
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert jit.load(path)(torch.ones(2)).tolist() == [-1, -1]


WITHOUT_BRAID = """
    import sys, torch
    from torch.jit._serialization import load
    for path in sys.argv[1:]:
        inputs, expected = torch.load(path + ".io")
        module = load(path)
        for _ in range(3):
            torch.testing.assert_close(module(**inputs), expected, rtol=1e-4, atol=1e-4)
    assert not hasattr(torch, "braid")
    print(len(sys.argv) - 1)
"""


@pytest.mark.needs_values
def test_models_run_in_a_process_without_braid(tmp_path):
    import torchvision
    import transformers as hf

    def text():
        # Transformers reads values to build a mask, unless it is given a whole one.
        mask = torch.full((2, 1, 6, 6), -1e9).triu(1)
        return {"input_ids": torch.randint(50, (2, 6)), "attention_mask": mask}

    small = {"vocab_size": 50, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 16, "use_cache": False}
    models = {
        "resnet": (torchvision.models.resnet18(), lambda: {"x": torch.randn(1, 3, 32, 32)}),
        "gpt2": (hf.GPT2LMHeadModel(hf.GPT2Config(**small, bos_token_id=0, eos_token_id=0)), text),
        "bert": (hf.BertModel(hf.BertConfig(**small, intermediate_size=32)), text),
    }
    for name, (model, make_inputs) in models.items():
        inputs = make_inputs()
        with torch.no_grad():
            expected = model.eval()(**inputs)
        expected = dict(expected) if isinstance(expected, dict) else expected
        torch.save((inputs, expected), tmp_path / f"{name}.io")
        save(tmp_path / name, model.to("braid"), **make_inputs())
        assert_equal(torch.braid.load(tmp_path / name)(**to_device(inputs, "braid")), expected, rtol=1e-4, atol=1e-4)
    assert output_of(run_source(WITHOUT_BRAID, *(tmp_path / name for name in models))) == "3"


@pytest.mark.needs_values
def test_the_cpp_example_gives_pythons_logits(tmp_path, monkeypatch, native_codegen):
    import torch_braid

    example = torch_braid.library_path().parent / "examples" / "load_resnet"
    if not example.exists():
        pytest.skip("the examples were not built")

    def run_example():
        return subprocess.run([example, tmp_path], capture_output=True, text=True, timeout=600, check=False)

    monkeypatch.setattr("sys.argv", ["load_resnet.py", str(tmp_path)])
    runpy.run_path(str(REPOSITORY / "examples" / "load_resnet.py"))
    assert output_of(run_example()).count("largest difference") == 3
    torch.from_file(str(tmp_path / "logits.f32"), shared=True, size=1).add_(0.01)
    assert run_example().returncode == 1
