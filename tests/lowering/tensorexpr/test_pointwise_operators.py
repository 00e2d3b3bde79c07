"""Every row of the pointwise table, in every dtype, against eager on special values."""

import contextlib
import re

import pytest
import torch
from support.compare import assert_no_differences, layout_difference, to_host
from support.counters import counting
from support.data import dtype_name
from support.device import DEVICE, TARGET, as_reference
from support.pointwise_table import BUILTINS, DTYPES, FAMILIES, INTEGER_BUILTINS, evaluate, operands

# Which of 0 and -0 these return is left open by IEEE 754 or varies with eager's instruction set.
EITHER_ZERO = re.compile("maximum|minimum|clamp|relu|hardtanh")
# These subtract nearly equal terms, so their error is in ulps of the terms and not of the result.
CANCELLING = re.compile("gelu|_backward|lerp|addc|hardsigmoid|hardswish")


def eager_results(expressions, dtype, step=1):
    """The results of the expressions that eager accepts for this dtype."""
    names, results = operands(dtype, TARGET, step), {}
    for expression in expressions:
        with contextlib.suppress(RuntimeError, TypeError), as_reference():
            results[expression] = evaluate(expression, names).cpu()
    return results


def agrees(actual, expected, expression, ulps, terms):
    if not expected.is_floating_point():
        return actual == expected
    limits = torch.finfo(expected.dtype)
    actual, expected = actual.double(), expected.double()
    same = actual == expected
    if not ulps and not EITHER_ZERO.search(expression):
        same &= actual.signbit() == expected.signbit()
    if ulps:
        scale = expected.abs() + (terms if CANCELLING.search(expression) else 0) + limits.tiny
        same |= expected.isfinite() & ((actual - expected).abs() <= ulps * limits.eps * scale)
    return same | (actual.isnan() & expected.isnan())


def difference(actual, vector_result, scalar_result, expression, ulps, inputs):
    """Eager's vector and scalar loops do not always agree with each other, so either one's answer is right."""
    if wrong_layout := layout_difference(actual, vector_result):
        return wrong_layout
    actual = to_host(actual)
    terms = sum(inputs[name].double().abs().nan_to_num(0, 0) for name in "xyz" if re.search(rf"\b{name}\b", expression))
    right = agrees(actual, vector_result, expression, ulps, terms) | agrees(
        actual, scalar_result, expression, ulps, terms
    )
    if right.all():
        return None
    index = int((~right).nonzero()[0])
    where = ", ".join(f"{name}={inputs[name][index].item()!r}" for name in "xyz")
    return f"{int((~right).sum())} wrong; {actual[index].item()!r}, eager {vector_result[index].item()!r} at {where}"


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_operators_match_eager(codegen, dtype):
    allowed_ulps = {row: ulps for family in FAMILIES.values() for ulps, rows in family.items() for row in rows}
    expected, unvectorised = eager_results(allowed_ulps, dtype), eager_results(allowed_ulps, dtype, step=2)
    names, inputs = operands(dtype, DEVICE), operands(dtype, "cpu")
    actual = {expression: evaluate(expression, names) for expression in expected}
    assert_no_differences(
        {
            row: difference(result, expected[row], unvectorised[row], row, allowed_ulps[row], inputs)
            for row, result in actual.items()
        }
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)
def test_forms_that_eager_rejects_raise_at_the_call(dtype):
    expressions = [row for family in FAMILIES.values() for rows in family.values() for row in rows]
    eager_names, names, differences = operands(dtype, TARGET), operands(dtype, DEVICE), {}

    def error_type(expression, names):
        try:
            evaluate(expression, names)
        except (RuntimeError, TypeError) as error:
            return type(error).__name__
        return "nothing"

    for expression in expressions:
        if (expected := error_type(expression, eager_names)) != "nothing":
            actual = error_type(expression, names)
            differences[expression] = None if actual == expected else f"raised {actual}, eager raises {expected}"
    assert_no_differences(differences)


def test_no_row_is_rejected_in_every_dtype():
    """A mistyped row would otherwise drop out of the comparison unnoticed."""
    expressions = {row for family in FAMILIES.values() for rows in family.values() for row in rows}
    accepted = {row for dtype in (torch.float32, torch.int32) for row in eager_results(expressions, dtype)}
    assert accepted == expressions


@pytest.mark.braid_only
@pytest.mark.parametrize("family", FAMILIES)
def test_operators_are_fused(family):
    differences = {}
    for dtype in (torch.float32, torch.int32):
        names = operands(dtype, DEVICE)
        accepted = eager_results([row for rows in FAMILIES[family].values() for row in rows], dtype)
        rows = [
            row for row in accepted if row not in BUILTINS and (dtype.is_floating_point or row not in INTEGER_BUILTINS)
        ]
        with counting() as counts:
            results = [evaluate(row, names) for row in rows]
        differences[dtype_name(dtype)] = None if counts["ops_fused"] >= len(results) // 2 else "few ops were fused"
        for row in rows if counts["ops_builtin"] else ():  # One kernel per row is slow, so only to name the culprits.
            with counting() as counts:
                results.append(evaluate(row, names))
            differences[f"{row} in {dtype_name(dtype)}"] = "ran as a builtin" if counts["ops_builtin"] else None
    assert_no_differences(differences)
