"""Each operator whose meaning has changed, in an archive of the last version with the old meaning."""

import pytest
import torch
from support.archives import to_device, write_archive
from support.counters import counting

pytestmark = pytest.mark.braid_only

A = torch.tensor([7, -7, 9, -1, 0, 12])
B = torch.tensor([2, 2, -4, 3, 5, 4])
X = torch.linspace(-3, 3, 6)
TRUNCATED = torch.tensor([3, -3, -2, 0, 0, 3])
FLOORED = torch.tensor([3, -4, -3, -1, 0, 3])
HALVED = torch.tensor([3, -3, 4, 0, 0, 6])
HALVED_DOWN = torch.tensor([3, -4, 4, -1, 0, 6])


def run(tmp_path, version, expression, builtins=0, **inputs):
    """Returns the expression's value and the inputs afterwards. All but `builtins` ops must run in one kernel."""
    arguments = ", ".join(f"{name}: Tensor" for name in inputs)
    path = write_archive(tmp_path / "old.pt", version, arguments, f"return torch.neg(torch.neg({expression}))")
    module = torch.braid.load(path)
    module(**to_device(inputs, "braid"))  # an op with no shape rule runs at once the first time
    inputs = to_device(inputs, "braid")
    with counting() as counts:
        result = module(**inputs)
    assert result.device.type == "braid"
    assert (counts["ops_immediate"] + counts["ops_builtin"], counts["kernels_launched"]) == (builtins, 1)
    assert counts["ops_fused"] >= 3 - builtins
    return result.cpu(), to_device(inputs, "cpu")


DIVISIONS = [
    ("torch.div(a, b)", TRUNCATED, None),
    ("torch.div(a, 2)", HALVED, None),
    ("torch.div(a, 2.0)", A / 2, None),
    ("torch.div(x, b)", X / B, None),
    ("torch.div(x, 2)", X / 2, None),
    ("torch.div(a, torch.add(x, 4))", A / (X + 4), None),
    ("torch.div(a, b, rounding_mode='trunc')", TRUNCATED, None),
    ("torch.div(a, b, rounding_mode='floor')", FLOORED, None),
    ("torch.div(x, b, rounding_mode='trunc')", torch.trunc(X / B), None),
    ("torch.div(x, b, rounding_mode=None)", X / B, None),
    ("torch.div(a, 2, rounding_mode='trunc')", HALVED, None),
    ("torch.div(a, 2, rounding_mode='floor')", HALVED_DOWN, None),
    ("torch.div_(a, b)", TRUNCATED, "a"),
    ("torch.div_(a, 2)", HALVED, "a"),
    ("torch.div_(x, b)", X / B, "x"),
    ("torch.div_(x, 2)", X / 2, "x"),
    ("torch.div_(a, b, rounding_mode='floor')", FLOORED, "a"),
    ("torch.div_(a, 2, rounding_mode='floor')", HALVED_DOWN, "a"),
    ("torch.div(a, b, out=whole)", TRUNCATED, "whole"),
    ("torch.div(a, b, out=real)", A / B, "real"),
    ("torch.div(x, b, out=real)", X / B, "real"),
    ("torch.div(a, b, rounding_mode='floor', out=whole)", FLOORED, "whole"),
]


@pytest.mark.parametrize(("expression", "expected", "written"), DIVISIONS, ids=[case[0] for case in DIVISIONS])
def test_div_truncates_integers_up_to_version_3(tmp_path, expression, expected, written):
    # Integer division by a tensor is a builtin everywhere in Braid, because it raises for a zero.
    builtins = int("(a, b" in expression and written != "real")
    outs = {"whole": torch.zeros_like(A), "real": torch.zeros_like(X)}
    result, after = run(tmp_path, 3, expression, builtins, a=A, b=B, x=X, **outs)
    torch.testing.assert_close(result, expected)
    if written:
        torch.testing.assert_close(after[written], expected)


@pytest.mark.parametrize(("expression", "expected"), [("torch.div(a, b)", A / B), ("torch.div(a, 2)", A / 2)])
def test_div_is_true_division_from_version_4(tmp_path, expression, expected):
    torch.testing.assert_close(run(tmp_path, 4, expression, a=A, b=B)[0], expected)


def test_an_upgraded_op_is_compiled_with_its_neighbours(tmp_path, codegen):
    torch.testing.assert_close(run(tmp_path, 3, "torch.div(torch.mul(a, 2), 4)", a=A)[0], HALVED)


@pytest.mark.parametrize(
    ("version", "options", "dtype"), [(4, "", torch.float32), (4, ", dtype=3", torch.int32), (5, "", torch.int64)]
)
def test_full_gives_floats_for_an_integer_up_to_version_4(tmp_path, version, options, dtype):
    result, _ = run(tmp_path, version, f"torch.full([2, 3], 7{options})")
    torch.testing.assert_close(result, torch.full((2, 3), 7, dtype=dtype))


@pytest.mark.parametrize("out", [A, X], ids=["integers", "floats"])
def test_full_keeps_the_dtype_of_out(tmp_path, out):
    result, after = run(tmp_path, 4, "torch.full([6], 7, out=out)", out=out)
    torch.testing.assert_close([result, after["out"]], [torch.full_like(out, 7)] * 2)


@pytest.mark.parametrize(("name", "version"), [("linspace", 7), ("logspace", 8)])
class TestSteps:
    """These two have no fused form, so they stay builtins in front of the kernel."""

    @pytest.mark.parametrize(("given", "steps"), [("", 100), (", None", 100), (", 5", 5)])
    def test_default_to_100(self, tmp_path, name, version, given, steps):
        result, _ = run(tmp_path, version, f"torch.{name}(0, 2{given})", builtins=1)
        torch.testing.assert_close(result, getattr(torch, name)(0, 2, steps))

    @pytest.mark.parametrize(("given", "steps"), [("", 100), (", 5", 5)])
    def test_default_to_100_with_out(self, tmp_path, name, version, given, steps):
        result, after = run(tmp_path, version, f"torch.{name}(0, 2{given}, out=out)", 1, out=torch.zeros(steps))
        torch.testing.assert_close([result, after["out"]], [getattr(torch, name)(0, 2, steps)] * 2)

    def test_are_required_in_the_next_version(self, tmp_path, name, version):
        path = write_archive(tmp_path / "new.pt", version + 1, "", f"return torch.{name}(0, 2)")
        with pytest.raises(ValueError, match="steps not provided"):
            torch.braid.load(path)


def test_gelu_is_exact_up_to_version_9(tmp_path):
    result, _ = run(tmp_path, 9, "torch.gelu(x)", x=X)
    torch.testing.assert_close(result, torch.nn.functional.gelu(X))


def test_gelu_with_out_is_exact_up_to_version_9(tmp_path):
    result, after = run(tmp_path, 9, "torch.gelu(x, out=out)", x=X, out=torch.zeros_like(X))
    torch.testing.assert_close([result, after["out"]], [torch.nn.functional.gelu(X)] * 2)


def test_gelu_takes_approximate_only_from_version_10(tmp_path):
    expression = "torch.gelu(x, approximate='tanh')"
    torch.testing.assert_close(run(tmp_path, 10, expression, x=X)[0], torch.nn.functional.gelu(X, approximate="tanh"))
    with pytest.raises(ValueError, match="approximate unknown"):
        run(tmp_path, 9, expression, x=X)


@pytest.mark.parametrize(
    ("out", "expected"),
    [(A[:0], TRUNCATED), (A.int(), TRUNCATED.int()), (X.double(), (A / B).double())],
    ids=["resized", "narrower", "wider"],
)
def test_out_is_resized_and_converted_to(tmp_path, out, expected):
    path = write_archive(tmp_path / "old.pt", 3, "a: Tensor, b: Tensor, out: Tensor", "return torch.div(a, b, out=out)")
    a, b, out = to_device((A, B, out), "braid")
    assert torch.braid.load(path)(a, b, out) is out
    torch.testing.assert_close(out.cpu(), expected)


def test_out_of_a_dtype_that_cannot_hold_the_result_is_refused(tmp_path):
    path = write_archive(tmp_path / "new.pt", 4, "a: Tensor, out: Tensor", "return torch.div(a, a, out=out)")
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.braid.load(path)(*to_device((B, A), "braid"))
